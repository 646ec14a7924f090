"""The parameters of a running notebook."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import Parameters, parse_parameters

_OWN_CELL, _INJECTED_CELL = "# Parameters:", "# Parameters\n"  # how ours and papermill's begin


def notebook_parameters(namespace: Mapping[str, Any]) -> Parameters:
    """papermill only warns of an unknown name, so the parameter cells are read for names that we do not know."""
    names = set(Parameters.model_fields) | assigned_in_parameter_cells(namespace.get("In", []))
    return parse_parameters({name: namespace[name] for name in sorted(names) if name in namespace})


def assigned_in_parameter_cells(cells: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for cell in reversed(cells):
        if cell.startswith((_OWN_CELL, _INJECTED_CELL)):
            names |= _assigned_names(cell)
        if cell.startswith(_OWN_CELL):  # earlier runs of the cell no longer count
            break
    return names


def _assigned_names(cell: str) -> set[str]:
    try:
        nodes = ast.walk(ast.parse(cell))
    except SyntaxError as error:
        raise BadInput(f"The parameters cell did not run: {error.msg}, in line {error.lineno}. Correct it.") from None
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return {name for name in names if not name.startswith(("_", "PAPERMILL_"))}
