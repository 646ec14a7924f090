"""One compiled IR, called with named tensors. Every tensor that enters or leaves it passes the tap."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.models.files import ModelFiles

Tap = Callable[[str, np.ndarray], np.ndarray]


def port_name(port: ov.Output) -> str:
    """The name that the exporter chose, among those that tracing left on a port."""
    names = port.get_names()
    chosen = port.get_node().get_friendly_name()
    return chosen if chosen in names else min(names, key=lambda name: (not name.isidentifier(), name), default="output")


def check_names(part: str, supplied: Collection[str], needed: Collection[str]) -> None:
    for name in supplied:
        if name not in needed:
            raise BadInput(
                f"The family supplies {name!r}, an input that the {part} IR lacks. {suggestion(name, needed)}"
            )
    if missing := [name for name in needed if name not in supplied]:
        raise BadInput(
            f"Nobody supplies {', '.join(map(repr, missing))}, which the {part} IR takes as input. "
            "The family must return it by that name."
        )


class SubModel:
    def __init__(self, part: str, compiled: ov.CompiledModel, tap: Tap | None) -> None:
        self.part = part
        self.compiled = compiled
        self.request = compiled.create_infer_request()
        self.inputs = {port_name(port): port for port in compiled.inputs}
        self._outputs = {port_name(port): port for port in compiled.outputs}
        self._dtypes = {name: port.get_element_type().to_dtype() for name, port in self.inputs.items()}
        self._tap = tap

    def bind(self, name: str, tensor: ov.Tensor) -> None:
        """Attach memory that the model itself updates, such as a cache. Calls then leave that input out."""
        self.request.set_tensor(name, tensor)
        self._dtypes.pop(name, None)

    def __call__(self, inputs: Mapping[str, np.ndarray], added: Mapping[str, int] = {}) -> dict[str, np.ndarray]:
        """`added` names an axis of an input that the tap sees, and that the graph adds itself."""
        if inputs.keys() != self._dtypes.keys():
            check_names(self.part, inputs, self._dtypes)
        fed = {}
        for name, value in inputs.items():
            dtype = self._dtypes[name]
            seen = self._tapped("in", name, np.asarray(value, dtype))
            fed[name] = np.require(seen.squeeze(added[name]) if name in added else seen, dtype, ["C", "W"])
        return {name: self._tapped("out", name, value) for name, value in self.infer(fed).items()}

    def infer(self, fed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            for name, value in fed.items():
                self.request.set_tensor(self.inputs[name], ov.Tensor(value, shared_memory=True))
            self.request.infer(share_outputs=True)
        except RuntimeError as error:
            shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in fed.items())
            raise Blocked(f"The {self.part} IR failed on {shapes}: {str(error).strip()}") from error
        return {name: self.request.get_tensor(port).data.copy() for name, port in self._outputs.items()}

    def first_output(self, *values: np.ndarray) -> np.ndarray:
        """Call with the inputs in the IR's order, for the many parts that have one input and one output."""
        return next(iter(self(dict(zip(self.inputs, values, strict=False))).values()))

    def _tapped(self, side: str, name: str, value: np.ndarray) -> np.ndarray:
        return self._tap(f"{self.part}.{side}.{name}", value) if self._tap else value


@dataclass(frozen=True)
class Runtime:
    """Reads and compiles the parts of one export. Weights are mapped from their files."""

    files: ModelFiles
    device: str
    properties: Mapping[str, Any]
    tap: Tap | None
    core: ov.Core

    def path(self, part: str) -> Path:
        parts = self.files.ir_parts
        if part not in parts:
            raise BadInput(
                f"{self.files.folder} has no openvino_{part}_model.xml. Its parts: {', '.join(parts) or 'none'}. "
                "Give the folder of a complete OpenVINO export."
            )
        return parts[part]

    def read(self, part: str) -> ov.Model:
        try:
            return self.core.read_model(self.path(part))
        except RuntimeError as error:
            raise BadInput(f"{self.path(part)} cannot be read: {str(error).strip()} Export it again.") from error

    def compile(self, part: str, model: ov.Model | None = None) -> SubModel:
        model = self.read(part) if model is None else model
        try:
            compiled = self.core.compile_model(model, self.device, dict(self.properties))
        except RuntimeError as error:
            raise Blocked(f"The {part} IR does not compile for {self.device}: {str(error).strip()}") from error
        return SubModel(part, compiled, self.tap)
