"""A sub-model's operations by module, and the tensors at which the modules meet."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import openvino as ov

from enabler_utils.core.ir.graph import ATTENTION
from enabler_utils.core.ir.modules import (
    enclosing,
    is_numbered,
    is_traced,
    is_within,
    lineage,
    match_paths,
    module_path,
)
from enabler_utils.diagnosis.layers.messages import Cut, Tensor
from enabler_utils.prototype.submodel import port_name
from enabler_utils.runners.traces.streams import INPUT, MASK, OUTPUT, RESULT, Point

_MASK_PORT = 3
_BASE_MODEL = "model"  # in transformers, it holds all but the head


@dataclass(frozen=True)
class Operation:
    kind: str
    module: str | None  # None for one that no PyTorch code made; the root's path for one that no module did
    inputs: tuple[Tensor, ...]  # those whose values it reads; constants and mere shapes are left out
    computes: bool  # and does not only work out a shape
    mask: Tensor | None
    input_name: str | None


def _root(paths: Collection[str], names: dict[str, str]) -> str:
    """The reference's module that holds the whole part. `paths` are the graph's, and empty for its root's operations.

    An operation that lies outside the modules that both have is in none of them, so the root lies as much further out.
    """
    shared = {next((outer for outer in reversed(lineage(path)) if outer in names), "") for path in paths} - {""}
    levels = len(lineage(enclosing(shared))) - len(lineage(enclosing(paths)))
    root = enclosing(names[path] for path in shared)
    for _ in range(levels):
        root = root if root == _BASE_MODEL else root.rpartition(".")[0]
    return root


class Flow:
    def __init__(self, model: ov.Model, their_paths: Sequence[str], root: str) -> None:
        """Modules go by the reference's paths. One that the reference lacks counts to the module around it."""
        self.nodes = model.get_ordered_ops()
        computing = (one.get_friendly_name() for one in self.nodes if one.inputs() and one.get_type_name() != "Result")
        paths = {module_path(name) or "" for name in computing if module_path(name) or is_traced(name)}
        names = match_paths({outer for path in paths for outer in lineage(path)}, their_paths)
        self.root = root = root or _root(paths, names)
        self.modules = {path for path in names.values() if is_within(path, root)}
        self._missing = set(their_paths) - self.modules
        self._results = {port_name(port): port.get_node().get_name() for port in model.outputs}
        self.operations: dict[int, Operation] = {}
        self.readers: dict[Tensor, list[int]] = defaultdict(list)
        self._place = place = {node.get_name(): index for index, node in enumerate(self.nodes)}
        self._varying = varying = set[int]()
        for index, node in enumerate(self.nodes):
            kind, name = node.get_type_name(), node.get_friendly_name()
            sources = [(place[value.get_node().get_name()], value.get_index()) for value in node.input_values()]
            if kind in ("Constant", "Assign"):
                continue
            if kind in ("Parameter", "ReadValue") or any(source in varying for source, _ in sources):
                varying.add(index)
            known = [names[path] for path in lineage(module_path(name) or "") if names.get(path) in self.modules]
            inputs = () if kind == "ShapeOf" else tuple(tensor for tensor in sources if tensor[0] in self.operations)
            self.operations[index] = Operation(
                kind,
                module=(known[-1] if known else root) if is_traced(name) and kind != "Result" else None,
                inputs=inputs,
                computes=node.get_output_element_type(0).is_real() or self._rank((index, 0)) > 1,
                mask=sources[_MASK_PORT] if kind == ATTENTION and len(sources) > _MASK_PORT else None,
                input_name=port_name(node.output(0)) if kind == "Parameter" else None,
            )
            for tensor in inputs:
                self.readers[tensor].append(index)
        self._used = list(dict.fromkeys(one.module for one in self.operations.values() if one.module))
        self.owners = self._adopt()

    def _rank(self, tensor: Tensor) -> int:
        rank = self.nodes[tensor[0]].get_output_partial_shape(tensor[1]).rank
        return rank.get_length() if rank.is_static else 2

    def is_activation(self, tensor: Tensor) -> bool:
        is_float = self.nodes[tensor[0]].get_output_element_type(tensor[1]) == ov.Type.f32
        return is_float and tensor[0] in self._varying and self._rank(tensor) > 1

    def _adopt(self) -> dict[int, str | None]:
        """Each operation's module, where one without a name counts to those whose activations it reads."""
        owners: dict[int, str | None] = {}
        for index, operation in self.operations.items():
            read = [owners[tensor[0]] for tensor in operation.inputs if self.is_activation(tensor)]
            named = [self.root if owner is None else owner for owner in read]  # the part's input is the root's
            adopted = enclosing(named) if set(read) - {None} and operation.kind != "Result" else None
            owners[index] = adopted if operation.module is None else operation.module
        return owners

    def maker(self, tensor: Tensor) -> str | None:
        """Its owner. But a sum without a name, such as a residual, lies between its latest input and its readers."""
        operation = self.operations[tensor[0]]
        joined = [source for source in operation.inputs if self.is_activation(source)]
        if operation.module is not None or len(joined) < 2:
            return self.owners[tensor[0]]
        return enclosing(filter(None, map(self.owners.get, (max(joined)[0], *self.readers[tensor]))))

    def modules_of(self, indices: Collection[int]) -> list[str]:
        """Those in which the named ones compute, and the makers of any without a name that come before those."""
        named, leading, behind_named = [], [], set[int]()
        for index in sorted(indices):
            operation = self.operations[index]
            if operation.computes and operation.module is not None:
                named.append(operation.module)
                behind_named.add(index)
            elif any(source in behind_named for source, _ in operation.inputs):
                behind_named.add(index)
            elif self.is_activation((index, 0)) and (maker := self.maker((index, 0))) is not None:
                leading.append(maker)
        return named and named + leading

    def skips_layers_at(self, module: str) -> bool:
        """Whether the graph lacks layers that the reference has in this module, or between it and a later one."""
        if is_numbered(module):
            holder, _, number = module.rpartition(".")
            siblings = (path.rpartition(".") for path in self.modules if is_numbered(path))
            last = max((int(own) for outer, _, own in siblings if outer == holder), default=0)
            return int(number) < last and f"{holder}.{int(number) + 1}" in self._missing
        is_in_a_layer = any(map(is_numbered, lineage(module)))  # where a list, such as of experts, may have been fused
        return not is_in_a_layer and any(is_numbered(path) and is_within(path, module) for path in self._missing)

    def upstream(self, tensor: Tensor, stops: Collection[Tensor] = ()) -> tuple[set[int], set[Tensor]]:
        """The operations that make the tensor from those in `stops`, and which of those they read."""
        found, reached, waiting = set(), set(), [tensor[0]]
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                for source in self.operations[index].inputs:
                    reached.add(source) if source in stops else waiting.append(source[0])
        return found, reached

    def layers(self) -> list[str]:
        """The numbered layers, and the largest modules that have none. Failing two of those, the part itself."""
        holders = {outer for path in self.modules if is_numbered(path) for outer in lineage(path)[:-1]}
        found = self._outermost(self.root, lambda path: is_numbered(path) or path not in holders)
        return found if len(found) > 1 else [self.root]

    def children(self, module: str) -> list[str]:
        lists = {path for path in self.modules if {f"{path}.0", f"{path}.1"} & self.modules} - set(self._used)
        return self._outermost(module, lambda path: path not in lists)

    def _outermost(self, within: str, counts: Callable[[str], bool]) -> list[str]:
        inner = {path for path in self.modules if path != within and is_within(path, within) and counts(path)}
        found = (next((path for path in lineage(module) if path in inner), None) for module in self._used)
        return [path for path in dict.fromkeys(found) if path]

    def results(self) -> list[Cut]:
        sources = {name: self.operations[self._place[node]].inputs[:1] for name, node in self._results.items()}
        return [Cut(t, Point(name, RESULT)) for name, found in sources.items() for t in found if self.is_activation(t)]

    def tensors_at(self, point: Point) -> list[Tensor]:
        """Those that may stand for it."""
        if point.side == RESULT:
            return [cut.tensor for cut in self.results() if cut.point == point]
        members = self._members(point.module, adopted=False)
        if point.side == INPUT:
            return self._entry(members)
        if point.side == MASK:
            masks = (self.operations[index].mask for index in sorted(members))
            return [mask for mask in masks if mask and mask[0] in self.operations][:1]
        # A transformation, or a fault, may leave the module's last operation without a name.
        ends = self._exits(self._members(point.module, adopted=True))
        unnamed = (end for end in self._last(ends) if self.operations[end[0]].module is None)
        tails = [end for end in unnamed if not self.upstream(end, ends)[1]]
        return list(dict.fromkeys([*self._last(self._exits(members)), *tails]))

    def cuts(self, modules: Sequence[str], known: Iterable[Cut]) -> list[Cut]:
        """`known`, and where each module ends and begins. In the order of execution, and one for each tensor."""
        attentions = [one.module for one in self.operations.values() if one.mask and one.module in self.modules]
        points = [
            *(Point(module, side) for side in (OUTPUT, INPUT) for module in modules),
            *(Point(str(one), MASK) for one in attentions if any(is_within(str(one), module) for module in modules)),
        ]
        cuts = {cut.tensor: cut for cut in known}
        for point in points:
            for tensor in self.tensors_at(point):
                cuts.setdefault(tensor, Cut(tensor, point))
        return sorted(cuts.values(), key=lambda cut: cut.tensor)

    def _members(self, module: str, adopted: bool) -> set[int]:
        """With the operations without a name that lie between two of its own."""
        owned = {index for index, owner in self.owners.items() if owner is not None and is_within(owner, module)}
        if adopted:
            return owned
        members: set[int] = set()
        for index in sorted(owned, reverse=True):
            readers = (reader for tensor in self._outputs(index) for reader in self.readers[tensor])
            if self.operations[index].module is not None or any(reader in members for reader in readers):
                members.add(index)
        return members

    def _outputs(self, index: int) -> list[Tensor]:
        return [(index, port) for port in range(self.nodes[index].get_output_size())]

    def _exits(self, members: set[int]) -> list[Tensor]:
        tensors = (tensor for index in sorted(members) for tensor in self._outputs(index) if self.is_activation(tensor))
        return [t for t in tensors if any(self.operations[at].kind != "ShapeOf" for at in {*self.readers[t]} - members)]

    def _last(self, exits: list[Tensor]) -> list[Tensor]:
        """A tensor from which the module goes on computing is not its output, whoever else reads it."""
        earlier = {index for tensor in exits[1:] for index in self.upstream(tensor)[0] - {tensor[0]}}
        return [tensor for tensor in exits if tensor[0] not in earlier]

    def _entry(self, members: set[int]) -> list[Tensor]:
        """The activation that most of the module depends on."""
        outside = {t for index in members for t in self.operations[index].inputs if t[0] not in members}
        entries = sorted(tensor for tensor in outside if self.is_activation(tensor))

        def reach(tensor: Tensor) -> int:
            reached = {index for index in self.readers[tensor] if index in members}
            for index in sorted(members):
                if any(source in reached for source, _ in self.operations[index].inputs):
                    reached.add(index)
            return len(reached)

        return [max(entries, key=reach)] if entries else []
