"""ROS messages to arrays and back, duck-typed so that no ROS is needed."""
