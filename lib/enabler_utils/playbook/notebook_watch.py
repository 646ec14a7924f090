"""Warns in a cell that reads a result which no longer answers for the notebook's parameters."""

import ast
from collections.abc import Callable
from typing import cast

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.display import display

from enabler_utils.report.markup import notice

Origin = Callable[[], str | None]  # one run of begin(): it tells why it is outdated, if it is


class _Watch:
    """Follows which variables come from which run of begin()."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._origins: dict[str, Origin] = {}
        self._source: Origin | None = None
        self._before: dict[str, int] = {}
        self._warning: str | None = None
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def began(self, origin: Origin) -> None:
        self._source = origin

    def _names(self, cell: str | None, context: type[ast.expr_context]) -> set[str]:
        try:
            nodes = ast.walk(ast.parse(self._shell.transform_cell(cell or "")))
        except (SyntaxError, ValueError):  # which IPython reports itself
            return set()
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}

    def _before_cell(self, cell: ExecutionInfo) -> None:
        read = self._names(cell.raw_cell, ast.Load) - self._names(cell.raw_cell, ast.Store)
        sources = {self._origins[name]: None for name in sorted(read) if name in self._origins}
        outdated = next(((source, reason) for source in sources if (reason := source())), None)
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


def watch(origin: Origin) -> None:
    """Call it in the cell that begins the step. Does nothing outside IPython."""
    if shell := get_ipython():
        if shell not in _watches:
            _watches[shell] = _Watch(shell)
        _watches[shell].began(origin)
