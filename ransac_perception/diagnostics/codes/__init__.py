"""The table of findings, with one module for each section. docs/findings.md is generated from it.

Every `Finding` is made from a row of this table, so a code always has its documented level.
"""

import pkgutil
from importlib import import_module

from ransac_perception.diagnostics.findings import FindingType


def load_finding_table() -> dict[str, list[FindingType]]:
    """The rows of each section, by its title: the first line of its module's docstring."""
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {
        str(module.__doc__).splitlines()[0].rstrip("."): [
            row for row in vars(module).values() if isinstance(row, FindingType)
        ]
        for module in modules
    }
