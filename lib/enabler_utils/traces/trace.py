"""A saved trace: one runner's pass over one probe."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy

from enabler_utils.ir.parts import Role, role_of
from enabler_utils.storage import Corrupt, file_digest, read_sealed, staged_folder, write_sealed

_RECORD, _TENSORS = "trace.json", "tensors.safetensors"


class Stage(StrEnum):
    """In the order compared."""

    TOKENS = "tokens"
    PROCESSOR = "processor"
    VISION = "vision"
    PLACEMENT = "placement"
    LM_INPUTS = "lm_inputs"
    LOGITS = "logits"
    GENERATION = "generation"


def stage_of_part(part: str) -> Stage | None:
    """The stage at which the output of a sub-model is judged. None for one that no probe runs."""
    stages = {Role.LANGUAGE: Stage.LOGITS, Role.TEXT: Stage.LM_INPUTS, Role.VISION: Stage.VISION}
    return stages.get(role_of(part))


@dataclass(frozen=True)
class Origin:
    """Where a stored tensor was observed."""

    label: str
    dtype: str
    shape: list[int]  # of the first call
    fresh_rows: int  # how many of the last rows passed in this turn; the others are kept from earlier turns


@dataclass(frozen=True)
class Failure:
    """Why a trace ends early. `refused` and `raised` are the implementation's own answer; the others are no answer."""

    kind: Literal["refused", "raised", "load", "crash", "hang"]
    message: str
    log: str = ""


@dataclass
class TurnTrace:
    """Tensors are keyed `<stage>/<name>`, with tokens or tiles on the first axis. See docs/formats.md."""

    tensors: Mapping[str, np.ndarray]
    origins: dict[str, Origin] = field(default_factory=dict)
    text: str | None = None  # None when the turn did not finish
    offset: int = 0  # positions already in the cache, which the language model was not fed again
    prefill_rows: int = 0
    rows_per_step: list[int] = field(default_factory=list)  # after the prefill; more than one with beams
    vocabulary: int = 0

    def names(self, stage: Stage) -> list[str]:
        return [key for key in self.tensors if key.startswith(f"{stage}/")]

    @property
    def ids(self) -> list[int] | None:
        """The generated ids, where the runner shows them."""
        return self.tensors["generation/ids"].tolist() if "generation/ids" in self.tensors else None


class _TensorsOnDisk(Mapping[str, np.ndarray]):
    """Read on each access, so that holding many traces costs no memory."""

    def __init__(self, path: Path, turn: int, names: list[str]) -> None:
        self._path, self._turn, self._names = path, turn, names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        with safetensors.safe_open(self._path, "np") as file:
            return file.get_tensor(f"{self._turn}/{name}")

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass
class Trace:
    runner: str
    probe: str
    turns: list[TurnTrace]
    info: dict[str, Any] = field(default_factory=dict)  # library versions, back end, settings in force, timings
    failure: Failure | None = None
    folder: Path | None = None
    checksum: str = ""

    def save(self, folder: Path) -> "Trace":
        """Store the trace whole or not at all, and return it as read back."""
        tensors = {
            f"{index}/{name}": np.ascontiguousarray(array)
            for index, turn in enumerate(self.turns)
            for name, array in turn.tensors.items()
        }
        turns = [
            {**vars(turn), "tensors": list(turn.tensors), "origins": {k: asdict(o) for k, o in turn.origins.items()}}
            for turn in self.turns
        ]
        with staged_folder(folder) as staging:
            try:
                safetensors.numpy.save_file(tensors, staging / _TENSORS)
            except safetensors.SafetensorError as error:  # such as a full disk
                raise OSError(f"{folder} cannot be written: {error}") from error
            content = {
                "runner": self.runner,
                "probe": self.probe,
                "info": self.info,
                "failure": self.failure and asdict(self.failure),
                "turns": turns,
                "tensors_sha256": file_digest(staging / _TENSORS),
            }
            write_sealed(staging / _RECORD, content)
        return Trace.load(folder)

    @classmethod
    def load(cls, folder: Path) -> "Trace":
        """Raises `Corrupt` unless the trace is there and whole."""
        record = read_sealed(folder / _RECORD)
        try:
            if file_digest(folder / _TENSORS) != record["tensors_sha256"]:
                raise Corrupt(f"{folder / _TENSORS} does not have its recorded checksum")
        except OSError as error:
            raise Corrupt(f"{folder / _TENSORS} cannot be read: {error}") from error
        turns = [
            TurnTrace(
                **{
                    **turn,
                    "tensors": _TensorsOnDisk(folder / _TENSORS, index, turn["tensors"]),
                    "origins": {name: Origin(**origin) for name, origin in turn["origins"].items()},
                }
            )
            for index, turn in enumerate(record["turns"])
        ]
        failure = Failure(**record["failure"]) if record["failure"] else None
        return cls(record["runner"], record["probe"], turns, record["info"], failure, folder, record["tensors_sha256"])
