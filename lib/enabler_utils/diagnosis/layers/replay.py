"""Makes a sub-model's recorded calls again, with a tap at each cut. Runs in a child."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino._offline_transformations import paged_attention_transformation

from enabler_utils.core.ir.modules import is_within
from enabler_utils.diagnosis.layers.feeding import Run, Visit, as_stored, capture
from enabler_utils.diagnosis.layers.flow import Flow
from enabler_utils.diagnosis.layers.messages import Cut, Subject, Suspect, Tensor
from enabler_utils.diagnosis.layers.search import Level, Search
from enabler_utils.prototype.blocks import BlockPool, BlockTables
from enabler_utils.prototype.logits_graph import narrow_logits
from enabler_utils.prototype.submodel import SubModel
from enabler_utils.runners.traces.streams import OUTPUT, Point, Streams
from enabler_utils.runners.worker.tap import Tap

_PAGED_ATTENTION, _WINDOW_PORT = "PagedAttentionExtension", 10


class Replay:
    def __init__(self, subject: Subject) -> None:
        self.subject, self._core = subject, ov.Core()
        self._model = self._core.read_model(subject.path)
        self._is_language = bool(self._model.get_sinks())
        self._paged = subject.paged and self._is_language
        if self._paged:
            paged_attention_transformation(self._model)
        self.flow = Flow(self._model, subject.paths, subject.root)

    def plan(self, outer: Suspect | None) -> list[Cut]:
        flow, known = self.flow, self.subject.results
        if outer is None:
            results = [cut for cut in flow.results() if known is None or cut.point.module in known]
            return flow.cuts(flow.layers(), results)
        assert outer.inside is not None
        inner = flow.cuts(flow.children(outer.inside), outer.before)
        # A child that ends where its parent does is held against its own output: the parent may have been cut short.
        if not any(cut.tensor == outer.cut.tensor and cut.point.side == OUTPUT for cut in inner):
            inner = [*(cut for cut in inner if cut.tensor != outer.cut.tensor), outer.cut]
        needed = flow.upstream(outer.cut.tensor)[0]
        return [cut for cut in inner if cut.tensor[0] in needed]

    def search(self, cuts: list[Cut], streams: Streams, outer: Suspect | None) -> Level | None:
        """None if no cut holds a tensor of the reference."""
        known = [cut for cut in cuts if streams.at(cut.point)]
        run = self.compile(cut.tensor for cut in known) if known else None
        while run and known:
            attempt = Search(self.flow, self.subject, run, known, streams, outer)
            if not (unfit := attempt.unfit()):
                return attempt.level()
            known = [cut for cut in known if cut not in unfit]  # what was fed there has spoilt the cuts after it
        return None

    def list_layers(self) -> tuple[list[str], set[str]]:
        """The layers of the part, and all its modules."""
        return self.flow.layers(), {*self.flow.modules, *self.flow.layers()}

    def plan_module(self, module: str) -> list[Cut]:
        return self.flow.cuts([module], [])

    def capture(self, cuts: list[Cut], streams: Streams) -> tuple[np.ndarray, np.ndarray] | None:
        return capture(self.compile(cut.tensor for cut in cuts), cuts, streams)

    def paged_window(self, module: str) -> tuple[str, int] | None:
        """The attention inside the module, and how many tokens it looks back: 0 for all."""
        for index, operation in self.flow.operations.items():
            if operation.kind == _PAGED_ATTENTION and is_within(owner := self.flow.owners[index] or "", module):
                window = ov.Model([ops.result(self.flow.nodes[index].input_value(_WINDOW_PORT))], [])
                return owner, self._core.compile_model(window, "CPU")()[0].item()
        return None

    def record(self, points: Iterable[Point], streams: Streams) -> None:
        places = [(point, *place) for point in points for place in enumerate(self.flow.tensors_at(point))]

        def keep(tensor: Tensor, values: np.ndarray) -> np.ndarray:
            for point, index, _ in (place for place in places if place[2] == tensor):
                streams.append(point, index, as_stored(point, values))
            return values

        if places:
            self.compile({tensor for _, _, tensor in places})(keep)

    def compile(self, tensors: Iterable[Tensor]) -> Run:
        """Call this once. What it returns makes all the calls, from an empty cache."""
        taps, labels = [], {}
        if self._is_language:
            axis = np.int64(0 if self._paged else 1)
            narrow_logits(self._model, lambda hidden: ops.gather(hidden, np.array([-1]), axis), expose_hidden=False)
        for tensor in tensors:
            output, labels[str(tensor)] = self.flow.nodes[tensor[0]].output(tensor[1]), tensor
            readers = output.get_target_inputs()
            taps.append(tap := Tap([output], str(tensor)))
            for reader in readers:
                reader.replace_source_output(tap.output(0))
        model = self._model
        if not self._is_language:  # nothing is computed past the last tap
            model = ov.Model([ops.result(tap.output(0)) for tap in taps], self._model.get_parameters())
        compiled = self._core.compile_model(model, self.subject.device, self.subject.properties)
        return partial(self._run, compiled, labels, taps)

    def _run(self, compiled: ov.CompiledModel, labels: dict[str, Tensor], _alive: list[Tap], visit: Visit) -> None:
        Tap.recorder = cast(Any, SimpleNamespace(see=lambda label, values: visit(labels[label], values)))
        part = SubModel("replay", compiled, None)
        for inputs in self._paged_inputs(part) if self._paged else self._recorded_inputs(part):
            # transformers and optimum-intel name the one input of a part in their own ways.
            named = dict(zip(part.inputs, inputs.values(), strict=True)) if len(part.inputs) == 1 else inputs
            part.request.infer({name: _typed(part, name, value) for name, value in named.items()}, share_outputs=True)

    def _recorded_inputs(self, part: SubModel) -> Iterator[dict[str, np.ndarray]]:
        """Where GenAI fell back from paged attention, `beam_idx` had no tap. Only one beam is ever replayed."""
        untapped = {"beam_idx": np.zeros(1, np.int32)} if "beam_idx" in part.inputs else {}
        return (untapped | call.inputs for call in self.subject.calls)

    def _paged_inputs(self, part: SubModel) -> Iterator[dict[str, np.ndarray]]:
        """The recorded inputs lie behind the axis that the transformation adds, and the block tables are ours."""
        tables = BlockTables(BlockPool(part))
        for call in self.subject.calls:
            inputs = {name: value for name, value in call.inputs.items() if name in part.inputs}
            tokens = inputs["inputs_embeds"].shape[0]
            for name, value in inputs.items():
                if value.ndim == len(part.inputs[name].get_partial_shape()) + 1:
                    inputs[name] = value.squeeze(value.shape.index(tokens) + 1)
            yield inputs | tables.extend(np.zeros(1, int), tokens)


def _typed(part: SubModel, name: str, value: np.ndarray) -> np.ndarray:
    return np.asarray(value, part.inputs[name].get_element_type().to_dtype()) if name in part.inputs else value
