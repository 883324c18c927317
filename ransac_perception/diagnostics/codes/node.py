"""Findings of a live node, on /diagnostics only."""

from ransac_perception.diagnostics.findings import FindingType, Level

WARMING_UP = FindingType(
    "warming_up",
    Level.WARN,
    "loading the compiled kernels, or compiling them, which takes about a minute after an install",
    "ransac-perception warmup compiles them in advance",
)
INACTIVE = FindingType(
    "inactive", Level.WARN, "inactive", "configure and activate this node with ros2 lifecycle set"
)
WAITING_FOR_INPUT = FindingType("waiting_for_input", Level.WARN, "waiting for the first frame")
NO_PUBLISHER = FindingType(
    "no_publisher",
    Level.ERROR,
    "no publisher on {topic}",
    "remap {port} to one of {candidates}",
)
NO_PUBLISHER_OF_TYPE = FindingType(
    "no_publisher",
    Level.ERROR,
    "no publisher on {topic}",
    "no topic carries {type}, so check the driver and ROS_DOMAIN_ID",
)
WRONG_TYPE = FindingType(
    "wrong_type",
    Level.ERROR,
    "{topic} carries {type}, but {port} takes {expected_types}",
    "remap it, or change the driver's output",
)
INCOMPATIBLE_QOS = FindingType(
    "incompatible_qos",
    Level.ERROR,
    "incompatible QoS on {topic}: the publisher's {policy} is {offered} and ours is {requested}",
    "set qos_overrides.{topic}.subscription.{policy} to {offered}",
)
NO_MESSAGES = FindingType(
    "no_messages",
    Level.ERROR,
    "{topic} has a publisher, but no messages come from it",
    "check that it is sending",
)
NO_BEST_EFFORT_MESSAGES = FindingType(
    "no_messages",
    Level.ERROR,
    "{topic} has a publisher, but no messages come from it",
    "check that it is sending, and if it is, {middleware_advice}",
)
INPUT_TIMEOUT = FindingType(
    "input_timeout", Level.ERROR, "no messages on {topic} for {idle_s:.0f} s", "check its publisher"
)
OPTIONAL_INPUT_UNUSED = FindingType(
    "optional_input_unused", Level.WARN, "{port} is connected but not in use: {cause}"
)
INPUT_RATE_DROP = FindingType(
    "input_rate_drop",
    Level.WARN,
    "the rate on {topic} fell from {baseline_hz:.1f} to {rate_hz:.1f} Hz",
    "check the driver, the link and the exposure time, or call ~/reset if this is intended",
)
MESSAGES_LOST = FindingType(
    "messages_lost",
    Level.WARN,
    "{count} messages on {topic} were lost in transport",
    "{middleware_advice}",
)
FRAMES_SKIPPED = FindingType(
    "frames_skipped",
    Level.WARN,
    "skipped {skipped} of {total} frames, as they come faster than this node processes them",
    "lower the input's rate or size, or free the CPU",
)
STALLED = FindingType(
    "stalled", Level.ERROR, "processing has been blocked for {seconds:.0f} s", "free the CPU"
)
STAMP_OFFSET = FindingType(
    "stamp_offset",
    Level.WARN,
    "the stamps on {topic} are {offset_s:+.1f} s from this node's clock, so tf and Nav2 will "
    "reject the outputs",
    "make the driver stamp with ROS time, synchronise the clocks, or for a bag set use_sim_time",
)
NO_CLOCK = FindingType(
    "no_clock",
    Level.WARN,
    "use_sim_time is on, but nothing publishes /clock",
    "play the bag with --clock, or turn use_sim_time off",
)
TF_IN_OTHER_NAMESPACE = FindingType(
    "tf_in_other_namespace",
    Level.WARN,
    "{topic} lacks the sensor's transform, and tf is also published in {namespaces}",
    "set tf_namespace to this robot's namespace",
)
DUPLICATE_NODE = FindingType(
    "duplicate_node",
    Level.ERROR,
    "another node is also called {name}, so their outputs are mixed",
    "give each its own name or namespace",
)
