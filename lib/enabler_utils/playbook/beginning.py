"""A notebook's objects outlive the parameters that they were made with, and must then refuse to work."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.notebook_parameters import (
    assigned_in_parameter_cells,
    is_setting,
    notebook_parameters,
    removed_parameters,
)
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.report.display import enable_display


@dataclass(eq=False)
class Beginning:
    """One run of the cell that begins a step."""

    namespace: Mapping[str, Any]
    parameters: Parameters = field(init=False)
    failed_since: bool = False  # a later run of that cell

    def __post_init__(self) -> None:
        self.parameters = notebook_parameters(self.namespace)
        # As text, since a list can change in place.
        given = set(self.namespace) - removed_parameters(self.namespace.get("In", []))
        self._shown = {name: repr(self.namespace[name]) for name in Parameters.model_fields if name in given}
        self._cells = len(self.namespace.get("In", []))

    def _changed(self) -> list[str]:
        try:
            edited = assigned_in_parameter_cells(self.namespace.get("In", [])[self._cells :])
        except BadInput:
            return ["the parameters cell"]
        differing = [name for name, shown in self._shown.items() if repr(self.namespace.get(name)) != shown]
        changed = [name for name in differing if name in edited or is_setting(name, self.namespace.get(name))]
        removed = removed_parameters(self.namespace.get("In", [])) & set(self._shown)
        return changed + sorted((edited - set(self._shown)) | removed)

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
        from enabler_utils.playbook.notebook_watch import watch  # with IPython, which a command does not need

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
        watch(beginning.outdated)
        return begun
