"""Read recordings (ROS 2 bags, ROS 1 bags and dataset directories), and write MCAP bags."""
