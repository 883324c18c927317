import pytest

from ransac_perception.parameters.parameter_file import read_sections
from ransac_perception.pipelines.registry import NODE_NAMES
from tools.generate import GENERATORS, ROOT, get_node_declarations


@pytest.mark.parametrize("path", GENERATORS)
def test_generated_file_is_up_to_date(path):
    assert (ROOT / path).read_text() == GENERATORS[path](), "run `make generate`"


def test_default_config_gives_each_node_its_defaults():
    for node, section in zip(NODE_NAMES, read_sections(ROOT / "config/default.yaml"), strict=True):
        assert section.matches_node(f"/{node}")
        assert section.matches_node(f"/robot/{node}")
        for name, parameter in get_node_declarations(node).items():
            assert parameter.validate_value(name, section.values[name]) == parameter.default
