"""The parameters of a running notebook."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import PATHS, Parameters, parse_parameters

_OWN_CELL, _INJECTED_CELL = "# Parameters:", "# Parameters\n"  # how ours and papermill's begin


def notebook_parameters(namespace: Mapping[str, Any]) -> Parameters:
    """papermill only warns of an unknown name, so the parameter cells are read for names that we do not know."""
    cells = namespace.get("In", [])
    names = (set(Parameters.model_fields) | assigned_in_parameter_cells(cells)) - removed_parameters(cells)
    values = {name: namespace[name] for name in sorted(names) if name in namespace}
    try:
        return parse_parameters(values)
    except BadInput as error:
        own = [name for name, place in _last_assigned(cells).items() if place == "elsewhere" and name in values]
        if not (borrowed := ", ".join(name for name in own if not is_setting(name, values[name]))):
            raise
        raise BadInput(
            f"{error} One of your own cells assigned to {borrowed}. If you meant no parameter, choose another name "
            f"there. Then run `del {borrowed}`, the parameters cell, and this one."
        ) from None


def is_setting(name: str, value: Any) -> bool:
    """A user's own cell may borrow a name such as `reference` for something else."""
    try:
        Parameters.model_validate({"model_id": "any", name: value})
    except ValidationError:
        return False
    except BadInput:  # such as a path that leads nowhere
        return name in PATHS and isinstance(value, str | list | PurePath)
    return True


def _last_assigned(cells: Sequence[str]) -> dict[str, str]:
    """Where each name got its value: in the `parameters`, in a line since `removed` from them, or `elsewhere`."""
    places: dict[str, str] = {}
    for cell in cells:
        with suppress(BadInput):
            assigned = _assigned_names(cell)
            if cell.startswith(_OWN_CELL):
                places = {name: "removed" if place == "parameters" else place for name, place in places.items()}
            places |= dict.fromkeys(
                assigned, "parameters" if cell.startswith((_OWN_CELL, _INJECTED_CELL)) else "elsewhere"
            )
    return places


def removed_parameters(cells: Sequence[str]) -> set[str]:
    """The kernel still has their values, which no longer count."""
    return {name for name, place in _last_assigned(cells).items() if place == "removed"}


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
