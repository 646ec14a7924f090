"""A request that looks at its child from the inside."""

import importlib
from dataclasses import dataclass

from enabler_utils.core.jobs.protocol import Request


@dataclass(frozen=True)
class Evaluate(Request[object]):
    expression: str
    modules: tuple[str, ...] = ()

    def perform(self):
        return eval(self.expression, {name: importlib.import_module(name) for name in self.modules})
