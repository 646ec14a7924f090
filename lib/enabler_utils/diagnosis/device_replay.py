"""Makes a sub-model's recorded calls on a device, and on the CPU under strict settings. Runs in a child.

A tap cannot run on other devices. So a layer's output leaves the graph as a result, and the CPU's enters as an input.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from enabler_utils.core.ir.modules import is_numbered
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.diagnosis.layers.messages import Subject, Tensor
from enabler_utils.runners.runner import STRICT
from enabler_utils.runners.traces.calls import Call, Packed, jittered
from enabler_utils.runners.traces.streams import MASK, OUTPUT
from enabler_utils.verdict.measures import row_errors

if TYPE_CHECKING:
    from enabler_utils.diagnosis.layers.flow import Flow

Values = dict[Any, list[np.ndarray]]  # of each output or cut, in each call


def _rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])


def _on_cpu(subject: Subject) -> Subject:
    return replace(subject, device="CPU", properties=dict(STRICT))


def _flow(subject: Subject) -> "Flow":
    import openvino as ov

    from enabler_utils.diagnosis.layers.flow import Flow

    return Flow(ov.Core().read_model(subject.path), subject.paths, subject.root)


def _run(subject: Subject, cuts: Sequence[Tensor] = (), fed: Values | None = None) -> Values:
    """The values at the cuts, or without cuts the float outputs. With `fed`, no cut's own value goes on."""
    import openvino as ov

    from enabler_utils.prototype.logits_graph import narrow_logits
    from enabler_utils.prototype.submodel import port_name

    ops, model = ov.opset13, ov.Core().read_model(subject.path)
    nodes, inputs = model.get_ordered_ops(), {port_name(port): port for port in model.inputs}
    if model.get_sinks():
        narrow_logits(model, lambda hidden: ops.gather(hidden, np.array([-1]), np.int64(1)), expose_hidden=not cuts)
    floats = [(port_name(port), at) for at, port in enumerate(model.outputs) if port.get_element_type() == ov.Type.f32]
    read: dict[Any, int] = {} if cuts else dict(floats)
    for cut in cuts:
        source = nodes[cut[0]].output(cut[1])
        if fed:
            entrance = ops.parameter(source.get_partial_shape(), ov.Type.f32)
            for reader in source.get_target_inputs():
                reader.replace_source_output(entrance.output(0))
            model.add_parameters([entrance])
        read[cut] = len(model.outputs)
        model.add_results([ops.result(source)])
    request = ov.Core().compile_model(model, subject.device, subject.properties).create_infer_request()
    found: Values = {key: [] for key in read}
    for number, call in enumerate(subject.calls):
        given = call.inputs  # optimum-intel names the one input of a part in its own way
        named = dict(zip(inputs, given.values(), strict=True)) if len(inputs) == 1 else given
        values = [np.asarray(named[name], port.get_element_type().to_dtype()) for name, port in inputs.items()]
        request.infer([*values, *(fed[cut][number] for cut in cuts if fed)], share_outputs=True)
        for key, at in read.items():
            found[key].append(request.get_output_tensor(at).data.copy())
    return found


@dataclass(frozen=True)
class Drift:
    """One output of a sub-model, row by row."""

    errors: np.ndarray  # on the device; infinite for Inf and NaN
    noise: np.ndarray  # on the CPU, when the inputs move in their last bit
    cosine: float


@dataclass(frozen=True)
class MeasureDrift(Request[list[dict[str, Drift]]]):
    """For each set of properties, on the subject's device."""

    subject: Subject
    trials: Sequence[Mapping[str, Any]]

    def perform(self) -> list[dict[str, Drift]]:
        from enabler_utils.verdict.measures import cosine

        def moved(call: Call) -> Call:
            arrays = {
                name: jittered(a, 1) if a.dtype.kind == "f" and "mask" not in name else a
                for name, a in call.inputs.items()
            }
            return Call(call.part, call.step, {f"in.{name}": Packed.of(a) for name, a in arrays.items()})

        home = _on_cpu(self.subject)
        wanted = {name: _rows(arrays) for name, arrays in _run(home).items()}
        again = _run(replace(home, calls=list(map(moved, home.calls))))
        noise = {name: row_errors(rows, _rows(again[name])) for name, rows in wanted.items()}

        def drifts(properties: Mapping[str, Any]) -> dict[str, Drift]:
            found = {
                name: _rows(arrays) for name, arrays in _run(replace(self.subject, properties=dict(properties))).items()
            }
            with np.errstate(all="ignore"):
                return {n: Drift(row_errors(a, found[n]), noise[n], cosine(a, found[n])) for n, a in wanted.items()}

        return list(map(drifts, self.trials))


@dataclass(frozen=True)
class LayerDrift:
    module: str
    errors: np.ndarray  # its own, of each row

    @property
    def worst(self) -> float:
        return float(self.errors.max(initial=0))


@dataclass(frozen=True)
class FindLayer(Request[tuple[list[LayerDrift], LayerDrift | None]]):
    """Each layer's own error, and the module that is first to overflow, or else drifts most."""

    subject: Subject

    def perform(self) -> tuple[list[LayerDrift], LayerDrift | None]:
        flow = _flow(self.subject)
        layers = self._own_errors(flow, flow.layers())
        worst = max(layers, key=lambda one: one.worst, default=None)  # of several that are infinite, the first
        if worst and is_numbered(worst.module) and (children := self._own_errors(flow, flow.children(worst.module))):
            at = layers.index(worst) + 1
            layers[at:at] = children
            child = max(children, key=lambda one: one.worst)
            worst = child if child.worst >= worst.worst / 2 else worst
        return layers, worst

    def _own_errors(self, flow: "Flow", modules: list[str]) -> list[LayerDrift]:
        if not (cuts := [cut for cut in flow.cuts(modules, []) if cut.point.side != MASK]):
            return []
        tensors = [cut.tensor for cut in cuts]
        wanted = _run(_on_cpu(self.subject), tensors)
        found = _run(self.subject, tensors, wanted)
        drifts: dict[str, LayerDrift] = {}
        for cut in (cut for cut in cuts if cut.point.side == OUTPUT):
            one = LayerDrift(cut.point.module, row_errors(_rows(wanted[cut.tensor]), _rows(found[cut.tensor])))
            drifts[one.module] = max(one, drifts.get(one.module, one), key=lambda drift: drift.worst)
        return list(drifts.values())
