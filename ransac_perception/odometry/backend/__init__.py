"""The geometry half of odometry: tracks in, poses out."""
