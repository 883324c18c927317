import ast
import collections
import inspect
from pathlib import Path
from typing import Any

import pytest

import ransac_perception as rp

PACKAGE = Path(rp.__file__).parent


def list_syntax_nodes(node_type):
    return [
        (source.relative_to(PACKAGE).as_posix(), node)
        for source in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, node_type)
    ]


# `estimate_many` forwards the keywords of whichever estimator it is given.
@pytest.mark.parametrize("name", sorted(set(rp.__all__) - {"estimate_many"}))
def test_export_has_typed_keywords(name):
    if name == "RansacRegressor":
        pytest.importorskip("sklearn")
    export = getattr(rp, name)
    function = export.__init__ if inspect.isclass(export) else export
    parameters = inspect.signature(function).parameters.values()
    assert [p.name for p in parameters if p.kind is p.VAR_KEYWORD and p.annotation is Any] == []


def test_findings_are_made_only_from_the_table():
    calls = list_syntax_nodes(ast.Call)
    sources = {source for source, call in calls if getattr(call.func, "id", "") == "Finding"}
    assert sources == {"diagnostics/findings.py"}


def test_class_names_are_unique():
    counts = collections.Counter(node.name for _, node in list_syntax_nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
