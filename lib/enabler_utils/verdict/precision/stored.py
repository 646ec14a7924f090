"""The compressed constants of a graph, and the test of whether one is a rounding of given values. Runs in a child."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import openvino as ov

from enabler_utils.verdict.precision.originals import Original, users_of

_CODE_RANGES = {"u8": (0, 255), "i8": (-128, 127), "u4": (0, 15), "i4": (-8, 7)}
# The largest relative and absolute error of rounding to each float type.
_FLOAT_ROUNDING = {"f16": (2.0**-11, 2.0**-25), "bf16": (2.0**-8, 1e-38), "f32": (2.0**-24, 1e-38)}
_UNCOMPRESSED = ("f32", "f64", "i16", "i32", "i64", "u16", "u32", "u64", "boolean", "string")
_SLACK = 1.01  # the compressor divides in floats too
_SMALLEST_STEP = 2e-7  # NNCF gives a group of zeros the step of float32's epsilon
_CHUNK_ELEMENTS, _FIRST_CHUNK_ELEMENTS = 1 << 22, 1 << 8


def _type(node: ov.Node) -> str:
    return node.get_output_element_type(0).get_type_name()


def _values(constant: ov.Node, dtype: type = np.float32) -> np.ndarray:
    """With packed types unpacked."""
    source = constant.get_tensor_view()
    target = ov.Tensor(ov.Type(dtype), source.shape)
    ov.opset13.convert(constant, dtype).evaluate([target], [source])
    return target.data


class Stored(ABC):
    """`result` is the node that gives the decompressed values."""

    def __init__(self, constant: ov.Node, result: ov.Node) -> None:
        self.constant, self.result = constant, result
        self.name, self.users = constant.get_friendly_name(), users_of(result)
        self.shape = tuple(constant.get_output_shape(0))
        self.size = math.prod(self.shape)

    @abstractmethod
    def decompressed(self, rows: slice) -> np.ndarray: ...

    @abstractmethod
    def excess(self, rows: slice, original: np.ndarray) -> float:
        """The largest error as a multiple of what rounding allows, so at most 1 for an honest weight."""

    def chunks(self, original: Original) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows with the original's values for them. The first chunk is small, which rejects a stranger quickly."""
        count = self.shape[0] if self.shape else 1
        width, start = self.size // count, 0
        while start < count:
            stop = start + max((_CHUNK_ELEMENTS if start else _FIRST_CHUNK_ELEMENTS) // width, 1)
            stop = stop if self.splits_by_row else count
            yield slice(start, stop), original.values(start * width, stop * width).reshape(-1, *self.shape[1:])
            start = stop

    @property
    def splits_by_row(self) -> bool:
        return True

    def rounds(self, original: Original) -> bool:
        return all(self.excess(rows, values) <= 1 for rows, values in self.chunks(original))

    def distance(self, original: Original) -> float:
        """The relative L2 error."""
        error = norm = 0.0
        for rows, values in self.chunks(original):
            error += float(np.square(self.decompressed(rows) - values, dtype=np.float64).sum())
            norm += float(np.square(values, dtype=np.float64).sum())
        return math.sqrt(error / max(norm, 1e-60))


class Narrowed(Stored):
    """Floats of 16 bits."""

    def __init__(self, constant: ov.Node, result: ov.Node) -> None:
        super().__init__(constant, result)
        self._values = np.atleast_1d(_values(constant))

    def decompressed(self, rows: slice) -> np.ndarray:
        return self._values[rows]

    def excess(self, rows: slice, original: np.ndarray) -> float:
        relative, absolute = _FLOAT_ROUNDING[_type(self.constant)]
        stored = self._values[rows]
        ratios = np.abs(stored - original) / (_SLACK * (relative * np.abs(original) + absolute))
        return float(np.where(stored == original, 0, ratios).max())  # a mask may hold infinities


class Quantized(Stored):
    """(codes - zero point) * step, with a step for each group of values."""

    def __init__(self, constant: ov.Node, result: ov.Node, step: ov.Node, zero_point: ov.Node | None) -> None:
        super().__init__(constant, result)
        self._low, self._high = _CODE_RANGES[_type(constant)]
        self._codes = _values(constant, np.int8 if self._low else np.uint8)
        self._step_rounding = _FLOAT_ROUNDING[_type(step)]
        steps = _values(step)
        self._steps = steps.reshape((1,) * (len(self.shape) - steps.ndim) + steps.shape)
        self._zeros = np.broadcast_to(np.float32(0) if zero_point is None else _values(zero_point), self.shape)

    @property
    def splits_by_row(self) -> bool:
        return len(self._steps) > 1  # otherwise a group spans all rows

    def decompressed(self, rows: slice) -> np.ndarray:
        return (self._codes[rows] - self._zeros[rows]) * self._steps[rows]

    def excess(self, rows: slice, original: np.ndarray) -> float:
        codes, steps = self._codes[rows], np.abs(self._steps[rows])
        relative, absolute = self._step_rounding
        # Half a step, or a whole one where a value was clipped. The step itself was rounded after it was used.
        allowed = np.where((codes == self._low) | (codes == self._high), steps, steps / 2)
        allowed += (np.abs(codes - self._zeros[rows]) + 1) * (2 * relative * steps + absolute)
        error = np.abs(self.decompressed(rows) - original) / (_SLACK * allowed)
        # Anything lies within half of a huge step, so the codes must not reach far beyond the group's values.
        within_group = tuple(axis for axis, length in enumerate(self._steps.shape) if length == 1)
        widest = np.abs(original).max(within_group, keepdims=True) / ((self._high - self._low) // 2)
        return float(np.maximum(error.max(), (steps / (_SLACK * widest + _SMALLEST_STEP)).max()))


def _next(node: ov.Node, kind: str) -> ov.Node | None:
    """The only consumer, if it is of that kind and takes the node first."""
    ports = list(node.output(0).get_target_inputs())
    fits = len(ports) == 1 and ports[0].get_index() == 0 and ports[0].get_node().get_type_name() == kind
    return ports[0].get_node() if fits else None


def _operand(node: ov.Node) -> ov.Node | None:
    """The constant that is a node's second input."""
    source = node.input_value(1).get_node()
    source = source.input_value(0).get_node() if source.get_type_name() == "Convert" else source
    return source if source.get_type_name() == "Constant" else None


def _decompression(constant: ov.Node) -> tuple[ov.Node, ov.Node, ov.Node | None] | None:
    """The result, step and zero point of: Convert, [Subtract], Multiply, [Reshape], [Convert]."""
    if _type(constant) not in _CODE_RANGES or (converted := _next(constant, "Convert")) is None:
        return None
    shifted = _next(converted, "Subtract")
    zero_point = shifted and _operand(shifted)
    scaled = _next(shifted or converted, "Multiply")
    if scaled is None or (step := _operand(scaled)) is None or (shifted and zero_point is None):
        return None
    reshaped = _next(scaled, "Reshape") or scaled
    result = _next(reshaped, "Convert") or reshaped
    is_plain = _type(step) in _FLOAT_ROUNDING and scaled.get_output_shape(0) == constant.get_output_shape(0)
    return (result, step, zero_point) if is_plain and result.get_output_partial_shape(0).is_static else None


def compressed_constants(model: ov.Model) -> Iterator[Stored | ov.Node]:
    """One at a time, since each holds its values. A bare node is stored in a way that is not understood here."""
    constants = [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() == "Constant" and _type(node) not in _UNCOMPRESSED and node.get_byte_size()
    ]
    chains = {node.get_name(): chain for node in constants if (chain := _decompression(node))}
    parameters = {node.get_name() for chain in chains.values() for node in chain[1:] if node}
    for node in constants:
        if chain := chains.get(node.get_name()):
            yield Quantized(node, *chain)
        elif node.get_name() not in parameters:
            consumers = [port.get_node() for port in node.output(0).get_target_inputs()]
            widened = [one for one in consumers if one.get_type_name() == "Convert" and _type(one) == "f32"]
            if _type(node) in _FLOAT_ROUNDING and widened:
                yield from (Narrowed(node, result) for result in widened)
            else:
                yield node
