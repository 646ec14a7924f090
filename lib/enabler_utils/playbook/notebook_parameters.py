"""The parameters of a running notebook."""

import ast
from collections.abc import Mapping
from typing import Any

from enabler_utils.playbook.parameters import Parameters, parse_parameters

_OWN_CELL, _INJECTED_CELL = "# Parameters:", "# Parameters\n"  # how ours and papermill's begin


def notebook_parameters(namespace: Mapping[str, Any]) -> Parameters:
    """papermill only warns of an unknown name, so the parameter cells are read for names that we do not know."""
    names = set(Parameters.model_fields)
    for cell in reversed(namespace.get("In", [])):
        if cell.startswith((_OWN_CELL, _INJECTED_CELL)):
            names |= _assigned_names(cell)
        if cell.startswith(_OWN_CELL):  # earlier runs of the cell no longer count
            break
    return parse_parameters({name: namespace[name] for name in sorted(names) if name in namespace})


def _assigned_names(cell: str) -> set[str]:
    nodes = ast.walk(ast.parse(cell))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {name for name in names if not name.startswith(("_", "PAPERMILL_"))}
