"""A notebook's variables outlive the parameters that they were made with. This tells when they have."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.display import display

from enabler_utils.errors import BadInput
from enabler_utils.playbook.notebook_parameters import assigned_in_parameter_cells, notebook_parameters
from enabler_utils.playbook.parameters import Parameters, parse_parameters
from enabler_utils.report.markup import notice


@dataclass(eq=False)
class Beginning:
    """One run of the cell that begins a step."""

    namespace: Mapping[str, Any]
    parameters: Parameters = field(init=False)
    failed_since: bool = False  # a later run of that cell

    def __post_init__(self) -> None:
        self.parameters = notebook_parameters(self.namespace)
        # As text, since a list can change in place.
        self._shown = {name: repr(self.namespace[name]) for name in Parameters.model_fields if name in self.namespace}
        self._cells = len(self.namespace.get("In", []))

    def _changed(self) -> list[str]:
        try:
            edited = assigned_in_parameter_cells(self.namespace.get("In", [])[self._cells :])
        except BadInput:
            return ["the parameters cell"]
        differing = [name for name, shown in self._shown.items() if repr(self.namespace.get(name)) != shown]
        changed = [name for name in differing if name in edited or self._is_setting(name)]
        return changed + sorted(edited - set(self._shown))

    def _is_setting(self, name: str) -> bool:
        """A user's own cell may borrow a name such as `reference` for something else."""
        try:
            parse_parameters({"model_id": self.parameters.model_id, name: self.namespace.get(name)})
        except BadInput:
            return False
        return True

    def outdated(self) -> str | None:
        """Why its results no longer answer for the notebook's parameters."""
        changed = ", ".join(self._changed())
        since = [f"{changed} changed"] * bool(changed) + ["the cell with begin() failed"] * self.failed_since
        if not since:
            return None
        return (
            f"This belongs to an earlier run, on {self.parameters.model_id}. Since then, {' and '.join(since)}. "
            "Run the cell with begin() again, and then the cells below it."
        )


class _Watch:
    """Follows which variables come from which beginning, and warns in a cell that reads an outdated one."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._origins: dict[str, Beginning] = {}
        self._source: Beginning | None = None
        self._before: dict[str, int] = {}
        self._warning: str | None = None
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def began(self, beginning: Beginning) -> None:
        self._source = beginning

    def _names(self, cell: str | None, context: type[ast.expr_context]) -> set[str]:
        try:
            nodes = ast.walk(ast.parse(self._shell.transform_cell(cell or "")))
        except (SyntaxError, ValueError):  # which IPython reports itself
            return set()
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}

    def _before_cell(self, cell: ExecutionInfo) -> None:
        read = self._names(cell.raw_cell, ast.Load) - self._names(cell.raw_cell, ast.Store)
        sources = {self._origins[name]: None for name in sorted(read) if name in self._origins}
        outdated = next(((source, reason) for source in sources if (reason := source.outdated())), None)
        self._source = outdated[0] if outdated else next(iter(sources), None)
        self._before = {name: id(value) for name, value in self._shell.user_ns.items()}
        self._warning = outdated[1] if outdated else None

    def _after_cell(self, result: ExecutionResult | None) -> None:
        if result is None or (cell := cast(ExecutionInfo | None, result.info)) is None:
            return
        values = self._shell.user_ns
        for name in self._names(cell.raw_cell, ast.Store):
            if not result.success and self._before.get(name) == id(values.get(name)):
                continue  # the cell never got as far
            self._origins.pop(name, None)
            if self._source:
                self._origins[name] = self._source
        if self._warning and self._warning != str(result.error_in_exec):
            display(notice(self._warning, "warning"))


_watches: dict[InteractiveShell, _Watch] = {}


def watch(beginning: Beginning) -> None:
    """Call it in the cell that begins the step. Does nothing outside IPython."""
    if shell := get_ipython():
        if shell not in _watches:
            _watches[shell] = _Watch(shell)
        _watches[shell].began(beginning)
