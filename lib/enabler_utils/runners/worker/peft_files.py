"""The names in a PEFT adapter's file. Standard library only."""

import json
from pathlib import Path

PREFIX = "base_model.model."


def tensor_names(weights: Path) -> list[str]:
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return sorted(set(header) - {"__metadata__"})
