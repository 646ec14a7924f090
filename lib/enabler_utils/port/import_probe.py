"""What an interpreter really loads as `openvino_genai`. It may be the user's own: standard library only."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from enabler_utils.core.jobs.protocol import Request


def _loaded_binaries(package: Path) -> list[Path]:
    """On Linux, the libraries that the loader chose. Elsewhere it takes the ones beside the module."""
    maps = Path("/proc/self/maps")
    if maps.exists():
        files = {Path(line[line.index("/") :]) for line in maps.read_text().splitlines() if "/" in line}
    else:
        files = set(package.iterdir())
    suffixes = {".so", ".dll", ".pyd", ".dylib"}
    return sorted(file for file in files if "openvino_genai" in file.name and suffixes & set(file.suffixes))


class Loaded(NamedTuple):
    package: Path
    version: str
    binaries: list[Path]


@dataclass(frozen=True)
class ImportGenAI(Request[Loaded]):
    def perform(self) -> Loaded:
        module = importlib.import_module("openvino_genai")
        package = Path(str(module.__file__)).resolve().parent
        return Loaded(package, str(getattr(module, "__version__", "unknown")), _loaded_binaries(package))
