"""What a worker is asked about one sample. It may be the user's own interpreter: NumPy only."""

import base64
import io
import sys
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from enabler_utils.quality.distributions import Distribution, distribution_of, step_against
from enabler_utils.runners.worker.logits_watch import LogitsWatch, Reader
from enabler_utils.runners.worker.requests import RunProbe, Task
from enabler_utils.runners.worker.worker import Worker

TIED = -1


@dataclass(frozen=True)
class Prompt:
    """What was embedded for a sample's first turn."""

    tokens: int = 0
    media_tokens: int = 0
    checksum: int = 0


@dataclass(frozen=True)
class Answer:
    """One runner's answer to one sample."""

    ids: list[int] = field(default_factory=list)
    text: str = ""
    seconds: list[float] = field(default_factory=list)  # from the request to each token
    raised: str | None = None
    backend: str = ""  # the one that really ran
    prompt: Prompt = Prompt()
    best_ids: list[int] = field(default_factory=list)  # by the logits of each step, running free; or TIED
    finite: bool = True  # running free
    load_seconds: float = 0
    peak_bytes: int | None = None  # of the worker so far
    distributions: str = ""  # a reference's, packed
    # The rest is a candidate's, at each step along the reference's tokens. Empty if its logits cannot be seen.
    kl_divergences: list[float] = field(default_factory=list)
    top_ids: list[int] = field(default_factory=list)


def packed(distributions: list[Distribution]) -> str:
    content = io.BytesIO()
    for array in (array for one in distributions for array in one):
        np.save(content, array)
    return base64.b64encode(content.getvalue()).decode()


def unpacked(answer: Answer) -> list[Distribution]:
    content = io.BytesIO(base64.b64decode(answer.distributions))
    return [Distribution(*(np.load(content) for _ in Distribution._fields)) for _ in answer.ids]


def _peak_bytes() -> int | None:
    """Not by `getrusage`, whose figure a child inherits from the process that started it."""
    if sys.platform != "linux":
        return None
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024


def _run(worker: Worker, task: RunProbe, media_ids: list[int], reader: Reader) -> tuple[Answer, list[Any]]:
    """Only the last turn is read. The earlier ones bring the pictures of a history."""
    watch, last, best = cast(LogitsWatch, worker.recorder), len(task.scripts) - 1, list[int]()
    finite = True

    def read(step: int, logits: np.ndarray) -> Any:
        nonlocal finite
        finite &= bool(np.isfinite(peak := logits.max()))
        best.append(int(places[0]) if len(places := np.flatnonzero(logits == peak)) == 1 else TIED)
        return reader(step, logits)

    watch.expect([*[None] * last, read])
    seen = task.on(worker)
    if seen.failure:
        return Answer(raised=seen.failure.message), []
    turn, watched, ids = seen.turns[last], watch.turns[last], np.array(watch.turns[0].prompt, np.int64)
    return Answer(
        turn.ids or [],
        turn.text or "",
        watched.seconds or [moment - watched.started for moment in worker.adapter.streamed_at],
        backend=seen.info.get("backend", ""),
        prompt=Prompt(len(ids), int(np.isin(ids, media_ids).sum()), zlib.crc32(ids.tobytes())),
        best_ids=best,
        finite=finite,
        load_seconds=seen.info["load_seconds"],
        peak_bytes=_peak_bytes(),
    ), watched.read


@dataclass(frozen=True)
class AnswerAsReference(Task[Answer]):
    probe: RunProbe
    media_ids: list[int]  # the placeholders

    def on(self, worker: Worker) -> Answer:
        answer, read = _run(worker, self.probe, self.media_ids, lambda step, logits: distribution_of(logits))
        if not answer.raised and (not read or len(read) != len(answer.ids)):
            return Answer(raised=f"it gave {len(answer.ids)} tokens, and logits were seen for {len(read)}")
        return replace(answer, distributions=packed(read))


@dataclass(frozen=True)
class AnswerAsCandidate(Task[Answer]):
    """Runs free first. If that gives the reference's tokens, it was the forced pass too."""

    probe: RunProbe
    media_ids: list[int]
    expected: Answer
    free: bool = True  # or else only forced

    def on(self, worker: Worker) -> Answer:
        ids, distributions = self.expected.ids, unpacked(self.expected)

        def read(step: int, logits: np.ndarray) -> Any:
            return step_against(distributions[step], logits) if step < len(ids) else None

        answer, steps = _run(worker, self.probe, self.media_ids, read) if self.free else (Answer(), [])
        if self.free and not steps:
            return answer
        if answer.ids != ids or len(steps) != len(ids):
            forcing = replace(self.probe.forcing(ids), renew=self.probe.renew and not self.free)
            forced, steps = _run(worker, forcing, self.media_ids, read)
            if forced.raised:
                return replace(answer, raised=forced.raised)
            if forced.ids != ids or len(steps) != len(ids):  # its logits belong to another text
                return answer
        return replace(answer, kl_divergences=[s.kl_divergence for s in steps], top_ids=[s.top_id for s in steps])
