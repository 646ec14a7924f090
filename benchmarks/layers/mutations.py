"""One random change to a graph: an operation, a constant or an edge. Each knows the module that it lies in."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from enabler_utils.core.ir.modules import module_path

_SWAPS: dict[str, list[Callable[..., ov.Node]]] = {
    "Add": [ops.subtract, ops.maximum],
    "Subtract": [ops.add],
    "Multiply": [ops.add, ops.minimum],
    "Divide": [ops.multiply],
    "Swish": [ops.relu, lambda x, *_: ops.gelu(x, "erf")],
    "Gelu": [ops.relu, ops.swish],
    "Sigmoid": [ops.tanh],
    "Tanh": [ops.sigmoid],
    "Sqrt": [ops.abs],
    "Sin": [ops.cos],
    "Cos": [ops.sin],
    "ReduceMean": [lambda x, axes: ops.reduce_max(x, axes, True)],
}


@dataclass(frozen=True)
class Mutation:
    kind: str
    node: str
    module: str  # as the graph names it; empty for a part's root
    bypassed: str | None = None  # an edge that was a module's only way out cuts that module short

    def __str__(self) -> str:
        return f"{self.kind} at {self.node.removeprefix('__module.')}"


def _at(kind: str, node: ov.Node, bypassed: str | None = None) -> Mutation:
    return Mutation(kind, node.get_friendly_name(), module_path(node.get_friendly_name()) or "", bypassed)


def _is_float(output: ov.Output) -> bool:
    return output.get_element_type() == ov.Type.f32


def _varying(model: ov.Model) -> list[ov.Node]:
    """The float operations that PyTorch's code made, and that depend on the values of an input."""
    names: set[str] = set()
    for node in model.get_ordered_ops():
        reads = any(value.get_node().get_name() in names for value in node.input_values())
        if node.get_type_name() == "Parameter" or (reads and node.get_type_name() != "ShapeOf"):
            names.add(node.get_name())
    traced = (n for n in model.get_ordered_ops() if n.get_friendly_name().startswith(("__module", "aten::")))
    return [
        node
        for node in traced
        if node.get_name() in names and node.get_type_name() != "Result" and _is_float(node.output(0))
    ]


def _replace(old: ov.Output, new: ov.Node, readers: set[ov.Input]) -> None:
    names = old.get_names()
    for reader in readers:
        reader.replace_source_output(new.output(0))
    old.get_tensor().set_names(set())
    new.output(0).get_tensor().set_names(names)


def _operation(nodes: list[ov.Node], random: Random) -> Mutation | None:
    """Another operation in its place, or one more behind it. Half of the new nodes have no module in their name."""
    node = random.choice(nodes)
    readers = node.output(0).get_target_inputs()
    if swaps := _SWAPS.get(node.get_type_name()):
        what, new = "another operation", random.choice(swaps)(*node.input_values())
    elif random.random() < 0.5:
        what, new = "an added tanh", ops.tanh(node.output(0))
    else:
        what, new = "an added scale", ops.multiply(node.output(0), np.float32(1 + 10 ** random.uniform(-2.5, -0.5)))
    if random.random() < 0.5:
        new.set_friendly_name(f"{node.get_friendly_name()}_new")
    else:
        what += ", unnamed"
    _replace(node.output(0), new, readers)
    return _at(what, node)


def _constant(nodes: list[ov.Node], random: Random) -> Mutation | None:
    ports = [
        p for node in nodes for p in node.inputs() if p.get_source_output().get_node().get_type_name() == "Constant"
    ]
    if not (ports := [port for port in ports if _is_float(port.get_source_output())]):
        return None
    port = random.choice(ports)
    values, size = port.get_source_output().get_node().get_data().astype(float), 10 ** random.uniform(-2.5, 0)
    noise = np.random.RandomState(random.randrange(2**31)).randn(*values.shape)
    # A tiny scalar, such as an epsilon, is changed by orders of magnitude.
    changed = values + size * noise * max(float(np.sqrt(np.square(values).mean())), 0.1)
    changed = changed.clip(np.finfo(np.float32).min, np.finfo(np.float32).max)  # a mask's constant is at the limit
    changed = np.abs(changed) if values.size == 1 and values.item() > 0 else changed
    port.replace_source_output(ops.constant(np.asarray(changed, np.float32)).output(0))
    return _at("another constant", port.get_node())


def _edge(nodes: list[ov.Node], random: Random) -> Mutation | None:
    at = random.randrange(len(nodes))
    names = {node.get_name() for node in nodes}
    if not (ports := [port for port in nodes[at].inputs() if port.get_source_output().get_node().get_name() in names]):
        return None
    port = random.choice(ports)
    old = port.get_source_output()
    alike = [n for n in nodes[:at] if n.output(0) != old and n.get_output_partial_shape(0) == old.get_partial_shape()]
    if not alike:
        return None
    port.replace_source_output(random.choice(alike).output(0))
    # A reader of its shape alone takes no value out of the module.
    is_bypassed = all(reader.get_node().get_type_name() == "ShapeOf" for reader in old.get_target_inputs())
    return _at("another edge", nodes[at], module_path(old.get_node().get_friendly_name()) if is_bypassed else None)


def mutate(model: ov.Model, random: Random) -> Mutation | None:
    """Changes the model. None if the draw found no place."""
    if not (nodes := _varying(model)) or not (made := random.choice((_operation, _constant, _edge))(nodes, random)):
        return None
    model.validate_nodes_and_infer_types()
    return made
