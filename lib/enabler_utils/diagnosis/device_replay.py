"""Makes a sub-model's recorded calls on a device, and on the CPU under strict settings. Runs in a child.

A tap cannot run on other devices. So a layer's output leaves the graph as a result, and the CPU's enters as an input.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enabler_utils.core.ir.modules import is_numbered
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.diagnosis.layers.messages import Subject, Tensor, nested, with_inputs
from enabler_utils.runners.runner import STRICT
from enabler_utils.runners.traces.calls import jittered
from enabler_utils.runners.traces.streams import MASK, OUTPUT
from enabler_utils.verdict.measures import Distance, cosine, row_errors

Values = dict[Any, list[np.ndarray]]  # of each output or cut, in each call
Drifts = list[tuple[Distance, np.ndarray]]  # of each output on the device, with its noise on the CPU
Layers = dict[str, np.ndarray]  # each module's own error, row by row


def _rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])


def _on_cpu(subject: Subject) -> Subject:
    return replace(subject, device="CPU", properties=dict(STRICT))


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
class MeasureDrift(Request[list[Drifts]]):
    """For each set of properties, on the subject's device. The noise is the effect of the inputs' last bit."""

    subject: Subject
    trials: Sequence[Mapping[str, Any]]

    def perform(self) -> list[Drifts]:
        def moved(name: str, values: np.ndarray) -> np.ndarray:
            return jittered(values, 1) if values.dtype.kind == "f" and "mask" not in name else values

        def drift(name: str, found: Values) -> tuple[Distance, np.ndarray]:
            theirs, ours, noisy = (_rows(side[name]) for side in (wanted, found, again))
            return Distance(name, row_errors(theirs, ours), cosine(theirs, ours)), row_errors(theirs, noisy)

        home = _on_cpu(self.subject)
        wanted, again = _run(home), _run(replace(home, calls=[with_inputs(call, moved) for call in home.calls]))
        runs = (_run(replace(self.subject, properties=dict(properties))) for properties in self.trials)
        with np.errstate(all="ignore"):
            return [[drift(name, found) for name in wanted] for found in runs]


@dataclass(frozen=True)
class FindLayer(Request[tuple[Layers, str]]):
    """With the module that is first to overflow, or else drifts most."""

    subject: Subject

    def perform(self) -> tuple[Layers, str]:
        import openvino as ov

        from enabler_utils.diagnosis.layers.flow import Flow

        def own_errors(modules: list[str]) -> tuple[Layers, str]:
            cuts, errors = [cut for cut in flow.cuts(modules, []) if cut.point.side != MASK], Layers()
            wanted = _run(_on_cpu(self.subject), tensors := [cut.tensor for cut in cuts])
            found = _run(self.subject, tensors, wanted)
            for cut in (cut for cut in cuts if cut.point.side == OUTPUT):
                rows = row_errors(_rows(wanted[cut.tensor]), _rows(found[cut.tensor]))
                errors[cut.point.module] = max(rows, errors.get(cut.point.module, rows), key=np.max)
            return errors, max(errors, key=lambda name: errors[name].max(), default="")  # of infinite ones, the first

        flow = Flow(ov.Core().read_model(self.subject.path), self.subject.paths, self.subject.root)
        layers, worst = own_errors(flow.layers())
        children, child = own_errors(flow.children(worst)) if worst and is_numbered(worst) else ({}, "")
        is_in_child = child and children[child].max() >= layers[worst].max() / 2
        return nested(layers, worst, children), child if is_in_child else worst
