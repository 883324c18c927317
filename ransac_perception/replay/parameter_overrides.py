"""Resolve parameter files and `--set` into the values of one node."""

from collections.abc import Iterator, Mapping
from typing import Any

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import format_unknown_name, get_declarations
from ransac_perception.parameters.node_config import NodeConfig
from ransac_perception.parameters.parameter_file import ParameterSection, select_known_values
from ransac_perception.pipelines.registry import NODE_NAMES, get_pipeline_type
from ransac_perception.replay.options import ReplayOptions, get_node_type

_LIVE_ONLY_PREFIXES = (
    "qos_overrides.",
    "use_sim_time",
    "start_type_description_service",
    *get_declarations(NodeConfig),
)


def validate_parameters(options: ReplayOptions) -> list[str]:
    """Raise for a wrong name or value, also of a node that will not run. Returns warnings."""
    for node in (*options.only, *(each.node for each in (*options.overrides, *options.remaps))):
        if get_node_type(node) not in NODE_NAMES:
            raise ParameterError(format_unknown_name("node", get_node_type(node), NODE_NAMES))
    warnings = []
    for section in (*options.sections, *_make_override_sections(options)):
        name = get_node_type(section.key)
        node_types = [node_type for node_type in NODE_NAMES if name in (node_type, "*", "**")]
        for node_type in node_types:
            warnings += _validate_section(section, node_type)[1]
        if not node_types:
            unknown = format_unknown_name("node", name, NODE_NAMES)
            warnings.append(f"ignored the parameters of the {unknown}")
    return list(dict.fromkeys(warnings))


def resolve_node_values(options: ReplayOptions, node: str, topic: str = "") -> dict[str, Any]:
    """The values for `node`, whose primary input is `topic`. Later blocks override earlier ones."""
    live_name = _infer_live_name(options, node, topic)
    sections = [section for section in options.sections if section.matches_node(live_name)]
    sections += [s for s in _make_override_sections(options) if s.matches_node(f"/{node}")]
    node_type = get_node_type(node)
    return {
        k: v for section in sections for k, v in _validate_section(section, node_type)[0].items()
    }


def describe_block_matching(options: ReplayOptions, topics: Mapping[str, str]) -> Iterator[str]:
    """Notes on each block whose effect depends on a namespace. `topics` is by node name."""
    live_names = {node: _infer_live_name(options, node, topic) for node, topic in topics.items()}
    for node, live_name in live_names.items():
        node_type = get_node_type(node)
        peers = [name for other, name in live_names.items() if get_node_type(other) == node_type]
        if live_name != f"/{node}":
            yield (
                f"{node} uses the parameters of a live node named {live_name}; a live node named "
                f"/{node} would not get them"
            )
        for section in _select_sections(options, node_type):
            is_bare = section.key == f"/{node_type}"
            if section.matches_node(live_name):
                if is_bare:
                    yield (
                        f"{node} uses the block {node_type}, which a live node in a namespace "
                        f"would not: name it /**/{node_type} to match any namespace"
                    )
            elif is_bare or not any(map(section.matches_node, peers)):
                yield (
                    f"the block {section.key} is not applied to {node}, as it would not be live: "
                    f"name it /**/{node_type} to match any namespace"
                )


def _make_override_sections(options: ReplayOptions) -> list[ParameterSection]:
    return [
        ParameterSection(f"/**/{node}", {name: value}) for node, name, value in options.overrides
    ]


def _select_sections(options: ReplayOptions, node_type: str) -> list[ParameterSection]:
    """The blocks that set a parameter of `node_type` in some namespace."""
    return [
        section
        for section in options.sections
        if get_node_type(section.key) in (node_type, "*", "**")
        and _validate_section(section, node_type)[0]
    ]


def _validate_section(
    section: ParameterSection, node_type: str
) -> tuple[dict[str, Any], list[str]]:
    """The section's values for `node_type` in their declared types, and warnings."""
    declared = get_declarations(get_pipeline_type(node_type).config_type)
    given = {k: v for k, v in section.values.items() if not k.startswith(_LIVE_ONLY_PREFIXES)}
    try:
        values, warnings = select_known_values(given, declared, is_shared=section.key.endswith("*"))
        return {
            name: declared[name].validate_value(name, v) for name, v in values.items()
        }, warnings
    except ParameterError as error:
        raise ParameterError(f"{node_type}: {error}") from error


def _infer_live_name(options: ReplayOptions, node: str, topic: str) -> str:
    """The node's fully qualified name on the robot for which the files were written."""
    node_type = get_node_type(node)
    sections = _select_sections(options, node_type)
    namespaces = {s.key.rpartition("/")[0].replace("/**", "") for s in sections} - {""}
    names = sorted(f"{namespace}/{node_type}" for namespace in namespaces)
    names = [name for name in names if "*" not in name] or names[:1]
    if not names or f"/{node}" in names or any(s.key == f"/{node}" for s in sections):
        return f"/{node}"
    enclosing = [name for name in names if topic.startswith(name.removesuffix(node_type))]
    if node != node_type:  # it has a namespace of its own, which may be nested in the robot's
        nested = [name for name in names if name.endswith(f"/{node}")]
        return max(nested or enclosing or [f"/{node}"], key=len)
    if enclosing or len(names) == 1:
        return max(enclosing or names, key=len)
    raise ParameterError(
        f"the parameter file has {' and '.join(names)}, and {topic} is in neither namespace: "
        f"choose one with --remap {names[0][1:]}.PORT=TOPIC"
    )
