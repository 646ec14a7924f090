"""What a worker is asked about one sample. It may be the user's own interpreter: NumPy only."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from enabler_utils.quality.distributions import Distribution, distribution_of, step_against
from enabler_utils.runners.worker.logits_watch import LogitsWatch, Reader
from enabler_utils.runners.worker.requests import RunProbe, Task
from enabler_utils.runners.worker.worker import Worker


@dataclass(frozen=True)
class Answer:
    """One runner's answer to one sample."""

    ids: list[int] = field(default_factory=list)
    text: str = ""
    seconds: list[float] = field(default_factory=list)  # from the request to each token
    raised: str | None = None
    backend: str = ""  # the one that really ran
    # The rest is a candidate's, at each step along the reference's tokens. Empty if its logits cannot be seen.
    kl_divergences: list[float] = field(default_factory=list)
    top_ids: list[int] = field(default_factory=list)
    finite: bool = True  # running free


def _run(worker: Worker, probe: RunProbe, reader: Reader) -> tuple[Answer, list[Any]]:
    """Only the last turn is read. The earlier ones bring the pictures of a history."""
    watch, last = cast(LogitsWatch, worker.recorder), len(probe.turns) - 1
    watch.expect([*[None] * last, reader])
    report = probe.on(worker)
    if report.failure:
        return Answer(raised=report.failure.message), []
    turn, watched = report.turns[last], watch.turns[last]
    seconds = watched.seconds or [moment - watched.started for moment in worker.adapter.streamed_at]
    return Answer(turn.ids or [], turn.text or "", seconds, backend=report.info.get("backend", "")), watched.read


@dataclass(frozen=True)
class AnswerAsReference(Task[tuple[Answer, list[Distribution]]]):
    probe: RunProbe

    def on(self, worker: Worker) -> tuple[Answer, list[Distribution]]:
        answer, read = _run(worker, self.probe, lambda step, logits: distribution_of(logits))
        if not answer.raised and (not read or len(read) != len(answer.ids)):
            return Answer(raised=f"it gave {len(answer.ids)} tokens, and logits were seen for {len(read)}"), []
        return answer, read


@dataclass(frozen=True)
class AnswerAsCandidate(Task[Answer]):
    """Runs free first. If that gives the reference's tokens, it was the forced pass too."""

    probe: RunProbe
    ids: list[int]
    distributions: list[Distribution]
    free: bool = True  # or else only forced

    def on(self, worker: Worker) -> Answer:
        finite: list[bool] = []

        def read(step: int, logits: np.ndarray) -> Any:
            finite.append(bool(np.isfinite(logits.max())))
            return step_against(self.distributions[step], logits) if step < len(self.ids) else None

        answer, steps = _run(worker, self.probe, read) if self.free else (Answer(), [])
        answer = replace(answer, finite=all(finite))
        if self.free and not steps:
            return answer
        if answer.ids != self.ids or len(steps) != len(self.ids):
            *earlier, last = self.probe.turns
            forced, steps = _run(
                worker, replace(self.probe, turns=[*earlier, replace(last, forced_ids=self.ids)]), read
            )
            if forced.raised:
                return replace(answer, raised=forced.raised)
            if forced.ids != self.ids or len(steps) != len(self.ids):  # its logits belong to another text
                return answer
        return replace(answer, kl_divergences=[s.kl_divergence for s in steps], top_ids=[s.top_id for s in steps])
