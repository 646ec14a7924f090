"""How the matrices of a language model's IR are stored, read from its XML."""

import math
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.ir.graph import Graph, Node
from enabler_utils.core.ir.modules import is_numbered, lineage

_BITS = {"u4": 4, "i4": 4, "u8": 8, "i8": 8}


@dataclass(frozen=True)
class Rounding:
    bits: int
    symmetric: bool
    group_size: int  # -1 for one step in each row


@dataclass(frozen=True)
class Matrix:
    module: str  # as the IR names it
    elements: int
    rounding: Rounding


def rounded_matrices(path: Path) -> list[Matrix]:
    """Those of the numbered layers that are stored as integers."""
    graph, found = Graph(path), dict[str, Matrix]()
    for node in graph.of_kind("MatMul"):
        if node.module and any(map(is_numbered, lineage(node.module))) and (codes := _codes(graph, node)):
            kind, shape = codes.data["element_type"], [int(size) for size in codes.data["shape"].split(",")]
            rounding = Rounding(_BITS[kind], kind.startswith("i"), shape[-1] if len(shape) > 2 else -1)
            found[node.module] = Matrix(node.module, math.prod(shape), rounding)
    return list(found.values())


def _codes(graph: Graph, product: Node) -> Node | None:
    node = graph.inputs(product)[1]
    while node.kind in ("Convert", "Reshape", "Multiply", "Subtract"):
        node = graph.inputs(node)[0]
    return node if node.kind == "Const" and node.data["element_type"] in _BITS else None


def narrowest(matrices: list[Matrix]) -> Rounding:
    """What the compressor was asked for. A layer whose width is no multiple of the group size got a smaller one."""
    return min((matrix.rounding for matrix in matrices), key=lambda rounding: (rounding.bits, -rounding.group_size))
