"""Findings of the odometry estimator."""

from ransac_perception.diagnostics.findings import FindingType, Level

STARTING = FindingType("starting", Level.OK, "the first frame sets the origin")
UNSCALED = FindingType(
    "unscaled",
    Level.OK,
    "the pose is unscaled",
    "for metres, set camera_height, give prior/odom, or accelerate with an IMU",
)
TOO_FEW_FEATURES = FindingType(
    "too_few_features",
    Level.ERROR,
    "no pose from {count} features, as min_inliers is {minimum}",
    "check for a covered lens or a textureless view",
)
LOST = FindingType(
    "lost",
    Level.ERROR,
    "no pose, as no rigid motion explains the features",
    "check for blur or a blocked view",
)
LOST_AT_DEADLINE = FindingType(
    "lost",
    Level.ERROR,
    "no pose, as the deadline stopped RANSAC before it found one",
    "raise deadline_ms or free the CPU",
)
NO_SCALE = FindingType(
    "no_scale",
    Level.ERROR,
    "no pose, as no sensor has given a metric scale yet",
    "check the depth input, or that the ground below camera_height has texture",
)
NO_PARALLAX = FindingType(
    "no_parallax",
    Level.WARN,
    "translation is unobservable without depth or parallax, so only rotation is tracked",
    "move the camera sideways or towards a nearer surface",
)
SCALE_UNCONFIRMED = FindingType(
    "scale_unconfirmed",
    Level.WARN,
    "the scale is extrapolated, with a standard deviation of {sigma:.0%}",
    "check the depth, the wheel odometry or the ground's texture, or accelerate with an IMU",
)
SCALE_RESTARTED = FindingType(
    "scale_restarted",
    Level.WARN,
    "the map was restarted, so its unit may have changed",
    "provide longer feature tracks",
)
PLANAR_SCENE = FindingType(
    "planar_scene",
    Level.WARN,
    "the scene is planar, which allows two motions",
    "bring structure outside that plane into view",
)
FEW_INLIERS = FindingType(
    "weak_geometry", Level.WARN, "only {count} inliers", "the view needs more texture or light"
)
DISTANT_SCENE = FindingType(
    "weak_geometry",
    Level.WARN,
    "only {count} inliers are near enough to constrain translation",
    "point the camera at nearer structure",
)
CLUSTERED_INLIERS = FindingType(
    "weak_geometry",
    Level.WARN,
    "the inliers cover only {spread:.0%} of the image's width",
    "check for a blocked view",
)
IMPRECISE_POSE = FindingType(
    "weak_geometry",
    Level.WARN,
    "the motion's standard deviation is {degrees:.2f} deg and {metres:.3f} m",
    "the scene is planar, distant or blurred",
)
REFINEMENT_CUT = FindingType(
    "refinement_cut",
    Level.WARN,
    "the deadline reduced the bundle adjustment to two frames",
    "raise deadline_ms or free the CPU",
)
VELOCITY_JUMP = FindingType(
    "velocity_jump",
    Level.WARN,
    "the visual velocity changed faster than a robot accelerates",
    "check for a passing vehicle or wrong stamps",
)
MOVING_OBJECT = FindingType(
    "moving_object",
    Level.WARN,
    "{fraction:.0%} of the features follow a second rigid motion",
    "a large object is moving in the view; its features are excluded",
)
FOLLOWS_MOVER = FindingType(
    "follows_mover",
    Level.WARN,
    "the static scene cannot be told from a moving object, or is hidden by it",
    "do not use the twist until the object has left the view, or add wheel odometry",
)
STALE_FEATURES = FindingType(
    "stale_features",
    Level.WARN,
    "the features repeat the previous frame's pixels, so they are ignored",
    "check that the matcher receives every image",
)
BAD_STAMP = FindingType(
    "bad_stamp",
    Level.WARN,
    "no twist, as a stamp is zero, repeated or out of order",
    "check the driver's clock",
)
BREAK = FindingType(
    "break", Level.WARN, "resumed after {cause}; the camera did not measure the motion in between"
)
DEAD_RECKONING = FindingType(
    "dead_reckoning",
    Level.WARN,
    "the camera has given no pose for {seconds:.1f} s, so it comes from {sensors} alone",
    "check for a blocked, blurred or textureless view",
)
VISUAL_MOTION_REJECTED = FindingType(
    "visual_motion_rejected",
    Level.WARN,
    "the camera's motion contradicts {sensors} and is ignored",
    "check for a textureless or repetitive view, or an object that fills it",
)
WHEELS_DISAGREE = FindingType(
    "wheels_disagree",
    Level.WARN,
    "prior/odom contradicts the camera and is ignored",
    "check for wheel slip, a wrong wheel radius or baseline, or a wrong camera mounting",
)
IMU_IN_G = FindingType(
    "imu_in_g", Level.OK, "the IMU's acceleration is in g, and is converted to m/s^2"
)
IMU_DROPOUT = FindingType(
    "imu_dropout",
    Level.WARN,
    "the IMU has no samples for the last {seconds:.1f} s of frames",
    "check the IMU's driver, and that its stamps are on the camera's clock",
)
IMU_ACCELERATION_UNIT = FindingType(
    "imu_unit",
    Level.WARN,
    "the IMU is ignored, as the norm of its acceleration is {norm:.3g} and not 9.81",
    "give the acceleration in the unit m/s^2, including gravity",
)
IMU_RATE_UNIT = FindingType(
    "imu_unit",
    Level.WARN,
    "the IMU is ignored, as its rotation is {ratio:.3g} times the camera's",
    "give the angular velocity in the unit rad/s",
)
IMU_MOUNTING = FindingType(
    "imu_mounting",
    Level.WARN,
    "the IMU is ignored, as its {quantity} contradicts the camera's",
    "check imu_mounting or base_from_imu, the camera's mounting, and the clocks (50 ms at most)",
)
