"""The family file while it is being written."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace
from typing import Any

from enabler_utils.blocks import Shown
from enabler_utils.blocks.description import per_channel
from enabler_utils.blocks.settings import look_up
from enabler_utils.blocks.source import Writer, module_source, run_source
from enabler_utils.families.fitting.observer import Observer
from enabler_utils.families.fitting.request import Findings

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


class Draft(Writer):
    def __init__(self, observer: Observer) -> None:
        self.observer, self.files, self.findings = observer, observer.files, Findings()
        self.catalogue = observer.catalogue()
        defaults = self.catalogue.defaults
        super().__init__(defaults.get("", {}) | {"config": defaults["config"]}, self.catalogue.fields)

    @property
    def settings(self) -> Any:
        """All that were ever considered. The file will have those that it uses."""
        values = {}
        for name, (keys, kind, default) in self.catalogue.fields.declared.items():
            value = look_up(self.files, keys, default)
            values[name] = per_channel(value) if kind == "list[float]" else value
        return SimpleNamespace(**values)

    def unwritten(self, name: str, task: str) -> str:
        """The statement that blocks the family with this text, until the user has written the function."""
        self.findings.unexplained.append(text := f"{task} Write `{name}`.")
        return f"raise Unwritten({'Left to write in the family file: ' + text!r})"

    def leave(self, name: str, result: str, task: str) -> str:
        return self.define(name, result, self.unwritten(name, task))

    def raw(self, name: str) -> Callable[..., Any]:
        return getattr(run_source(module_source(self.fields, *self.sources.values())), name)

    def function(self, name: str) -> Function:
        """It gives what it raises, so that a wrong one is merely unequal."""
        raw, settings, may_loop = self.raw(name), self.settings, any("while " in one for one in self.sources.values())

        def guarded(shown: Shown) -> Any:
            try:
                with _at_most(_MOST_LINES) if may_loop else nullcontext():
                    return raw(shown, settings)
            except Exception as error:
                return error

        return guarded
