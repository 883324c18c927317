"""Place recognition, loop closure and saved maps, on top of the odometry."""
