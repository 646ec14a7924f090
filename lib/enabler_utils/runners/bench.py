"""Gives traces: from disk when nothing they depend on has changed, else from a worker."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.jobs.processes import heartbeat, log_tail, redact
from enabler_utils.core.jobs.protocol import Reply
from enabler_utils.core.progress import announce
from enabler_utils.core.storage import Corrupt, digest, locked, log_file
from enabler_utils.core.store.code import Made, Witnessed, is_unchanged
from enabler_utils.core.store.listing import keep_foreign_files
from enabler_utils.core.store.values import FACTS, TRACES, place_of, remembered, touch
from enabler_utils.errors import Blocked
from enabler_utils.models.video import placeholder_ids
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.calls import jittered
from enabler_utils.runners.traces.rows import Substitute, is_reversible, rule_for
from enabler_utils.runners.traces.stored import Recording
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.video_order import passed_rows
from enabler_utils.runners.worker.failures import LENGTH, RAISED_BY, UNSUPPORTED, explain_lack, lack_in
from enabler_utils.runners.worker.messages import Failure, Setup
from enabler_utils.runners.worker.requests import OnWorker, RunProbe, Task
from enabler_utils.runners.worker.worker import Script

_FAILED_INFERENCE = "infer_request.cpp"
_PURPOSES = {
    "forced": "following the reference's answer",
    "isolating": "with the reference's tensors",
    "noise": "measuring float noise",
    "float64": "in float64",
    "untapped": "again, without taps",
}
_LOG_LINES = 30


class WorkerFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class _Worker:
    fingerprint: str
    setup: Setup
    connection: Connection
    resources: contextlib.ExitStack
    code: dict[str, str] = field(default_factory=dict)  # that it has run so far


@dataclass(frozen=True)
class Substitution:
    """Feed the reference's tensors at `keys`. `own` is the runner's earlier trace, which tells where they pass."""

    reference: Trace
    own: Trace
    keys: tuple[str, ...]
    jitter: int = 0  # if set, the seed by which each value moves up or down in its last bit

    def rows(self, turn: int) -> dict[str, Substitute]:
        """By the label at which they are fed."""
        if turn >= min(len(self.reference.turns), len(self.own.turns)):
            return {}
        theirs, origins = self.reference.turns[turn].tensors, self.own.turns[turn].origins
        return {
            origin.label: Substitute(rule, self._jittered(passed_rows(origin, theirs[key])))
            for key, origin in origins.items()
            if key in self.keys and key in theirs and origin.fresh_rows
            if (rule := rule_for(origin.label, self.own.turns[turn].rules)) and is_reversible(rule)
        }

    def _jittered(self, rows: np.ndarray) -> np.ndarray:
        return jittered(rows, self.jitter) if self.jitter else rows

    @property
    def key(self) -> list[object]:
        """The rows themselves. The code that picks them runs here, so a trace does not record it."""
        return [
            [turn, vars(rule), rows.shape, hashlib.sha256(rows.tobytes()).hexdigest()]
            for turn in range(len(self.own.turns))
            for rule, rows in self.rows(turn).values()
        ]


class Bench:
    """Keeps at most one model loaded, so that a run needs the memory of its largest runner and no more."""

    def __init__(self, folder: Path, timeout: float = 1800, progress: Callable[[str], None] = announce) -> None:
        self.folder, self.timeout, self._progress = folder, timeout, progress
        self._workers: dict[bool, _Worker] = {}  # by whether it is the client of a server, which holds no model
        self._load_failures: dict[str, Failure] = {}
        self._made_here: set[str] = set()

    def trace(
        self,
        runner: Runner,
        probe: Probe,
        after: Trace | None = None,
        forced: bool = False,
        substitution: Substitution | None = None,
        without: tuple[str, ...] = (),
    ) -> Trace:
        """One pass over the probe. A chat continues from the answers of `after`; `forced` also follows its tokens.

        `without` names fields of generation_config.json that are to have no effect.
        Each pass has a new pipeline, so that what runs is what is stored, and nothing earlier has a part in it.
        """
        if after and is_too_long(after):  # a runner that does not count would try to allocate for it
            return Trace(runner.name, probe.name, [], {RAISED_BY: LENGTH}, after.failure)
        identity = runner.identity()
        altered = [substitution and substitution.key, _placeholders(runner, probe), *without]
        key = digest([identity, probe.content(), *_followed(probe, after, forced), *altered])
        purpose = _purpose(runner, forced, substitution)
        folder = self.folder / TRACES / f"{runner.name}-{purpose}-{key}"
        with locked(folder):
            with contextlib.suppress(Corrupt):
                stored = Trace.load(folder)
                if is_unchanged(stored.info.get("code")) and self._stands(runner, stored.failure, folder):
                    touch(folder)
                    return replace(stored, probe=probe.name)
            shown = f"without {', '.join(without)}" if without else _PURPOSES.get(purpose)
            phase = f"{runner.name}: {probe.name}" + f" ({shown})" * bool(shown)
            self._progress(phase)
            task = probe_task(probe, after, forced, substitution, without)
            turns, info, failure = self._run(runner, digest(identity), probe, task, phase)
            if runner.identity() != identity:
                raise Blocked(f"The files of {runner.name} changed while it ran. Run again.")
            self._made_here.add(folder.name)
            info = {"code": {}, **info, "identity": identity, "purpose": purpose}
            keep_foreign_files(folder)
            return Trace.store(folder, runner.name, probe.name, turns, info, failure)

    def _stands(self, runner: Runner, failure: Failure | None, folder: Path) -> bool:
        """A failure may have been bad luck, such as a lack of memory, and a server may have changed."""
        lasts = not runner.kind.remote and (not failure or failure.kind == "refused")
        return lasts or folder.name in self._made_here

    def ask(self, runner: Runner, task: Task[Reply]) -> Reply:
        """A worker's stored or fresh reply to a task that holds no arrays. Raises `WorkerFailed`."""
        fingerprint, name = runner.fingerprint(), f"{runner.name}-{type(task).__name__.lower()}"
        place = place_of(self.folder, FACTS, name, [fingerprint, vars(task)])
        return remembered(place, type(task).on.__annotations__["return"], lambda: self.make(runner, task, fingerprint))

    def call(self, runner: Runner, task: Task[Reply]) -> Reply:
        """A worker's fresh reply. Raises `WorkerFailed`."""
        return self.make(runner, task).value

    def make(self, runner: Runner, task: Task[Reply], fingerprint: str | None = None, phase: str = "") -> Made[Reply]:
        worker = self._worker_for(runner, fingerprint or runner.fingerprint())
        log, phase = worker.connection.log, phase or runner.name
        try:
            made = worker.connection.call(Witnessed(OnWorker(worker.setup, task)), heartbeat(log, phase), self.timeout)
            worker.code.update(made.code)
            return made
        except NoReply as error:
            self.close()
            advice = " If it is only slow, raise probe_timeout." if error.kind == "hang" else ""
            message = str(error) if error.kind == "raised" else f"{runner.name} {error}.{advice}"
            kind: Literal["load", "crash", "hang"] = "load" if error.kind == "raised" else error.kind
            failure = Failure(kind, message, log_tail(log, _LOG_LINES))
            raise WorkerFailed(_as_lack(runner, failure) or failure) from error
        except BaseException:  # after an interrupt, its next reply would answer the wrong request
            self.close()
            raise

    def _worker_for(self, runner: Runner, fingerprint: str) -> _Worker:
        kind = runner.kind
        worker = self._workers.get(kind.remote)
        if worker and worker.fingerprint == fingerprint and is_unchanged(worker.code):
            return worker
        self._stop(kind.remote)
        log = log_file(self.folder, f"{runner.name}{'' if runner.taps else '-untapped'}")
        preloads = WITH_OPTIMUM if kind.uses_optimum else WITH_TRANSFORMERS if kind.uses_transformers else ()
        with contextlib.ExitStack() as resources:
            scratch = resources.enter_context(scratch_folder(self.folder / ".scratch"))
            connection = resources.enter_context(Connection(log, runner.environment(), runner.python, preloads))
            self._workers[kind.remote] = _Worker(fingerprint, runner.setup(scratch), connection, resources.pop_all())
        return self._workers[kind.remote]

    def _run(
        self, runner: Runner, fingerprint: str, probe: Probe, task: RunProbe, phase: str
    ) -> tuple[list[Recording], dict[str, Any], Failure | None]:
        pipeline = digest([fingerprint, dict(probe.pipeline)])
        if pipeline in self._load_failures:
            return [], {}, self._load_failures[pipeline]
        try:
            (reports, raised, info), code = self.make(runner, task, fingerprint, phase)
        except WorkerFailed as error:
            if error.failure.kind == "load":
                self._load_failures[pipeline] = error.failure
            return [], {}, error.failure
        info["code"] = code
        placeholders = _placeholders(runner, probe)
        turns = [
            Recording(*report, probe.chat, bool(asked.media), placeholders, list(map(vars, runner.tensor_rules)))
            for report, asked in zip(reports, probe.turns, strict=False)
        ]
        if raised is None:
            return turns, info, None
        log = log_tail(self._worker_for(runner, fingerprint).connection.log, _LOG_LINES)
        failure = Failure(raised.kind, redact(raised.message), log)
        if not runner.kind.remote and (lack := _as_lack(runner, failure)):
            self.close()  # which frees what it holds
            return [], {}, lack
        if _FAILED_INFERENCE in failure.message:
            self.close()  # the compiled model keeps half-updated shapes, and would fail sound inputs too
        return turns, info, failure

    def close(self) -> None:
        """Stop the workers. The next request starts another."""
        for remote in list(self._workers):
            self._stop(remote)

    def _stop(self, remote: bool) -> None:
        if worker := self._workers.pop(remote, None):
            worker.resources.close()

    def forget_failures(self) -> None:
        """Try again what has failed, and ask servers anew. Until then, one comparison waits for neither twice."""
        self._load_failures.clear()
        self._made_here.clear()
        self._stop(remote=True)

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def is_too_long(trace: Trace) -> bool:
    return trace.info.get(RAISED_BY) == LENGTH


