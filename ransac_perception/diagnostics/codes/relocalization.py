"""Findings about loop closure and localisation in a map."""

from ransac_perception.diagnostics.findings import FindingType, Level

NOT_LOCALIZED = FindingType(
    "not_localized",
    Level.WARN,
    "map_pose is unknown, since no view has matched the map since the start or since tracking "
    "was lost",
    "move the camera to a mapped location that looks unlike any other",
)
MAP_CONFLICT = FindingType(
    "map_conflict",
    Level.WARN,
    "the view differs from the map at map_pose and matches it at another location",
    "if map_pose is wrong, reset the odometry so that it relocalises",
)
MAP_NEEDS_SCALE = FindingType(
    "map_needs_scale",
    Level.WARN,
    "loop_closure needs a metric scale, which mono mode does not have",
    "set camera_height, or add wheel odometry or an IMU",
)
MAP_FULL = FindingType(
    "map_full",
    Level.WARN,
    "the map has reached its limit with {keyframes} keyframes, so it localises but does not grow",
    "split the site into several maps",
)
MAPPING_BACKLOG = FindingType(
    "mapping_backlog",
    Level.WARN,
    "the frames leave no time for loop_closure, whose query is {frames} frames old",
    "raise deadline_ms or free the CPU",
)
LOOP_REJECTED = FindingType(
    "loop_rejected",
    Level.OK,
    "a loop candidate with inlier fraction {fraction:.2f} was rejected ({reason})",
)
NEW_MAP = FindingType(
    "new_map", Level.OK, "map_file {path} does not exist, so this is a new map", "call ~/save_map"
)
MAP_TF_TAKEN = FindingType(
    "map_tf_taken",
    Level.OK,
    "another node publishes {parent} -> {child}, so this one does not; its estimate is on "
    "~/map_pose",
)
