"""The memory and disk that an export and its check need, held against what this machine has."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.memory import free_memory, total_memory
from enabler_utils.core.progress import announce
from enabler_utils.errors import Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.stored_weights import half_matrices, stored_tensors

_GB = 1e9
_LIBRARIES = 1.5 * _GB  # and the tensors of a probe
_WORTH_SAYING = 4 * _GB


@dataclass(frozen=True)
class Need:
    weights: float  # bytes, which must fit in memory at once
    disk: float

    @property
    def memory(self) -> float:
        return 1.2 * self.weights + _LIBRARIES

    def __str__(self) -> str:
        return f"about {self.memory / _GB:,.1f} GB of memory and {self.disk / _GB:,.1f} GB of disk"


@dataclass(frozen=True)
class Room:
    memory: float  # with swap
    free_memory: float
    free_disk: float

    @classmethod
    def at(cls, target: Path) -> "Room":
        existing = next(folder for folder in target.absolute().parents if folder.exists())
        return cls(total_memory(), free_memory(), shutil.disk_usage(existing).free)

    def lack(self, need: Need) -> str | None:
        """What is certain not to fit."""
        if need.weights > self.memory:
            return f"this machine has {self.memory / _GB:,.1f} GB of memory"
        return f"only {self.free_disk / _GB:,.1f} GB of disk is free" if need.disk > self.free_disk else None


def need_of(checkpoint: ModelFiles, weight_format: str) -> Need:
    tensors, halves = stored_tensors(checkpoint), half_matrices(checkpoint)
    wide = 4 * sum(tensor.elements for tensor in tensors)
    as_stored = wide - 2 * sum(tensor.elements for tensor in tensors if tensor.shape in halves)
    # int8 and int4 are made from a whole export in the stored type, which is on disk meanwhile.
    disk = {"fp32": wide, "original": as_stored, "fp16": wide / 2, "int8": as_stored + wide / 4}
    return Need(wide if weight_format == "fp32" else as_stored, disk.get(weight_format, as_stored + wide / 8))


def check_room(checkpoint: ModelFiles, weight_format: str, room: Room) -> None:
    """Refuses an export that cannot fit, and says what a large one needs."""
    if checkpoint.config.get("quantization_config"):  # its tensors are packed, so their sizes tell little
        return
    need, original = need_of(checkpoint, weight_format), need_of(checkpoint, "original")
    advice = "Set twin to true to work on a tiny copy of the model."
    if weight_format == "fp32" and original.weights < need.weights and not room.lack(original):
        advice = (
            "Set weight_format to original, which keeps the stored 16 bits and still computes in float32: "
            f"it needs {original}. Or set twin to true to work on a tiny copy of the model."
        )
    needs = f"With weight_format {weight_format}, this model needs {need}"
    if lack := room.lack(need):
        raise Blocked(f"{needs}, and {lack}. {advice}")
    if need.memory > max(room.free_memory, _WORTH_SAYING):
        announce(f"{needs}. Only {room.free_memory / _GB:,.1f} GB of memory is free, so it may not finish. {advice}")
    elif need.memory > _WORTH_SAYING:
        announce(f"{needs}.")
