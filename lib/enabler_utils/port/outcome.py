"""What every piece of porting work returns."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`problems` fail the gate. `notes` are for the reader."""

    title: ClassVar[str]
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.problems

    def facts(self) -> dict[str, str]:
        """The rows of this outcome's table."""
        raise NotImplementedError
