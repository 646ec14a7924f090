"""Gives traces: from disk when nothing they depend on has changed, else from a worker."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from enabler_utils.errors import Blocked
from enabler_utils.jobs.processes import redact
from enabler_utils.probes.probe import Probe
from enabler_utils.progress import announce
from enabler_utils.runners.connection import Connection, WorkerFailed
from enabler_utils.runners.runner import Runner
from enabler_utils.storage import Corrupt, digest, locked, read_sealed, write_sealed
from enabler_utils.traces.assembly import assemble_turn
from enabler_utils.traces.recorder import Event
from enabler_utils.traces.rows import rule_for
from enabler_utils.traces.trace import Failure, Trace, TurnTrace


@dataclass(frozen=True)
class Substitution:
    """Feed the reference's tensors at `keys`. `own` is the runner's earlier trace, which tells where they pass."""

    reference: Trace
    own: Trace
    keys: tuple[str, ...]

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for index, (theirs, ours) in enumerate(zip(self.reference.turns, self.own.turns, strict=False)):
            for key in set(self.keys) & set(theirs.tensors) & set(ours.origins):
                origin = ours.origins[key]
                if origin.fresh_rows and (rule := rule_for(origin.label)) and rule.reversible:
                    arrays[f"{index}/{origin.label}"] = theirs.tensors[key][-origin.fresh_rows :]
        return arrays


class Bench:
    """Keeps at most one worker alive, so that a run needs the memory of its largest runner and no more."""

    def __init__(self, folder: Path, timeout: float = 1800, progress: Callable[[str], None] = announce) -> None:
        self.folder, self.timeout, self._progress = folder, timeout, progress
        self._worker: tuple[str, Connection] | None = None
        self._load_failures: dict[str, Failure] = {}
        self._failed_here: set[str] = set()

    def trace(
        self,
        runner: Runner,
        probe: Probe,
        after: Trace | None = None,
        forced: bool = False,
        substitution: Substitution | None = None,
    ) -> Trace:
        """One pass over the probe. A chat continues from the answers of `after`; `forced` also follows its tokens."""
        finished = after.turns if after and not after.failure else []
        arguments = {
            **probe.content(),
            "answers": [turn.text for turn in finished] if probe.chat else [],
            "forced_ids": [turn.ids for turn in finished] if forced else [],
        }
        identity = runner.identity()
        replaced = substitution and (substitution.reference.checksum, substitution.own.checksum, substitution.keys)
        folder = self.folder / "traces" / f"{runner.name}-{digest([identity, arguments, replaced])}"
        with locked(folder):
            with contextlib.suppress(Corrupt):
                stored = Trace.load(folder)
                # Any failure but a refused image may have been bad luck, such as a lack of memory.
                if not stored.failure or stored.failure.kind == "refused" or folder.name in self._failed_here:
                    os.utime(folder)  # pruning goes by last use
                    stored.probe = probe.name
                    return stored
            purpose = "isolating" if substitution else "forced" if forced else "" if runner.taps else "untapped"
            self._progress(f"{runner.name}: {probe.name}" + (f" ({purpose})" if purpose else ""))
            trace = self._run(runner, digest(identity), probe, arguments, substitution)
            trace.info |= {"identity": identity, "purpose": purpose or "free"}
            if runner.identity() != identity:
                raise Blocked(f"The files of {runner.name} changed while it ran. Run again.")
            if trace.failure:
                self._failed_here.add(folder.name)
            return trace.save(folder)

    def ask(self, runner: Runner, operation: str, **arguments: Any) -> Any:
        """A worker's stored or fresh answer to `refusal`, `tokenize` or `geometry`. Raises `WorkerFailed`."""
        fingerprint = runner.fingerprint()
        path = self.folder / "traces" / f"{runner.name}-{operation}-{digest([fingerprint, arguments])}.json"
        with contextlib.suppress(Corrupt):
            return read_sealed(path)["result"]
        result = self._call(runner, fingerprint, operation, lambda _: arguments)
        write_sealed(path, {"result": result})
        return result

    def _call(self, runner: Runner, fingerprint: str, operation: str, prepare: Callable[[Path], dict[str, Any]]) -> Any:
        if not self._worker or self._worker[0] != fingerprint:
            self.close()
            self._worker = fingerprint, Connection(runner, self.folder)
        connection = self._worker[1]
        try:
            return connection.call(operation, prepare(connection.scratch), self.timeout)
        except BaseException:  # after an interrupt, too, its next reply would answer the wrong request
            self.close()
            raise

    def _run(
        self,
        runner: Runner,
        fingerprint: str,
        probe: Probe,
        arguments: dict[str, Any],
        substitution: Substitution | None,
    ) -> Trace:
        def prepare(scratch: Path) -> dict[str, Any]:
            arrays: dict[str, Any] = {picture.digest: picture.pixels() for picture in probe.pictures}
            arrays |= substitution.arrays() if substitution else {}
            np.savez(scratch / "in.npz", **arrays)
            return arguments

        if fingerprint in self._load_failures:
            return Trace(runner.name, probe.name, [], failure=self._load_failures[fingerprint])
        try:
            reply = self._call(runner, fingerprint, "trace", prepare)
        except WorkerFailed as error:
            if error.failure.kind == "load":
                self._load_failures[fingerprint] = error.failure
            return Trace(runner.name, probe.name, [], failure=error.failure)
        assert self._worker
        connection, failure = self._worker[1], reply["failure"]
        turns = _assemble(connection.scratch / "out.npz", reply["turns"], probe)
        if failure:
            failure = Failure(failure["kind"], redact(failure["message"]), connection.log_tail())
        return Trace(runner.name, probe.name, turns, reply["info"], failure)

    def close(self) -> None:
        """Stop the worker. The next request starts another."""
        if self._worker:
            connection, self._worker = self._worker[1], None
            connection.close()

    def forget_failures(self) -> None:
        """Try again what has failed. Until then a failure stands, so that one comparison does not wait for it twice."""
        self._load_failures.clear()
        self._failed_here.clear()

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _assemble(events_file: Path, accounts: Sequence[dict[str, Any]], probe: Probe) -> list[TurnTrace]:
    turns: list[TurnTrace] = []
    with np.load(events_file) as file:
        arrays = (file[f"arr_{index}"] for index in range(len(file.files)))
        for account, asked in zip(accounts, probe.turns, strict=False):
            events = [Event(label, step, next(arrays)) for label, step in account["events"]]
            turns.append(assemble_turn(events, account, turns[-1] if turns else None, probe.chat, bool(asked.pictures)))
    return turns
