"""The uncompressed weights that an export may have come from. Runs in a child; files are mapped, not loaded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from safetensors import safe_open

from enabler_utils.models.files import ModelFiles


@dataclass(frozen=True, eq=False)
class Original:
    name: str
    users: frozenset[str]  # the operations that read it, whose names survive compression
    flat: Any  # a NumPy array or, since NumPy lacks bf16, a PyTorch tensor

    def values(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        piece = self.flat[start:stop]
        return piece if isinstance(piece, np.ndarray) else piece.float().numpy()


def users_of(node: ov.Node) -> frozenset[str]:
    return frozenset(port.get_node().get_friendly_name() for port in node.output(0).get_target_inputs())


@cache
def originals_by_size(folder: Path) -> dict[int, list[Original]]:
    """From an fp32 IR folder or a checkpoint."""
    found = defaultdict(list)
    for original in _in_ir(folder) if ModelFiles(folder).ir_parts else _in_checkpoint(folder):
        found[len(original.flat)].append(original)
    return found


def _in_ir(folder: Path) -> Iterator[Original]:
    for path in ModelFiles(folder).ir_parts.values():
        for node in ov.Core().read_model(path).get_ordered_ops():
            if node.get_type_name() == "Constant" and node.get_element_type() == ov.Type.f32:
                yield Original(node.get_friendly_name(), users_of(node), node.data.reshape(-1))


def _in_checkpoint(folder: Path) -> Iterator[Original]:
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            names = file.keys()
            for name in names:
                if (tensor := file.get_tensor(name)).is_floating_point():
                    yield Original(name, frozenset(), tensor.reshape(-1))
