"""Where an interpreter finds packages. It may be the user's own: standard library only."""

import importlib.util
from dataclasses import dataclass

from enabler_utils.core.jobs.protocol import Request


@dataclass(frozen=True)
class FindPackages(Request[dict[str, str | None]]):
    names: tuple[str, ...]

    def perform(self) -> dict[str, str | None]:
        return {name: spec.origin for name in self.names if (spec := importlib.util.find_spec(name))}
