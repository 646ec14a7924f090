"""What each step leaves behind, and whether it still holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from enabler_utils.core.storage import Corrupt, read_sealed, write_sealed

STEPS = {
    1: ("01_design", "Design"),
    2: ("02_text_only", "Text only"),
    3: ("03_image_text", "Image and text"),
    4: ("04_test_coverage", "Test coverage"),
    5: ("05_review", "Review"),
}


@dataclass(frozen=True)
class Checkpoint:
    step: int
    status: Literal["passed", "failed", "blocked"]
    inputs: dict[str, str]  # a digest of each thing that the result depends on
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    comparisons: list[dict[str, Any]] = field(default_factory=list)
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    finished: str = ""
    seconds: float | None = None
    report: str | None = None
    accepted: int = 0  # how many entries of accepted_differences it needed

    def changed_inputs(self, current: dict[str, str]) -> list[str]:
        return [name for name in {**self.inputs, **current} if self.inputs.get(name) != current.get(name)]

    def save(self, folder: Path) -> None:
        write_sealed(checkpoint_path(folder, self.step), _ADAPTER.dump_python(self, mode="json"))


_ADAPTER = TypeAdapter(Checkpoint)


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / "checkpoints" / f"{STEPS[step][0]}.json"


def load_checkpoint(folder: Path, step: int) -> Checkpoint | None:
    """None for one that is missing, damaged or edited."""
    try:
        return _ADAPTER.validate_python(read_sealed(checkpoint_path(folder, step)))
    except (Corrupt, ValidationError):
        return None
