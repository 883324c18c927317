"""Findings about deskewing and the terrain map."""

from ransac_perception.diagnostics.findings import FindingType, Level

MISSING_MAP_TF = FindingType(
    "missing_map_tf",
    Level.WARN,
    "tf has no edge {edge}, so ~/occupancy and ~/elevation are not published",
    "publish that transform, or set odom_frame, base_frame or mounting",
)
STALE_ODOMETRY = FindingType(
    "stale_odometry",
    Level.WARN,
    "tf {parent} -> {child} is {lag_s:.2f} s from the cloud's stamp, so the cloud is neither "
    "deskewed nor added to the map",
    "check the odometry and the clocks, or raise tf_wait_ms",
)
MAP_RESET = FindingType(
    "map_reset",
    Level.WARN,
    "the pose moved {distance:.2f} m and {angle_deg:.0f} deg in {duration:.2f} s, so the map was "
    "reset and obstacles outside the view are unknown",
    "use a continuous frame as odom_frame",
)
EXTRA_POINTS_UNUSED = FindingType(
    "extra_points_unused",
    Level.WARN,
    "the outputs omit {topic}, because {cause}",
    "check that sensor and its transform, or remove it from extra_points",
)
