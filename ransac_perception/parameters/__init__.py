"""Parameter declarations and ROS 2 parameter files."""
