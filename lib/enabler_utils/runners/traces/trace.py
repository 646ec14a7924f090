"""A trace: one runner's pass over one probe."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from enabler_utils.runners.traces.stored import Recording, read_turns, write_turns
from enabler_utils.runners.traces.turn import TurnTrace
from enabler_utils.runners.worker.messages import Failure


@dataclass(frozen=True)
class Trace:
    runner: str
    probe: str
    turns: list[TurnTrace]
    info: dict[str, Any] = field(default_factory=dict)  # library versions, back end, settings in force, timings
    failure: Failure | None = None
    folder: Path | None = None

    @property
    def answers(self) -> list[tuple[list[int] | None, str | None]]:
        """The ids and the text of each turn."""
        return [(turn.ids, turn.text) for turn in self.turns]

    @classmethod
    def joined(cls, probe: str, traces: Sequence["Trace"]) -> "Trace":
        """What a pipeline that keeps nothing between requests would give for their turns, one after another."""
        turns = [turn for trace in traces for turn in trace.turns]
        return replace(traces[0], probe=probe, turns=turns)

    @classmethod
    def store(
        cls,
        folder: Path,
        runner: str,
        probe: str,
        turns: Sequence[Recording],
        info: dict[str, Any],
        failure: Failure | None,
    ) -> "Trace":
        """Write it whole or not at all, and return it as read back."""
        write_turns(
            folder, {"runner": runner, "probe": probe, "info": info, "failure": failure and asdict(failure)}, turns
        )
        return cls.load(folder)

    @classmethod
    def load(cls, folder: Path) -> "Trace":
        """Raises `Corrupt` unless the trace is there and whole."""
        record, turns = read_turns(folder)
        failure = Failure(**record["failure"]) if record["failure"] else None
        return cls(record["runner"], record["probe"], turns, record["info"], failure, folder)
