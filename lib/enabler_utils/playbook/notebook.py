"""A notebook's objects outlive the parameters that they were made with. Then they refuse to work, or warn."""

import ast
import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, Self

from pydantic import ValidationError

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.parameters import PATHS, Parameters, parse_parameters
from enabler_utils.report.display import enable_display, notice, running_shell

_OWN_CELL, _INJECTED_CELL = "# Parameters:", "# Parameters\n"  # how ours and papermill's begin


def _names(cell: str, context: type[ast.expr_context]) -> set[str]:
    try:
        nodes = ast.walk(ast.parse(cell))
    except (SyntaxError, ValueError):  # which IPython reports itself
        return set()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _given(namespace: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """The variables that count as parameters, and those of them that a parameters cell assigned last.

    papermill only warns of an unknown name, so those count too. One whose line was taken out of the cell does not.
    """
    listed, removed, is_broken = set[str](), set[str](), False
    for cell in namespace.get("In", []):
        assigned = {name for name in _names(cell, ast.Store) if not name.startswith(("_", "PAPERMILL_"))}
        if cell.startswith(_OWN_CELL):
            listed, removed, is_broken = set(), removed | listed, not assigned
        listed = listed | assigned if cell.startswith((_OWN_CELL, _INJECTED_CELL)) else listed - assigned
        removed -= assigned
    if is_broken:
        raise BadInput("The parameters cell did not run. Correct it, and run it again.")
    names = sorted((listed | set(Parameters.model_fields)) - removed)
    return {name: namespace[name] for name in names if name in namespace}, listed


def _is_setting(name: str, value: Any) -> bool:
    """A user's own cell may borrow a name such as `reference` for something else."""
    try:
        Parameters.model_validate({"model_id": "any", name: value})
    except ValidationError:
        return False
    except BadInput:  # such as a path that leads nowhere
        return name in PATHS and isinstance(value, str | list | PurePath)
    return True


class Beginning:
    """One run of the cell that begins a step."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        values, listed = _given(namespace)
        try:
            self.parameters = parse_parameters(values)
        except BadInput as error:
            borrowed = ", ".join(name for name in values if name not in listed and not _is_setting(name, values[name]))
            if not (borrowed and listed):
                raise
            raise BadInput(
                f"{error} One of your own cells assigned to {borrowed}. If you meant no parameter, choose another name "
                f"there. Then run `del {borrowed}`, the parameters cell, and this one."
            ) from None
        self.failed_since = False  # a later run of that cell
        self._namespace = namespace
        self._shown = {name: repr(value) for name, value in values.items()}  # since a list can change in place

    def _changed(self) -> list[str]:
        try:
            values, listed = _given(self._namespace)
        except BadInput:
            return ["the parameters cell"]
        differing = (name for name, value in values.items() if repr(value) != self._shown.get(name))
        edited = [n for n in differing if n in listed or (n in self._shown and _is_setting(n, values[n]))]
        return edited + [name for name in self._shown if name not in values]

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

    def __init__(self, shell: Any) -> None:
        self.source: Beginning | None = None  # of what the running cell assigns
        self._shell = shell
        self._origins: dict[str, Beginning] = {}
        self._before: dict[str, int] = {}
        self._warning: str | None = None
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _names(self, info: Any, context: type[ast.expr_context]) -> set[str]:
        return _names(self._shell.transform_cell(info.raw_cell or ""), context)

    def _before_cell(self, info: Any) -> None:
        read = sorted(self._names(info, ast.Load) - self._names(info, ast.Store))
        sources = [self._origins[name] for name in read if name in self._origins]
        self.source = min(sources, key=lambda source: not source.outdated(), default=None)
        self._warning = self.source.outdated() if self.source else None
        self._before = {name: id(value) for name, value in self._shell.user_ns.items()}

    def _after_cell(self, result: Any) -> None:
        from IPython.display import display

        if not (result and result.info):
            return
        for name in self._names(result.info, ast.Store):
            if result.success or self._before.get(name) != id(self._shell.user_ns.get(name)):  # the cell got as far
                self._origins.pop(name, None)
                self._origins |= {name: self.source} if self.source else {}
        if self._warning and self._warning != str(result.error_in_exec):
            display(notice(self._warning, "warning"))


_watch_of = functools.cache(_Watch)


def _only_while_current(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(begun: "Begun", *arguments: Any, **keywords: Any) -> Any:
        if begun._beginning and (reason := begun._beginning.outdated()):
            raise Blocked(reason)
        return method(begun, *arguments, **keywords)

    return checked


class Begun:
    """What a notebook starts with `begin(globals())`. Each public method of a subclass refuses once it is outdated."""

    _beginning: Beginning | None = None  # None outside a notebook

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def __repr__(self) -> str:
        chosen = (f"{name}={reprlib.repr(getattr(self.parameters, name))}" for name in self.parameters.chosen[1:])
        return f"{type(self).__name__}({', '.join([repr(self.parameters.model_id), *chosen])})"

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, _only_while_current(method))

    @classmethod
    def begin(cls, namespace: Mapping[str, Any]) -> Self:
        """Start from a notebook's `globals()`."""
        enable_display()
        earlier = [one._beginning for one in namespace.values() if isinstance(one, Begun) and one._beginning]
        try:
            beginning = Beginning(namespace)
            begun = cls(beginning.parameters)
        except BaseException:  # the notebook keeps the earlier object, which must not pass for this one
            for outdated in earlier:
                outdated.failed_since = True
            raise
        begun._beginning = beginning
        if shell := running_shell():
            _watch_of(shell).source = beginning
        return begun
