"""The parameters of a running notebook."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import Parameters, parse_parameters

_OWN_CELL, _INJECTED_CELL = "# Parameters:", "# Parameters\n"  # how ours and papermill's begin


def notebook_parameters(namespace: Mapping[str, Any]) -> Parameters:
    """papermill only warns of an unknown name, so the parameter cells are read for names that we do not know."""
    cells = namespace.get("In", [])
    names = set(Parameters.model_fields) | assigned_in_parameter_cells(cells)
    values = {name: namespace[name] for name in sorted(names) if name in namespace}
    try:
        return parse_parameters(values)
    except BadInput:
        if not (borrowed := [name for name in _assigned_since(cells) if not _is_plain(values.get(name))]):
            raise
        raise BadInput(
            f"One of your cells gave the name of a parameter to something else: {', '.join(borrowed)}. Choose another "
            f"name there. To go on, run `del {', '.join(borrowed)}`, then the parameters cell, and then this one."
        ) from None


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float | PurePath)


def _assigned_since(cells: Sequence[str]) -> list[str]:
    """In the cells that ran after the parameters cell."""
    names: set[str] = set()
    for cell in takewhile(lambda cell: not cell.startswith((_OWN_CELL, _INJECTED_CELL)), reversed(cells)):
        with suppress(BadInput):
            names |= _assigned_names(cell)
    return sorted(names)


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
