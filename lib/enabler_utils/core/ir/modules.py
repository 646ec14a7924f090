"""The PyTorch modules that an IR's nodes came from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

# As in `__module.model.layers.1.mlp/aten::mul/Multiply`, and `self.model.layers.1.mlp.up_proj.weight` for a weight.
_OPERATION, _WEIGHT = re.compile(r"__module\.([\w.]+)/"), re.compile(r"self\.([\w.]+)\.\w+(?:/|$)")


def module_path(node_name: str) -> str | None:
    """From the root of the exported part. None for a node that the exporter or a transformation made."""
    found = _OPERATION.match(node_name) or _WEIGHT.match(node_name)
    return found[1] if found else None


def is_traced(node_name: str) -> bool:
    """Whether PyTorch's code made the node, be it in the part's root module, which has no path."""
    return node_name.startswith(("__module", "aten::", "prim::"))


def lineage(path: str) -> list[str]:
    """From the outermost module down to this one."""
    names = path.split(".") if path else []
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def is_within(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(f"{outer}.")


def is_numbered(path: str) -> bool:
    return path.rpartition(".")[2].isdigit()


def enclosing(paths: Iterable[str]) -> str:
    """The smallest module that holds them all. A list of layers is no module that computes."""
    split = [path.split(".") for path in paths] or [[""]]
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*split, strict=False))]
    is_list = any(names[len(shared) :] and names[len(shared)].isdigit() for names in split)
    return ".".join(shared[:-1] if is_list else shared)


def match_paths(ours: Iterable[str], theirs: Sequence[str]) -> dict[str, str]:
    """For each of our paths, theirs with the longest common ending. The exporter's wrappers change the beginning."""

    def numbers(path: str) -> list[str]:
        return [name for name in path.split(".") if name.isdigit()]

    by_ending = defaultdict(list)
    for path in theirs:
        names = path.split(".")
        for start in range(len(names)):
            by_ending[".".join(names[start:])].append(path)
    matched = {}
    for path in ours:
        names = path.split(".")
        # The ending must reach back to the layer's number and the name of its list.
        last_start = next((max(at - 1, 0) for at, name in enumerate(names) if name.isdigit()), len(names) - 1)
        for start in range(last_start + 1):
            if alike := [other for other in by_ending[".".join(names[start:])] if numbers(other) == numbers(path)]:
                matched[path] = min(alike, key=lambda other: other.count("."))
                break
    return matched
