"""What `generate` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PerfMetrics:
    ttft_ms: float  # from the call to the first token, with preprocessing and vision
    tpot_ms: float | None  # mean time of each later step; None when there was none
    num_input_tokens: int
    num_generated_tokens: int

    @classmethod
    def from_clock(cls, started: float, steps: list[float], inputs: int, generated: int) -> "PerfMetrics":
        """`steps` holds the time, in seconds, at which each decoding step ended."""
        per_step = 1000 * (steps[-1] - steps[0]) / (len(steps) - 1) if len(steps) > 1 else None
        return cls(1000 * (steps[0] - started), per_step, inputs, generated)


@dataclass(frozen=True)
class DecodedResults:
    """One answer for each prompt. Its ids include the stop id, if one ended it."""

    texts: list[str]
    token_ids: list[list[int]]
    perf_metrics: PerfMetrics

    def __str__(self) -> str:
        return "\n".join(self.texts)
