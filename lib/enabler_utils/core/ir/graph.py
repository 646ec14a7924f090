"""An IR's graph, read from its XML. Workers use this: NumPy only."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

import numpy as np

from enabler_utils.core.ir.modules import module_path
from enabler_utils.errors import BadInput

ATTENTION = "ScaledDotProductAttention"
_DTYPES = {"f32": np.float32, "f16": np.float16, "i64": np.int64, "i32": np.int32}
_MOST_AFTER_HEAD = 12  # operations between the last matrix product and the logits

AnyNode = TypeVar("AnyNode")


def find_head(
    logits: AnyNode, kind: Callable[[AnyNode], str], inputs: Callable[[AnyNode], list[AnyNode]]
) -> AnyNode | None:
    """The matrix product that makes the logits: behind a bias, a scale, a cast or a soft cap."""
    node = logits
    for _ in range(_MOST_AFTER_HEAD):
        if kind(node) == "MatMul":
            return node
        if not (sources := inputs(node)):
            break
        node = sources[0]
    return None


@dataclass(frozen=True, eq=False)
class Node:
    element: ElementTree.Element

    @property
    def name(self) -> str:
        return self.element.get("name", "")

    @property
    def kind(self) -> str:
        return self.element.attrib["type"]

    @property
    def data(self) -> dict[str, str]:
        return next((data.attrib for data in self.element.findall("data")), {})

    @property
    def module(self) -> str | None:
        return module_path(self.name)

    @property
    def ports(self) -> list[ElementTree.Element]:
        """Its outputs."""
        return self.element.findall("output/port")


@dataclass(frozen=True, eq=False)
class Edge:
    element: ElementTree.Element
    source: Node
    target: Node

    @property
    def port(self) -> ElementTree.Element:
        """The output that it starts at."""
        return next(port for port in self.source.ports if port.get("id") == self.element.get("from-port"))

    @property
    def input_index(self) -> int:
        return int(self.element.attrib["to-port"])


class Graph:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.edges_into: dict[Node, list[Edge]] = defaultdict(list)
        self.edges_from: dict[Node, list[Edge]] = defaultdict(list)
        try:
            self.net = ElementTree.parse(path).getroot()
            by_id = {layer.attrib["id"]: Node(layer) for layer in self.net.findall("layers/layer")}
            if not by_id:
                raise ValueError("it has no layers")
            for element in sorted(self.net.findall("edges/edge"), key=lambda edge: int(edge.attrib["to-port"])):
                edge = Edge(element, by_id[element.attrib["from-layer"]], by_id[element.attrib["to-layer"]])
                self.edges_into[edge.target].append(edge)
                self.edges_from[edge.source].append(edge)
        except (ElementTree.ParseError, OSError, KeyError, ValueError) as error:
            raise unreadable(path, error) from error
        self.nodes = list(by_id.values())

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.kind == kind]

    def inputs(self, node: Node) -> list[Node]:
        return [edge.source for edge in self.edges_into[node]]

    def constants_of(self, node: Node) -> list[Node]:
        return [source for source in self.inputs(node) if source.kind == "Const"]

    def upstream(self, nodes: Iterable[Node]) -> set[Node]:
        """These, and all that they depend on."""
        found, waiting = set(), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += self.inputs(node)
        return found

    @cached_property
    def operations(self) -> list[Node]:
        """Those that some output depends on."""
        live = self.upstream([*self.of_kind("Result"), *self.of_kind("Assign")])
        return [node for node in self.nodes if node in live and node.kind != "Const"]

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.memmap(self.path.with_suffix(".bin"), np.uint8, "r")

    def raw(self, constant: Node) -> np.ndarray:
        start = int(constant.data["offset"])
        return self._weights[start : start + int(constant.data["size"])]

    def values(self, constant: Node) -> np.ndarray | None:
        dtype = _DTYPES.get(constant.data["element_type"])
        return None if dtype is None else np.frombuffer(self.raw(constant), dtype)


def unreadable(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} is not a readable OpenVINO IR ({error}). Export or copy the model again.")
