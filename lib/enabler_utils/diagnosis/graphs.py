"""How the candidate's IRs differ from the reference's, read from their files."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enabler_utils.diagnosis.case import Case, once_per_case
from enabler_utils.ir.graph import ATTENTION, Graph, Node
from enabler_utils.storage import file_digest
from enabler_utils.traces.turn import stage_of_part

_LANDMARKS = (ATTENTION, "Sin", "Cos", "Result")


class ComparedGraph(Graph):
    @cached_property
    def signatures(self) -> dict[Node, tuple]:
        """What an operation does, without its name, which every export numbers anew."""
        return {
            node: (
                node.kind,
                tuple(sorted(node.data.items())),
                tuple(zlib.crc32(self.raw(constant).data) for constant in self.constants_of(node)),
            )
            for node in self.operations
        }

    def absent_from(self, other: "ComparedGraph") -> list[Node]:
        surplus = Counter(self.signatures.values()) - Counter(other.signatures.values())
        known = {(node.name, signature) for node, signature in other.signatures.items()}
        absent = []
        for node in sorted(self.operations, key=lambda node: (node.name, self.signatures[node]) in known):
            if surplus[self.signatures[node]] > 0:
                surplus[self.signatures[node]] -= 1
                absent.append(node)
        return absent

    def landmarks_after(self, nodes: Iterable[Node]) -> set[tuple[str, int]]:
        """The first attention, rotation or output that the values of these nodes reach, with the port."""
        seen = set(nodes)
        reached = {(node.kind, -1) for node in seen if node.kind in _LANDMARKS}
        waiting = [node for node in seen if node.kind not in _LANDMARKS]
        while waiting:
            for target, port in ((edge.target, edge.input_index) for edge in self.edges_from[waiting.pop()]):
                if target.kind in _LANDMARKS:
                    reached.add((target.kind, port))
                elif target not in seen and target.kind != "ShapeOf":
                    seen.add(target)
                    waiting.append(target)
        return reached


@dataclass(frozen=True)
class GraphChange:
    file: str
    reference: ComparedGraph
    candidate: ComparedGraph
    added: list[Node]  # an operation with another constant counts as both added and removed
    removed: list[Node]

    @property
    def landmarks(self) -> set[tuple[str, int]]:
        return self.candidate.landmarks_after(self.added) | self.reference.landmarks_after(self.removed)

    @cached_property
    def constants(self) -> list[tuple[Node, Node]]:
        """Pairs of the reference's constant and the candidate's, if nothing else has changed."""
        if [(n.kind, n.data) for n in self.added] != [(n.kind, n.data) for n in self.removed]:
            return []
        pairs = (
            pair
            for theirs, ours in zip(self.removed, self.added, strict=True)
            for pair in zip(self.reference.constants_of(theirs), self.candidate.constants_of(ours), strict=False)
        )
        return [
            (a, b) for a, b in dict.fromkeys(pairs) if not np.array_equal(self.reference.raw(a), self.candidate.raw(b))
        ]

    def __str__(self) -> str:
        if self.constants:
            listed = ", ".join(self._describe(*pair) for pair in self.constants[:3])
            return f"the candidate's {self.file} has {len(self.constants)} changed constants: {listed}"
        sides = [(verb, nodes) for verb, nodes in (("adds", self.added), ("lacks", self.removed)) if nodes]
        return f"the candidate's {self.file} " + " and ".join(f"{verb} {_list(nodes)}" for verb, nodes in sides)

    def _describe(self, theirs: Node, ours: Node) -> str:
        wanted, found = self.reference.values(theirs), self.candidate.values(ours)
        if wanted is None or found is None or wanted.shape != found.shape:
            return ours.name
        if wanted.size == 1:
            return f"{ours.name} ({found[0]:.6g} against {wanted[0]:.6g})"
        wanted, found = wanted.astype(np.float32), found.astype(np.float32)
        return f"{ours.name} (by {np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.1e} of its norm)"


def _list(nodes: list[Node]) -> str:
    kinds = Counter(node.kind for node in nodes).most_common(4)
    if len(nodes) == 1:
        return f"one {nodes[0].kind} operation ({nodes[0].name})"
    return f"{len(nodes)} operations ({', '.join(f'{count} {kind}' for kind, count in kinds)}; first {nodes[0].name})"


@once_per_case
def graph_changes(case: Case) -> list[GraphChange]:
    """Of the sub-models behind the diverged stage."""
    changes = []
    for part, ours in case.candidate_files.ir_parts.items():
        theirs = case.reference_files.ir_parts.get(part)
        if theirs is None or theirs == ours or stage_of_part(part) is not case.result.stage:
            continue
        if all(file_digest(theirs.with_suffix(s)) == file_digest(ours.with_suffix(s)) for s in (".xml", ".bin")):
            continue
        reference, candidate = ComparedGraph(theirs), ComparedGraph(ours)
        added, removed = candidate.absent_from(reference), reference.absent_from(candidate)
        if added or removed:
            changes.append(GraphChange(ours.name, reference, candidate, added, removed))
    return changes