def is_unsupported(trace: Trace) -> bool:
    return trace.info.get(RAISED_BY) == UNSUPPORTED


def _as_lack(runner: Runner, failure: Failure) -> Failure | None:
    """A lack of memory, disk or a device is no answer of the implementation's, any more than a crash is."""
    last_words = failure.log.splitlines()[::-1] if failure.kind == "crash" else []  # native code aborts with them
    for message in (failure.message, *last_words):
        if what := lack_in(message):
            return Failure("crash", explain_lack(runner.name, what, message), failure.log)
    return None


def _placeholders(runner: Runner, probe: Probe) -> Sequence[int] | None:
    return placeholder_ids(runner.files) if probe.videos else None


def _purpose(runner: Runner, forced: bool, substitution: Substitution | None) -> str:
    if substitution and not runner.float64:
        return "noise" if substitution.jitter else "isolating"
    return "float64" if runner.float64 else "forced" if forced else "free" if runner.taps else "untapped"


def _followed(probe: Probe, after: Trace | None, forced: bool) -> tuple[list[str | None], list[list[int]]]:
    """The answers that a chat goes on from, and the ids to force."""
    finished = after.turns if after and not after.failure else []
    return [turn.text for turn in finished if probe.chat], [turn.ids or [] for turn in finished if forced]


def probe_task(
    probe: Probe,
    after: Trace | None = None,
    forced: bool = False,
    substitution: Substitution | None = None,
    without: tuple[str, ...] = (),
) -> RunProbe:
    answers, forced_ids = _followed(probe, after, forced)
    scripts = [
        Script(
            answers[index] if answers else None,
            forced_ids[index] if forced_ids else (),
            substitution.rows(index) if substitution else {},
        )
        for index in range(len(probe.turns))
    ]
    return RunProbe(probe.loaded(), scripts, without)
