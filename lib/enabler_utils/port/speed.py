"""The speed of the real VLMPipeline, with no taps. This may run in the user's own interpreter."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from enabler_utils.core.jobs.protocol import Request

SIDE, NEW_TOKENS = 448, 16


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
