"""The family file while it is being written."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace
from typing import Any

from enabler_utils.blocks import Shown
from enabler_utils.blocks.as_functions import BlockWriter
from enabler_utils.blocks.settings import look_up
from enabler_utils.blocks.source import function, module_source, run_source
from enabler_utils.families.fitting.observer import Observer
from enabler_utils.families.fitting.request import Findings
from enabler_utils.families.lifting.tidy import Library

Function = Callable[[Shown], Any]
_MOST_LINES = 2_000_000


@contextmanager
def _at_most(lines: int) -> Iterator[None]:
    """A loop that was lifted wrongly may never end."""
    counter, before = count(), sys.gettrace()

    def trace(*_: Any) -> Any:
        if next(counter) > lines:
            raise TimeoutError
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


class Draft:
    def __init__(self, observer: Observer) -> None:
        self.observer, self.files, self.findings = observer, observer.files, Findings()
        self.catalogue, self.library = observer.catalogue(), Library()
        defaults = self.catalogue.defaults
        self.writer = BlockWriter(defaults.get("", {}) | {"config": defaults["config"]}, self.catalogue.fields)

    @property
    def definitions(self) -> list[str]:
        return [*self.library.sources.values(), *self.writer.functions]

    @property
    def settings(self) -> Any:
        """All that were ever considered. The file will have those that it uses."""
        values = {}
        for name, (keys, kind, default) in self.catalogue.fields.declared.items():
            value = look_up(self.files, keys, default)
            values[name] = [value] * 3 if kind == "list[float]" and isinstance(value, int | float) else value
        return SimpleNamespace(**values)

    def define(self, name: str, result: str, *lines: str) -> str:
        self.library.sources.pop(name, None)
        self.library.sources[name] = function(name, result, *lines)
        return name

    def unwritten(self, name: str, task: str) -> str:
        """The statement that blocks the family with this text, until the user has written the function."""
        self.findings.unexplained.append(text := f"{task} Write `{name}`.")
        return f"raise Unwritten({'Left to write in the family file: ' + text!r})"

    def leave(self, name: str, result: str, task: str) -> str:
        return self.define(name, result, self.unwritten(name, task))

    def raw(self, name: str) -> Callable[..., Any]:
        return getattr(run_source(module_source(self.catalogue.fields, *self.definitions)), name)

    def function(self, name: str) -> Function:
        """It gives what it raises, so that a wrong one is merely unequal."""
        raw, settings, may_loop = self.raw(name), self.settings, any("while " in one for one in self.definitions)

        def guarded(shown: Shown) -> Any:
            try:
                with _at_most(_MOST_LINES) if may_loop else nullcontext():
                    return raw(shown, settings)
            except Exception as error:
                return error

        return guarded
