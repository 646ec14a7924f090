"""What is asked of a build of GenAI. Its interpreter may be the user's own, with none of our dependencies."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from enabler_utils.core.jobs.protocol import Request

SIDE, NEW_TOKENS = 448, 16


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


class Speed(NamedTuple):
    prompt_tokens: int
    first_token_ms: float
    tokens_per_second: float


@dataclass(frozen=True)
class MeasureSpeed(Request[Speed]):
    export: Path
    device: str

    def perform(self) -> Speed:
        import numpy as np
        import openvino as ov
        import openvino_genai as genai

        pipeline = genai.VLMPipeline(self.export, self.device)
        lengths = {"max_new_tokens": NEW_TOKENS, "ignore_eos": True, "do_sample": False}
        for seed in range(2):  # the first request warms up, and another picture keeps the prefix cache out of it
            picture = np.random.RandomState(seed).randint(0, 256, (SIDE, SIDE, 3), np.uint8)
            metrics = pipeline.generate("Describe this image.", images=[ov.Tensor(picture)], **lengths).perf_metrics
        return Speed(metrics.get_num_input_tokens(), metrics.get_ttft().mean, metrics.get_throughput().mean)
