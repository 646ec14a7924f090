"""The two sides of a diverged turn, as the search needs them: calls to replay, and a reference to record."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from enabler_utils.core.ir.graph import Graph
from enabler_utils.core.ir.modules import lineage
from enabler_utils.core.ir.parts import LOGITS, Role, role_of
from enabler_utils.core.jobs.connection import Connection
from enabler_utils.core.jobs.processes import heartbeat
from enabler_utils.core.storage import log_file
from enabler_utils.diagnosis.layers.messages import OnReplay, Subject, with_inputs
from enabler_utils.runners.bench import Bench, Substitution, probe_task
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.calls import Call
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.streams import RESULT, Point, Streams
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.requests import ListModules, WatchModules
from enabler_utils.verdict.pair import TurnPair

_SMALL_CHECKPOINT_BYTES = 2 << 30  # PyTorch may keep such a model loaded beside the IR


class CannotReplay(Exception):
    """Its message goes on from "No layer was searched, because"."""


def module_paths(bench: Bench, runner: Runner, part: str) -> list[str]:
    if not runner.kind.runs_ir:
        paths = bench.ask(runner, ListModules())
        return paths.vision if role_of(part) is Role.VISION else paths.language
    operations = Graph(runner.files.ir_parts[part]).operations if part in runner.files.ir_parts else ()
    return list(dict.fromkeys(path for node in operations for path in lineage(node.module or "")))


@dataclass(frozen=True)
class Side:
    runner: Runner
    trace: Trace


@dataclass(frozen=True)
class Sides:
    """`source` gives the tensors that are fed, and `searched` is an IR that gets them."""

    bench: Bench
    child: Connection
    scratch: Path
    pair: TurnPair
    source: Side
    searched: Side

    def ask(self, subject: Subject, method: str, *arguments: object) -> Any:
        """What that method of the subject's `Replay` gives."""
        waiting = heartbeat(self.child.log, "the search for the layer")
        return self.child.call(OnReplay(subject, method, arguments), waiting, self.bench.timeout)

    def streams(self, name: str) -> Streams:
        (self.scratch / name).mkdir(exist_ok=True)
        return Streams(self.scratch / name)

    @cached_property
    def steps(self) -> int:
        """For how long both sides were fed the same tokens. Beams cannot be lined up after the prompt."""
        return 1 if self.pair.probe.has_beams else 1 + len(self.pair.decode_rows[0])

    def parts(self, roles: Sequence[Role]) -> list[str]:
        """In the order in which they ran."""
        called = dict.fromkeys(call.part for call in self.searched.trace.turns[self.pair.index].calls)
        return [part for part in called if role_of(part) in roles and part in self.searched.runner.files.ir_parts]

    def _calls(self, side: Side, part: str) -> list[Call]:
        calls = side.trace.turns[self.pair.index].calls
        return [call for call in calls if call.part == part and call.step < self.steps]

    def subject(self, side: Side, part: str) -> Subject:
        """With the source's own values as inputs, so that no error is inherited, however small."""
        turn, runner, is_torch = self.pair.index, side.runner, not self.source.runner.kind.runs_ir
        keys = tuple(key for key, origin in side.trace.turns[turn].origins.items() if ".in." in origin.label)
        rows = Substitution(self.source.trace, side.trace, keys).rows(turn)
        feeder = Recorder()
        feeder.begin_turn(substitutes=rows)
        calls = [with_inputs(call, lambda n, a: feeder.see(f"{part}.in.{n}", a)) for call in self._calls(side, part)]
        paged, paths = side.trace.info.get("backend") == "paged", module_paths(self.bench, self.source.runner, part)
        subject = Subject(runner.files.ir_parts[part], runner.device, dict(runner.properties), paged, calls, paths)
        if is_torch:
            labels = {"logits", *(name for call in self._calls(side, part)[:1] for name in call.outputs)}
            subject = replace(subject, results=frozenset(name for name in labels if self._traced_output(part, name)))
        if is_torch and role_of(part) is Role.VISION:  # elsewhere, a stage has compared every input
            names = {name.removeprefix("in.") for call in calls for name in call.tensors}
            return replace(subject, unchecked_inputs=frozenset(n for n in names if f"{part}.in.{n}" not in rows))
        if part != "text_embeddings":
            return subject
        # A model may embed another id in place of a placeholder, whose row is then overwritten.
        ids = np.concatenate([array.ravel() for call in calls for array in call.inputs.values()])
        return replace(subject, root=self._embedding(), skipped_rows=ids == self.pair.files.image_token_id)

    def _embedding(self) -> str:
        """The table's own graph names no module. transformers has one name for it beside `layers.N.self_attn`."""
        if not (runner := self.source.runner).kind.runs_ir:
            return self.bench.ask(runner, ListModules()).embedding
        paths = module_paths(self.bench, runner, "language")
        attentions = (re.fullmatch(r"(.+)\.layers\.\d+\.self_attn", path) for path in paths)
        return next((f"{found[1]}.embed_tokens" for found in attentions if found), "")

    def record(self, side: Side, part: str, points: Sequence[Point], streams: Streams) -> None:
        """What is not on disk yet."""
        points = [point for point in dict.fromkeys(points) if not streams.at(point)]
        if side.runner.kind.runs_ir:
            self.ask(self.subject(side, part), "record", points, streams)
            return
        for point in (point for point in points if point.side == RESULT):
            for values in self._traced_output(part, point.module):
                streams.append(point, 0, values)
        task = probe_task(self.pair.probe, side.trace, forced=not self.pair.probe.has_beams)
        task = replace(task, scripts=task.scripts[: self.pair.index + 1])
        modules = [point for point in points if point.side != RESULT]
        self.bench.call(side.runner, WatchModules(task, modules, streams, self.steps, role_of(part) is Role.VISION))
        if sum(path.stat().st_size for path in side.runner.folder.glob("*.safetensors")) > _SMALL_CHECKPOINT_BYTES:
            self.bench.close()

    def _traced_output(self, part: str, name: str) -> list[np.ndarray]:
        """PyTorch has no sub-models, but its trace has those of their outputs that a stage compares."""
        label = f"{LOGITS}.values" if (part, name) == ("language", "logits") else f"{part}.out.{name}"
        theirs, ours = (side.trace.turns[self.pair.index] for side in (self.source, self.searched))
        keys = [key for key, origin in ours.origins.items() if origin.label == label and key in theirs.tensors]
        return [theirs.tensors[key][: self.steps if key.startswith(Stage.LOGITS) else None] for key in keys[:1]]


@contextmanager
def open_sides(bench: Bench, reference: Runner, candidate: Runner, pair: TurnPair) -> Iterator[Sides]:
    """Raises `CannotReplay`. A checkpoint can only be the source, on whichever side it stands."""
    source, searched = Side(reference, pair.reference_trace), Side(candidate, pair.candidate_trace)
    if not candidate.kind.runs_ir:
        source, searched = searched, source
    if not searched.runner.kind.runs_ir:
        raise CannotReplay("neither side runs an IR")
    if not (pair.reference.calls and pair.candidate.calls):
        raise CannotReplay("the calls of the sub-models were not recorded")
    if pair.first_position:
        raise CannotReplay("one side took the start of this turn from its cache")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(bench.folder / ".scratch"))
        child = stack.enter_context(Connection(log_file(bench.folder, "layers")))
        yield Sides(bench, child, scratch, pair, source, searched)
