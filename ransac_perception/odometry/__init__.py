"""Visual odometry on image and feature arrays."""
