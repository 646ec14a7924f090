"""How the candidate's IRs differ from the reference's, read from their files."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enabler_utils.core.ir.graph import ATTENTION, Graph, Node
from enabler_utils.core.storage import file_digest
from enabler_utils.diagnosis.case import Case, once_per_case
from enabler_utils.runners.traces.turn import stage_of_part

VALUE_ROLES = WEIGHTS, NORM_EPSILON, GRAPH_CONSTANT = "weights", "norm_epsilon", "graph_constant"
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

    def module_of(self, node: Node) -> str | None:
        """Its own, or else that of the first operation after it that has one."""
        while node.module is None and self.edges_from[node]:
            node = self.edges_from[node][0].target
        return node.module

    def role_of(self, constant: Node) -> str:
        """The cause to name if it changes."""
        values, users = self.values(constant), [edge.target for edge in self.edges_from[constant]]
        if constant.name.startswith("self.") or values is None or (values.size > 1 and values.dtype.kind == "f"):
            return WEIGHTS
        after = {edge.target.kind for user in users for edge in self.edges_from[user]}
        under_a_root = {user.kind for user in users} == {"Add"} and after <= {"Sqrt", "Power"}
        return NORM_EPSILON if under_a_root else GRAPH_CONSTANT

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

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """If only values have changed: each in words, under its role."""
        found = defaultdict(list)
        for theirs, ours in self.constants:
            found[self.reference.role_of(theirs)].append(self._describe(theirs, ours))
        if self.added and {node.kind for node in self.added + self.removed} == {"MVN"}:  # a layer norm
            for theirs, ours in zip(self.removed, self.added, strict=False):
                if (wanted := float(theirs.data["eps"])) == (eps := float(ours.data["eps"])):
                    return {}
                found[NORM_EPSILON].append(f"{eps:.6g} against {wanted:.6g} in {self.reference.module_of(theirs)}")
        return dict(found)

    def describe(self, role: str) -> str:
        changed = self.values[role]
        noun = {WEIGHTS: "weight tensor", NORM_EPSILON: "norm epsilon", GRAPH_CONSTANT: "constant"}[role]
        count = f"{len(changed)} changed {noun}s" if changed[1:] else f"a changed {noun}"
        return f"the candidate's {self.file} has {count}: {', '.join(changed[:3])}{' and more' * (len(changed) > 3)}"

    def __str__(self) -> str:
        if self.values:
            return "; ".join(map(self.describe, self.values))
        sides = (("adds", self.added, self.candidate), ("lacks", self.removed, self.reference))
        told = [f"{verb} {_list(nodes, graph)}" for verb, nodes, graph in sides if nodes]
        return f"the candidate's {self.file} {' and '.join(told)}"

    def _describe(self, theirs: Node, ours: Node) -> str:
        wanted, found = self.reference.values(theirs), self.candidate.values(ours)
        module = self.reference.module_of(theirs) or theirs.name
        name = theirs.name.removeprefix("self.") if theirs.name.startswith("self.") else f"one in {module}"
        if wanted is None or found is None or wanted.shape != found.shape:
            return name
        if wanted.size <= 4:
            return " against ".join(", ".join(f"{v:.6g}" for v in side) for side in (found, wanted)) + f" in {module}"
        wanted, found = wanted.astype(np.float32), found.astype(np.float32)
        return f"{name} (by {np.linalg.norm(found - wanted) / np.linalg.norm(wanted):.1e} of its norm)"


def _list(nodes: list[Node], graph: ComparedGraph) -> str:
    kinds, module = Counter(node.kind for node in nodes).most_common(4), graph.module_of(nodes[0])
    first = f"in {module}" if module else nodes[0].name
    if len(nodes) == 1:
        return f"one {nodes[0].kind} operation ({first})"
    return f"{len(nodes)} operations ({', '.join(f'{count} {kind}' for kind, count in kinds)}; first {first})"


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
