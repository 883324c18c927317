"""Findings about any node's frames."""

from ransac_perception.diagnostics.findings import FindingType, Level

LOW_INLIER_FRACTION = FindingType(
    "low_inlier_fraction",
    Level.WARN,
    "the inlier fraction fell to {fraction:.2f} from a baseline of {baseline:.2f}",
    "check the sensor for dirt, blur, glare or a blocked view",
)
INLIER_FRACTION_BELOW_CAP = FindingType(
    "low_inlier_fraction",
    Level.WARN,
    "the inlier fraction {fraction:.2f} is below {minimum:.2f}, the lowest at which max_trials "
    "reaches the requested confidence",
    "check the sensor's view, or raise max_trials",
)
TRIAL_CAP = FindingType(
    "trial_cap",
    Level.WARN,
    "the trial cap stopped the search after {trials} of the {trials_needed} trials needed",
    "raise max_trials",
)
DEADLINE = FindingType(
    "deadline",
    Level.WARN,
    "the deadline stopped the search after {trials} of the {trials_needed} trials needed",
    "raise deadline_ms or free the CPU",
)
DEADLINE_MISSED = FindingType(
    "deadline_missed",
    Level.WARN,
    "the frame took {elapsed_ms:.1f} ms of a {budget_ms:.1f} ms budget",
    "free the CPU, or lower the input's rate or size",
)
RECOVERING = FindingType("recovering", Level.WARN, "recovering from: {cause}")
BAD_MESSAGE = FindingType("bad_message", Level.ERROR, "skipped {subject}: {cause}")
INTERNAL_ERROR = FindingType(
    "internal_error",
    Level.ERROR,
    "internal error {error} while processing {subject}",
    "this is a bug in ransac_perception, so report it with the traceback from the log",
)
NO_TF = FindingType(
    "no_tf", Level.OK, "no tf, so the sensor is assumed to be upright and facing forward"
)
MISSING_TF = FindingType(
    "missing_tf",
    Level.WARN,
    "tf has no edge {base_frame} -> {frame}, so that frame is assumed to be upright",
    "publish the transform, or set base_frame or mounting",
)
STALE_TF = FindingType(
    "stale_tf",
    Level.WARN,
    "tf {base_frame} -> {frame} is {lag_s:.2f} s away from the frame's stamp",
    "check its publisher and the clocks, or raise tf_wait_ms",
)
