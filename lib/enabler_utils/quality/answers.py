"""Each runner's answers to the samples: from the store while they are current, else from its worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import TypeVar

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.progress import announce, track
from enabler_utils.core.storage import digest, locked
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import ANSWERS, place_of, remembered
from enabler_utils.errors import Blocked
from enabler_utils.models.video import video_token_id
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.requests import Answer, AnswerAsCandidate, AnswerAsReference, unpacked
from enabler_utils.runners.bench import Bench, WorkerFailed, probe_task
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.failures import explain_lack, lack_in
from enabler_utils.runners.worker.requests import RunProbe, Task

T = TypeVar("T")
_ON_ONE_PIPELINE = 32  # samples, where a new pipeline means loading the model again


@dataclass(frozen=True)
class Expected:
    """A sample with the reference's answer. The distributions stay on disk, so that memory does not grow."""

    probe: Probe
    answer: Answer
    top_ids: list[int]
    key: str  # changes whenever the distributions do
    whole: Callable[[], Answer] = field(repr=False)


@dataclass(frozen=True)
class _Job:
    probe: Probe
    key: object  # what the answer depends on, besides the runner, the probe and the jobs before it
    prepare: Callable[[], Callable[[RunProbe], Task[Answer]]]  # which may need another runner's worker


def in_running_order(probe: Probe) -> tuple[list[str], str]:
    """By content, so that the order of a file changes nothing. Questions on one video become neighbours."""
    return [medium.digest for medium in probe.media], digest(probe.content())


class Answers:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def of_reference(self, runner: Runner, probes: Sequence[Probe], role: str = "as the reference") -> list[Expected]:
        task = partial(AnswerAsReference, media_ids=_media_ids(runner))
        jobs = [_Job(probe, None, lambda: task) for probe in probes]

        def kept(job: _Job, answer: Answer, again: Callable[[], Answer]) -> Expected:
            top_ids = [int(one.ids[0]) for one in unpacked(answer)]
            key = digest([answer.ids, answer.distributions])
            return Expected(job.probe, replace(answer, distributions=""), top_ids, key, again)

        return self._all(runner, jobs, f"{runner.name} {role}", kept)

    def of_candidate(self, runner: Runner, expected: Sequence[Expected], label: str, free: bool = True) -> list[Answer]:
        def task(one: Expected) -> Callable[[RunProbe], Task[Answer]]:
            return partial(AnswerAsCandidate, media_ids=media_ids, expected=one.whole(), free=free)

        media_ids = _media_ids(runner)
        jobs = [_Job(one.probe, [one.key, free], partial(task, one)) for one in expected]
        return self._all(runner, jobs, label, lambda job, answer, again: answer)

    def _all(
        self, runner: Runner, jobs: Sequence[_Job], label: str, kept: Callable[[_Job, Answer, Callable[[], Answer]], T]
    ) -> list[T]:
        """The samples that run on one pipeline are stored as one entry, since each may depend on those before it."""
        runner = replace(runner, logits_only=True)
        fingerprint, size = runner.fingerprint(), _ON_ONE_PIPELINE if runner.kind.port else 1
        order = sorted(range(len(jobs)), key=lambda index: in_running_order(jobs[index].probe))
        found: dict[int, T] = {}
        announcing = cache(partial(announce, f"Running {label}"))

        @lru_cache(maxsize=1)
        def answers(start: int) -> list[Answer]:
            batch = [jobs[index] for index in order[start : start + size]]
            key = [fingerprint, [[job.probe.content(), job.key] for job in batch]]

            def run() -> Made[list[Answer]]:
                announcing()
                return self._run(runner, fingerprint, batch)

            place = place_of(self.bench.folder, ANSWERS, runner.name, key)
            # An exception may have been bad luck.
            return remembered(place, list[Answer], run, lasts=lambda given: not any(one.raised for one in given))

        def answer_at(place: int) -> Answer:
            return answers(place - place % size)[place % size]

        with locked(self.bench.folder / ANSWERS / fingerprint):
            for place, index in enumerate(track(order, label)):
                found[index] = kept(jobs[index], answer_at(place), partial(answer_at, place))
        return [found[index] for index in range(len(jobs))]

    def _run(self, runner: Runner, fingerprint: str, batch: list[_Job]) -> Made[list[Answer]]:
        given: list[Answer] = []
        for job, task_for in [(job, job.prepare()) for job in batch]:
            task = task_for(replace(probe_task(job.probe), renew=not given or bool(given[-1].raised)))
            try:
                answer, code = self.bench.make(runner, task, fingerprint)
            except WorkerFailed as error:
                start = f"{runner.name} cannot load the model: " * (error.failure.kind == "load")
                raise Blocked(f"{start}{error}") from error
            if answer.raised:
                self.bench.close()  # a request that broke off may have left its tokens in a cache
                if what := lack_in(answer.raised):
                    raise Blocked(explain_lack(runner.name, what, redact(answer.raised)))
            given.append(replace(answer, raised=answer.raised and redact(answer.raised)))
        if runner.fingerprint() != fingerprint:
            raise Blocked(f"The files of {runner.name} changed while it ran. Run again.")
        return Made(given, code)


def _media_ids(runner: Runner) -> list[int]:
    return [token for token in (runner.files.image_token_id, video_token_id(runner.files)) if token is not None]
