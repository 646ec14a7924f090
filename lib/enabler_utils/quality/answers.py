"""Each runner's answers to the samples: from disk when nothing they depend on has changed, else from its worker."""

import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.progress import announce, track
from enabler_utils.core.storage import Corrupt, digest, files_digest, locked, write_atomically
from enabler_utils.errors import Blocked
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.distributions import Distribution
from enabler_utils.quality.requests import Answer, AnswerAsCandidate, AnswerAsReference
from enabler_utils.runners.bench import Bench, WorkerFailed, probe_task
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.failures import explain_lack, lack_in

_CODE = ("distributions.py", "requests.py")
_Given = tuple[Answer, list[Distribution]]


@dataclass(frozen=True)
class Expected:
    """A sample with the reference's answer. The distributions stay on disk, so that memory does not grow."""

    probe: Probe
    answer: Answer
    top_ids: list[int]
    path: Path

    def distributions(self) -> list[Distribution]:
        try:
            return _read(self.path)[1]
        except Corrupt as error:
            raise Blocked(f"{error}. It was changed during this run. Run again.") from error


class Answers:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def of_reference(self, runner: Runner, probes: Sequence[Probe], role: str = "as the reference") -> list[Expected]:
        def ask(index: int, call: Callable[..., _Given]) -> _Given:
            return call(AnswerAsReference(probe_task(probes[index], None, False)))

        found = self._all(runner, [probe.content() for probe in probes], ask, f"{runner.name} {role}")
        return [Expected(probe, *one) for probe, one in zip(probes, found, strict=True)]

    def of_candidate(self, runner: Runner, expected: Sequence[Expected], label: str, free: bool = True) -> list[Answer]:
        def ask(index: int, call: Callable[..., Answer]) -> _Given:
            one = expected[index]
            task = AnswerAsCandidate(probe_task(one.probe, None, False), one.answer.ids, one.distributions(), free)
            return call(task), []

        keys = [[one.path.parent.name, one.path.name, one.answer.ids, free] for one in expected]
        return [answer for answer, *_ in self._all(runner, keys, ask, label)]

    def _all(
        self, runner: Runner, keys: Sequence[object], ask: Callable[..., _Given], label: str
    ) -> list[tuple[Answer, list[int], Path]]:
        runner = replace(runner, logits_only=True)
        fingerprint, code = runner.fingerprint(), files_digest(Path(__file__).with_name(name) for name in _CODE)
        folder = self.bench.folder / "answers" / f"{runner.name}-{digest([fingerprint, code])}"
        found, fresh = [], list[Path]()
        with locked(folder):
            for index, key in enumerate(track(keys, label)):
                path = folder / f"{digest(key)}.npz"
                try:
                    answer, distributions = _read(path)
                except Corrupt:
                    if not fresh:
                        announce(f"Running {label}")
                    fresh.append(path)
                    answer, distributions = self._fresh(runner, fingerprint, ask, index)
                    if not answer.raised:  # which may have been bad luck
                        _write(path, answer, distributions)
                found.append((answer, [int(one.ids[0]) for one in distributions], path))
            if fresh and runner.fingerprint() != fingerprint:
                for path in fresh:
                    path.unlink(missing_ok=True)
                raise Blocked(f"The files of {runner.name} changed while it ran. Run again.")
        return found

    def _fresh(self, runner: Runner, fingerprint: str, ask: Callable[..., _Given], index: int) -> _Given:
        try:
            answer, distributions = ask(index, lambda task: self.bench.make(runner, task, fingerprint).value)
        except WorkerFailed as error:
            start = f"{runner.name} cannot load the model: " * (error.failure.kind == "load")
            raise Blocked(f"{start}{error}") from error
        if not answer.raised:
            return answer, distributions
        self.bench.close()  # a request that broke off may have left its tokens in a cache
        if what := lack_in(answer.raised):
            raise Blocked(explain_lack(runner.name, what, redact(answer.raised)))
        return replace(answer, raised=redact(answer.raised)), []


def _write(path: Path, answer: Answer, distributions: list[Distribution]) -> None:
    arrays = {f"{name}-{step}": part for step, one in enumerate(distributions) for name, part in one._asdict().items()}
    np.savez(content := io.BytesIO(), answer=np.array(json.dumps(asdict(answer))), **arrays)
    write_atomically(path, content.getvalue())


def _read(path: Path) -> _Given:
    """The archive's own checksums tell of damage."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):  # noqa: SIM117
        with path.open("rb") as file, np.load(file) as stored:
            steps = range(len(stored) // len(Distribution._fields))
            distributions = [Distribution(*(stored[f"{name}-{n}"] for name in Distribution._fields)) for n in steps]
            return Answer(**json.loads(str(stored["answer"]))), distributions
    raise Corrupt(f"{path} cannot be read")
