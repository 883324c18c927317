import ast
import graphlib
from pathlib import Path

import pytest

import ransac_perception

PACKAGE = Path(ransac_perception.__file__).parent
# A layer imports only from earlier rows, and never from its own row.
LAYERS = [
    {"errors", "locking", "process_setup", "diagnostics"},
    {"jit", "parameters", "validation"},
    {"geometry"},
    {"estimation"},
    {"models", "custom_models"},
    {"motion"},
    {"ground", "odometry"},
    {"relocalization"},
    {"messages"},
    {"simulation"},
    {"pipelines", "bags"},
    {"ros", "replay", "rqt"},
    {"cli"},
    {"__main__"},
]
RANKS = {layer: rank for rank, layers in enumerate(LAYERS) for layer in layers}


def list_imports(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


IMPORTS = {
    ".".join(source.relative_to(PACKAGE).with_suffix("").parts): set(list_imports(source))
    for source in PACKAGE.rglob("*.py")
    if source != PACKAGE / "__init__.py"
}


@pytest.mark.parametrize("layer", sorted({module.partition(".")[0] for module in IMPORTS}))
def test_layer_imports_only_lower_layers(layer):
    modules = [module for module in IMPORTS if module.partition(".")[0] == layer]
    paths = [name.split(".") for module in modules for name in IMPORTS[module]]
    internal = {path[1] for path in paths if path[0] == "ransac_perception"}
    lower = {name for name, rank in RANKS.items() if rank < RANKS[layer]}
    assert internal - lower - {layer, "__version__"} == set()
    assert layer in ("ros", "rqt") or "rclpy" not in {path[0] for path in paths}


def test_modules_have_no_import_cycle():
    graph = {}
    for module, imports in IMPORTS.items():
        names = [name.removeprefix("ransac_perception.") for name in imports]
        graph[module] = {*names, *(name.rpartition(".")[0] for name in names)} & IMPORTS.keys()
    assert any(graph.values())
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(IMPORTS)
