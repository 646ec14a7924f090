"""Traces on disk, in format 2, and those of format 1. See docs/api.md."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from enabler_utils.core.storage import Corrupt, file_digest, read_sealed, staged_folder, write_sealed
from enabler_utils.runners.traces.assembly import assemble_turn
from enabler_utils.runners.traces.calls import Call, Packed
from enabler_utils.runners.traces.turn import LazyTensors, Origin, TurnTrace

_RECORD, _TENSORS = "trace.json", "tensors.safetensors"


@dataclass(frozen=True)
class Recording:
    """One turn as a worker saw it."""

    calls: Sequence[Call]
    ids: list[int] | None
    text: str | None
    continues_chat: bool
    new_pictures: bool  # or videos
    placeholders: Sequence[int] | None = None  # the ids for image and for video, in a probe that has video
    rules: Sequence[dict[str, Any]] = ()  # the fields of the model's own `TensorRule`s


@lru_cache(maxsize=4)
def _opened(path: Path, _checksum: str) -> Any:
    return safetensors.safe_open(path, "np")


@dataclass(frozen=True)
class _File:
    path: Path
    checksum: str

    def read(self, name: str) -> np.ndarray:
        """Each time anew, so that holding many traces costs no memory."""
        return _opened(self.path, self.checksum).get_tensor(name)


@dataclass(frozen=True)
class _OnDisk:
    file: _File
    name: str
    dtype: str
    shape: tuple[int, ...]
    has_runs: bool
    has_palette: bool

    def array(self) -> np.ndarray:
        runs = self.file.read(f"{self.name}.runs") if self.has_runs else None
        palette = self.file.read(f"{self.name}.palette") if self.has_palette else None
        return Packed(self.dtype, self.shape, self.file.read(self.name), runs, palette).array()


def write_turns(folder: Path, header: dict[str, Any], turns: Sequence[Recording]) -> None:
    """Equal tensors are stored once."""
    arrays: dict[str, np.ndarray] = {}
    described: dict[str, dict[str, Any]] = {}
    names: dict[int, str] = {}

    def name_of(tensor: Any) -> str:
        if id(tensor) not in names:
            content = hashlib.sha256(repr((tensor.dtype, tensor.shape)).encode())
            pieces = {"": tensor.values, ".runs": tensor.runs, ".palette": tensor.palette}
            pieces = {suffix: piece for suffix, piece in pieces.items() if piece is not None}
            for piece in pieces.values():
                content.update(piece.data)
            name = names[id(tensor)] = content.hexdigest()[:20]
            arrays.update({name + suffix: piece for suffix, piece in pieces.items()})
            packing = {"has_runs": ".runs" in pieces, "has_palette": ".palette" in pieces}
            described[name] = {"dtype": tensor.dtype, "shape": tensor.shape, **packing}
        return names[id(tensor)]

    def listed(call: Call) -> dict[str, Any]:
        return {**vars(call), "tensors": {name: name_of(tensor) for name, tensor in call.tensors.items()}}

    content = {**header, "turns": [{**vars(turn), "calls": list(map(listed, turn.calls))} for turn in turns]}
    with staged_folder(folder) as staging:
        try:
            safetensors.numpy.save_file(arrays, staging / _TENSORS)
        except safetensors.SafetensorError as error:  # such as a full disk
            raise OSError(f"{folder} cannot be written: {error}") from error
        checksum = file_digest(staging / _TENSORS)
        write_sealed(staging / _RECORD, {**content, "tensors": described, "tensors_sha256": checksum})


def read_turns(folder: Path) -> tuple[dict[str, Any], list[TurnTrace]]:
    """Raises `Corrupt` unless the trace is there and whole."""
    record = read_sealed(folder / _RECORD)
    file = _File(folder / _TENSORS, record["tensors_sha256"])
    try:
        if file_digest(file.path) != file.checksum:
            raise Corrupt(f"{file.path} does not have its recorded checksum")
    except OSError as error:
        raise Corrupt(f"{file.path} cannot be read: {error}") from error
    return record, _from_calls(record, file) if "tensors" in record else _from_stages(record, file)


def _from_calls(record: dict[str, Any], file: _File) -> list[TurnTrace]:
    tensors = {
        name: _OnDisk(file, name, kept["dtype"], tuple(kept["shape"]), kept["has_runs"], kept.get("has_palette", False))
        for name, kept in record["tensors"].items()
    }
    turns: list[TurnTrace] = []
    for turn in record["turns"]:
        calls = [
            Call(call["part"], call["step"], {label: tensors[name] for label, name in call["tensors"].items()})
            for call in turn["calls"]
        ]
        turns.append(assemble_turn(**{**turn, "calls": calls}, previous=turns[-1] if turns else None))
    return turns


def _from_stages(record: dict[str, Any], file: _File) -> list[TurnTrace]:
    """Format 1 kept the stages, and no calls."""
    return [
        TurnTrace(
            **{
                **turn,
                "tensors": LazyTensors({key: partial(file.read, f"{index}/{key}") for key in turn["tensors"]}),
                "origins": {key: Origin(**origin) for key, origin in turn["origins"].items()},
            }
        )
        for index, turn in enumerate(record["turns"])
    ]
