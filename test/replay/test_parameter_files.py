import pytest

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.parameter_file import ParameterSection, parse_value, read_sections
from ransac_perception.replay import parameter_overrides
from ransac_perception.replay.options import NodeAssignment, ReplayOptions

TEXT = """\
# für den Roboter
/**:
  ros__parameters:
    use_sim_time: true
    warning_share: 1
    odom_frame: "12"
    other_nodes_setting: [1, 2]
robot:
  ground_removal:
    ros__parameters:
      mounting: [0, 0, 1.5, 0, 1e-1, 0]
      qos_overrides:
        /points:
          subscription: {reliability: best_effort}
/**:
  ros__parameters:
    base_frame: base  # a repeated key adds to the first
"""


def make_options(tmp_path, text, **options):
    path = tmp_path / "params.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return ReplayOptions(sections=tuple(read_sections(path)), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_endings_give_the_same_values(tmp_path, encoding, newline):
    options = make_options(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    assert parameter_overrides.validate_parameters(options) == []
    shared = {"warning_share": 1.0, "base_frame": "base", "odom_frame": "12"}
    mounting = {"mounting": (0, 0, 1.5, 0, 0.1, 0)}
    assert parameter_overrides.resolve_node_values(options, "ground_removal") == shared | mounting
    assert parameter_overrides.resolve_node_values(options, "visual_odometry") == shared


@pytest.mark.parametrize(
    ("key", "matched"),
    [("/**", "abc"), ("/*", "a"), ("/n", "a"), ("/**/n", "ab"), ("/*/n", "b"), ("/ns/*", "bc")],
)
def test_wildcards_match_as_in_ros(key, matched):
    names = {"a": "/n", "b": "/ns/n", "c": "/ns/other"}
    assert (
        "".join(k for k, name in names.items() if ParameterSection(key, {}).matches_node(name))
        == matched
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("Off", False), ("'1'", "1"), ("[0, 1.5]", [0, 1.5]), ("", ""), ("a", "a")],
)
def test_values_are_typed_as_in_ros(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("ground_removal:\n  ros_parameters:\n    seed: 1", "line 3.*two underscores"),
        ("ground_removal:\n\tros__parameters: {}", "line 2"),
        ("ros__parameters: {seed: 1}", "under a node's name"),
        ("# nothing", "no ros__parameters"),
        ("ground_removal: {ros__parameters: {max_trails: 1}}", "did you mean 'max_trials'"),
        ("/**: {ros__parameters: {warning_share: 2}}", "from 0 to 1"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, text, expected_error):
    with pytest.raises(ParameterError, match=expected_error):
        parameter_overrides.validate_parameters(make_options(tmp_path, text))


def test_unknown_name_in_shared_block_is_a_warning(tmp_path):
    text = "/**: {ros__parameters: {max_trails: 1}}\nground_removel: {ros__parameters: {seed: 1}}"
    first, second = parameter_overrides.validate_parameters(make_options(tmp_path, text))
    assert "'max_trials'" in first and "'ground_removal'" in second


def test_topic_or_node_name_selects_the_namespace(tmp_path):
    text = "\n".join(
        f"/{side}/ground_removal: {{ros__parameters: {{base_frame: {side}, deadline_ms: 1}}}}"
        for side in ("front", "rear")
    )
    options = make_options(
        tmp_path, text, overrides=(NodeAssignment("ground_removal", "deadline_ms", 2),)
    )
    rear = {"base_frame": "rear", "deadline_ms": 2}
    assert (
        parameter_overrides.resolve_node_values(options, "ground_removal", "/rear/points") == rear
    )
    assert (
        parameter_overrides.resolve_node_values(options, "rear/ground_removal", "/front/points")
        == rear
    )
    with pytest.raises(ParameterError, match="neither namespace"):
        parameter_overrides.resolve_node_values(options, "ground_removal", "/points")


@pytest.mark.parametrize(
    ("key", "node", "is_applied", "expected_note"),
    [
        ("/**/ground_removal", "front/ground_removal", True, ""),
        ("/*/ground_removal", "front/ground_removal", True, ""),
        ("/front/ground_removal", "front/ground_removal", True, ""),
        ("/*/ground_removal", "ground_removal", True, "live node named /*/ground_removal"),
        ("/robot/**", "ground_removal", True, "live node named /robot/ground_removal"),
        ("ground_removal", "ground_removal", True, "in a namespace would not"),
        ("ground_removal", "front/ground_removal", False, "is not applied to front/"),
        ("/rear/ground_removal", "front/ground_removal", False, "is not applied to front/"),
        ("/*", "front/ground_removal", False, "is not applied to front/"),
    ],
)
def test_block_applies_as_live_or_has_a_note(key, node, is_applied, expected_note, tmp_path):
    options = make_options(tmp_path, f"{key}: {{ros__parameters: {{max_trials: 7}}}}")
    assert bool(parameter_overrides.resolve_node_values(options, node, "/points")) == is_applied
    notes = "".join(parameter_overrides.describe_block_matching(options, {node: "/points"}))
    assert expected_note in notes and bool(notes) == bool(expected_note)
