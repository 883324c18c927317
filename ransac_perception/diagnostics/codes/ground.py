"""Findings about ground removal."""

from ransac_perception.diagnostics.findings import FindingType, Level

NO_POINTS = FindingType(
    "no_points",
    Level.ERROR,
    "the cloud has no valid points, so no ground",
    "check the sensor, its driver and body_box",
)
NO_GROUND = FindingType(
    "no_ground",
    Level.ERROR,
    "no level ground found, so every point is an obstacle",
    "if the sensor is tilted or upside down give its mounting (tf, or the parameter up); "
    "otherwise check that it can see the ground",
)
LITTLE_GROUND = FindingType(
    "little_ground",
    Level.WARN,
    "only {coverage:.0%} of the area observed within {range_m:g} m is ground",
    "check the sensor's view and its mounting",
)
HEIGHT_CHANGED = FindingType(
    "height_changed",
    Level.WARN,
    "the ground is {height:.2f} m under the sensor, not the baseline {baseline:.2f} m, and may be "
    "another surface",
    "check that the sensor sees the floor that the robot stands on",
)
MOUNT_MOVED = FindingType(
    "mount_moved",
    Level.WARN,
    "the floor has been tilted {tilt_deg:.1f} degrees against the mounting for {scan_count} scans",
    "the sensor's mount may have moved; check it against tf",
)
REGIONS_PAST_TRIAL_CAP = FindingType(
    "trial_cap",
    Level.WARN,
    "the trial cap left the farthest {region_count} regions unfitted, and they use a neighbour's "
    "plane",
    "raise max_trials",
)
REGIONS_PAST_DEADLINE = FindingType(
    "deadline",
    Level.WARN,
    "the deadline left the farthest {region_count} regions unfitted, and they use a neighbour's "
    "plane",
    "raise deadline_ms or free the CPU",
)
CORRUPT_CLOUD = FindingType(
    "corrupt_cloud",
    Level.ERROR,
    "{fraction:.0%} of the points have impossible coordinates, so every point is an obstacle",
    "the data is corrupt, or is_bigendian, point_step or a field's datatype is wrong",
)
PLANAR_SCAN = FindingType(
    "planar_scan",
    Level.ERROR,
    "the cloud is a planar (2D) scan, which shows no ground, so every point is an obstacle",
    "give it to the costmap directly",
)
FLOOR_NOT_VISIBLE = FindingType(
    "floor_not_visible",
    Level.ERROR,
    "the only surface in view is at z = {level:.2f} m in the base frame, and tf puts the floor at "
    "{expected:.2f} m, so every point is an obstacle or a drop",
    "the sensor faces a table or an edge; if not, correct the mounting or set base_height",
)
FLOOR_HEIGHT_MISMATCH = FindingType(
    "floor_height_mismatch",
    Level.WARN,
    "the ground around the robot is at z = {level:.2f} m in the base frame, not at "
    "{expected:.2f} m, and may be a lower level",
    "if it is the floor, correct the mounting or set base_height",
)
MISSING_GROUND = FindingType(
    "missing_ground",
    Level.WARN,
    "the ground returns end at {range_m:.1f} m over {width_deg:.0f} degrees around azimuth "
    "{azimuth_deg:.0f}, with nothing in the way",
    "treat the area beyond as unknown: it is an edge, a crest, water, or wet or black ground",
)
BLOCKED_SECTOR = FindingType(
    "blocked_sector",
    Level.WARN,
    "there are no returns over {width_deg:.0f} degrees around azimuth {azimuth_deg:.0f}, where "
    "earlier scans saw ground",
    "treat that sector as unknown: the sensor is covered or faulty there, or faces an edge",
)
MIRROR_IMAGE = FindingType(
    "mirror_image",
    Level.WARN,
    "{point_count} drops lie behind and under observed ground, and may be reflections",
    "check for a puddle or a glossy floor; they stay drops, since an open hatch looks the same",
)
AIRBORNE_RETURNS = FindingType(
    "airborne_returns",
    Level.WARN,
    "{point_count} isolated returns around the sensor were removed as rain, snow or dust",
    "those with a neighbour remain obstacles, and a very thin object may be missed",
)
