"""One turn of a trace, by stage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from enabler_utils.core.ir.parts import Role, role_of
from enabler_utils.models.traits import TensorRule
from enabler_utils.runners.traces.calls import Call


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
class TurnTrace:
    """Tensors are keyed `<stage>/<name>`, with tokens or tiles on the first axis. See docs/api.md."""

    tensors: Mapping[str, np.ndarray]
    origins: dict[str, Origin] = field(default_factory=dict)
    text: str | None = None  # None when the turn did not finish
    offset: int = 0  # positions already in the cache, which the language model was not fed again
    prefill_rows: int = 0
    rows_per_step: list[int] = field(default_factory=list)  # after the prefill; more than one with beams
    vocabulary: int = 0
    calls: Sequence[Call] = field(default=(), repr=False)  # of which the tensors are a view; format 1 kept none
    rules: tuple[TensorRule, ...] = field(default=(), repr=False)  # the model's own, by which that view was made

    def names(self, stage: Stage) -> list[str]:
        return [key for key in self.tensors if key.startswith(f"{stage}/")]

    @property
    def rows_without_ids(self) -> int:
        """Of the context: images that were put between the embedded text, or for which one placeholder stands."""
        return max(self.offset + self.prefill_rows - len(self.tensors["tokens/ids"]), 0)

    @property
    def ids(self) -> list[int] | None:
        """The generated ids, where the runner shows them."""
        return self.tensors["generation/ids"].tolist() if "generation/ids" in self.tensors else None


class LazyTensors(Mapping[str, np.ndarray]):
    """Made on each access, so that holding many traces costs no memory."""

    def __init__(self, makers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._makers = makers

    def __getitem__(self, key: str) -> np.ndarray:
        return self._makers[key]()

    def __contains__(self, key: object) -> bool:
        return key in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
