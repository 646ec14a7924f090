"""An OpenVINO operation that hands what passes through it to the recorder. It is our window into C++ pipelines."""

from typing import Any, ClassVar

import numpy as np
import openvino as ov

from enabler_utils.core.ir.parts import LOGITS
from enabler_utils.runners.traces.recorder import Recorder


class Tap(ov.Op):
    class_type_info = ov.DiscreteTypeInfo("Tap", "extension")
    recorder: ClassVar[Recorder]  # OpenVINO makes the instances, so they cannot be given one

    def __init__(self, inputs: Any = None, label: str = "") -> None:
        super().__init__(self, inputs)
        self._attributes = {"label": label}
        if inputs is not None:
            self.constructor_validate_and_infer_types()

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, self.get_input_element_type(0), self.get_input_partial_shape(0))

    def clone_with_new_inputs(self, inputs: Any) -> "Tap":
        return Tap(inputs, self._attributes["label"])

    def get_type_info(self) -> Any:
        return Tap.class_type_info

    def visit_attributes(self, visitor: Any) -> bool:
        visitor.on_attributes(self._attributes)
        return True

    def has_evaluate(self) -> bool:
        return True

    def _see_bf16(self, label: str, raw: np.ndarray) -> np.ndarray:
        """NumPy has no bf16, so OpenVINO gives its bits under another type. They are the upper half of a float32."""
        values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        passed = self.recorder.see(label, values)
        return raw if passed is values else (passed.view(np.uint32) >> 16).astype(np.uint16).view(raw.dtype)

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        label, seen = self._attributes["label"], inputs[0].data
        if inputs[0].element_type == ov.Type.bf16:
            passed = self._see_bf16(label, seen)
        else:
            passed = self.recorder.see(label, seen)
        if label == LOGITS and passed is not seen:
            # This tap lies on a branch, so it forces a token through the memory that it shares with the output.
            # The comparison checks that the forced tokens were really fed back.
            np.copyto(seen, passed)
        outputs[0].shape = inputs[0].shape
        np.copyto(outputs[0].data, passed)
        return True
