"""What every piece of porting work returns."""

import json
from dataclasses import asdict, dataclass
from typing import Any, ClassVar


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

    def as_dict(self) -> dict[str, Any]:
        fields = json.loads(json.dumps(asdict(self), default=str))
        return {"title": self.title, "passed": self.passed, "facts": self.facts(), **fields}
