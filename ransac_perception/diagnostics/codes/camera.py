"""Findings about cameras and their messages."""

from ransac_perception.diagnostics.findings import FindingType, Level

BLIND = FindingType("blind", Level.ERROR, "the camera is blind", "{cause}")
FROZEN = FindingType(
    "frozen",
    Level.WARN,
    "the {camera} is frozen, repeating one image",
    "restart its driver, and check its cable",
)
BLURRED = FindingType(
    "blurred",
    Level.WARN,
    "the image is blurred, with edges {width:.1f} pixels wide against a baseline of {baseline:.1f}",
    "clean the lens, check the focus, or shorten the exposure",
)
FEW_FEATURES = FindingType(
    "few_features", Level.WARN, "features cover only {ratio:.0%} of their baseline area", "{cause}"
)
FEATURES_LOST = FindingType(
    "features_lost", Level.WARN, "the tracked fraction is {loss:.0%} below its baseline", "{cause}"
)
MOST_FEATURES_LOST = FindingType(
    "features_lost",
    Level.WARN,
    "only {fraction:.0%} of the features were tracked into this image",
    "raise the frame rate or rotate more slowly, and check the image for noise or an occlusion",
)
FEATURES_CUT = FindingType(
    "features_cut",
    Level.WARN,
    "the deadline cut the features to {count} of {max_count}",
    "raise deadline_ms or free the CPU",
)
NO_DEPTH = FindingType(
    "no_depth",
    Level.WARN,
    "only {depth_count} of {feature_count} features have a depth",
    "check that the scene is within the sensor's range and min_depth to max_depth, that depth is "
    "in metres, and that a lidar's mounting is right",
)
SWAPPED = FindingType(
    "swapped",
    Level.ERROR,
    "left and right look swapped, since the median disparity is {disparity:.1f} pixels",
    "exchange the two image topics",
)
SAME_IMAGE = FindingType(
    "same_image", Level.ERROR, "left and right are the same image", "check the two image topics"
)
VERTICAL_DISPARITY = FindingType(
    "vertical_disparity",
    Level.WARN,
    "a vertical disparity of {disparity:.1f} pixels shows a bad stereo calibration",
    "calibrate the pair again, and check whether its images are raw or rectified",
)
STEREO_UNMATCHED = FindingType(
    "stereo_unmatched",
    Level.WARN,
    "only {matched_count} of {feature_count} features are matched in the right image",
    "check its lens and exposure, the stereo calibration, and that both cameras are synchronised",
)
PERIODIC_TEXTURE = FindingType(
    "periodic_texture",
    Level.WARN,
    "a repeating pattern makes the stereo match of {ambiguous_count} of {feature_count} features "
    "ambiguous, so they have no depth",
    "bring a surface without the pattern into view, or give prior/odom or an IMU",
)
STEREO_UNSYNCHRONIZED = FindingType(
    "stereo_unsynchronized",
    Level.ERROR,
    "the stereo cameras are not synchronised: the right image is exposed {delay:+.2f} frames "
    "after the left one",
    "trigger both cameras together, and stamp them from one clock",
)
PROJECTOR_DOTS = FindingType(
    "projector_dots",
    Level.OK,
    "projector dots that are fixed in the image are filtered out",
    "switch the infrared emitter off, or use the colour image, for the best accuracy",
)
BODY_IN_VIEW = FindingType(
    "body_in_view",
    Level.OK,
    "{count} near features move with the camera and are ignored as the robot's own body",
    "set mask to exclude it",
)
INTRINSICS_MISMATCH = FindingType(
    "intrinsics_mismatch",
    Level.ERROR,
    "the calibration does not fit the {width}x{height} image: K has the focal length {focal:.4g} "
    "and the principal point ({cx:.4g}, {cy:.4g})",
    "give K in pixels for this resolution; for a cropped image, fill in the roi of CameraInfo",
)
DEPTH_OUT_OF_RANGE = FindingType(
    "no_depth",
    Level.WARN,
    "the median depth is {median:.4g} m, outside min_depth to max_depth, so no feature has a depth",
    "check the units: floating-point depth is in metres, and 16-bit depth in units of depth_scale",
)
DEPTH_UNITS = FindingType(
    "depth_units",
    Level.WARN,
    "depths of {near:.3g} to {far:.3g} m are implausible for a depth camera",
    "check the units and depth_scale; if the scene is at that distance, set min_depth to a tenth "
    "of it",
)
INVERSE_DEPTH = FindingType(
    "inverse_depth",
    Level.WARN,
    "the image motion shows that the depth image holds disparity or inverse depth",
    "give the depth along the optical axis",
)
DEPTH_FIELD_OF_VIEW = FindingType(
    "unregistered_depth",
    Level.WARN,
    "depth is not registered to the image: the image motion shows that it has a {comparison} field "
    "of view",
    "use the driver's aligned depth, or give depth/camera_info and tf",
)
DEPTH_UNSYNCHRONIZED = FindingType(
    "depth_unsynchronized",
    Level.WARN,
    "depth is not synchronised with the image: the image motion shows that it is {order}",
    "enable the driver's synchronisation, and stamp both from one clock",
)
FIXED_PATTERN = FindingType(
    "fixed_pattern",
    Level.WARN,
    "{count} of {feature_count} features keep their pixel while their depth changes, so they are "
    "a pattern that is fixed in the image",
    "switch the infrared projector off, clean the lens, or set mask",
)
DEPTH_FRAME_OFFSET = FindingType(
    "unregistered_depth",
    Level.WARN,
    "depth is in {depth_frame} and not registered to the image in {frame}",
    "remap `depth` to the driver's aligned depth, or remap `depth/camera_info`",
)
DEPTH_FRAME_UNKNOWN = FindingType(
    "unregistered_depth",
    Level.WARN,
    "depth may be not registered to the image: tf does not connect its frame {depth_frame} to "
    "{frame}, and the image motion has not verified it",
    "remap `depth` to the driver's aligned depth, or give `depth/camera_info` and tf",
)
INVALID_CALIBRATION = FindingType("calibration", Level.ERROR, "{cause}")
CALIBRATION_UNSTABLE = FindingType(
    "calibration_unstable",
    Level.WARN,
    "the CameraInfo on `{port}` varies by {change:.1%} of the focal length",
    "check for a second publisher, and fix the lens's zoom and focus",
)
BASELINE_FROM_TF = FindingType(
    "baseline_from_tf",
    Level.OK,
    "the stereo baseline of {info:.4g} m in CameraInfo is implausible, so tf's {tf:.4g} m is used",
    "set P[3] of the right camera to -fx times the baseline in metres",
)
BASELINE_MISMATCH = FindingType(
    "baseline_mismatch",
    Level.WARN,
    "the stereo baseline is {info:.4g} m in CameraInfo but {tf:.4g} m in tf",
    "correct P[3] of the right camera, or the transform between the cameras",
)
RECTIFICATION = FindingType(
    "rectification",
    Level.OK,
    "the images show that they are {kind}, although their topic suggests otherwise",
    "set images to {kind}, so that the first frames are right too",
)
NOT_OPTICAL = FindingType(
    "not_optical",
    Level.WARN,
    "the image frame {frame} does not look optical, as its z axis points up",
    "stamp images with a frame that has z forward, x right and y down, or set mounting",
)
MISSING_LIDAR_TF = FindingType(
    "missing_lidar_tf",
    Level.WARN,
    "tf has no edge {frame} -> {lidar_frame}, so the features' depths are unreliable",
    "publish the transform, or set mounting and lidar_mounting",
)
OUT_OF_ORDER = FindingType(
    "out_of_order", Level.WARN, "skipped a frame whose stamp is older than the previous one"
)
RIGHT_IMAGE_DROPPED = FindingType(
    "right_image_dropped", Level.WARN, "tracked without a message from {topic}"
)
DEPTH_DROPPED = FindingType("depth_dropped", Level.OK, "tracked without a message from {topic}")
SECONDARY_MISSING = FindingType(
    "secondary_missing",
    Level.ERROR,
    "no message has come on {topic}",
    "remap `{port}`, or choose another mode",
)
UNPAIRED = FindingType(
    "unpaired",
    Level.ERROR,
    "stamps never pair: the latest on {topic} is {offset_ms:+.0f} ms from the image's",
    "synchronise the sensors and their clocks, or raise sync_tolerance_ms",
)
BELOW_FLOOR = FindingType(
    "depth_units",
    Level.WARN,
    "depth puts the floor {drop:.2f} m below the camera, which is mounted at {height:.2f} m",
    "check depth_scale, the depth's units or the stereo baseline, and that base_frame is near the "
    "ground",
)
