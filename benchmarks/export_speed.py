"""Tokens per second of our own export against optimum-intel's, on the trained SmolVLM, as a ratio within one run.

python -m benchmarks.export_speed [FOLDER]
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import openvino as ov

from enabler_utils.models.export import export_facts
from enabler_utils.playbook.export import export_to
from enabler_utils.playbook.parameters import parse_parameters

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT, ROUNDS, LOADS = 128, 150, 3


def stepper(folder):
    """Gives the seconds of the next step: first the prefill, and then one token each."""
    request = ov.compile_model(folder / "openvino_language_model.xml", "CPU").create_infer_request()
    width = request.get_compiled_model().input("inputs_embeds").get_partial_shape()[2].get_length()
    rows = np.random.default_rng(0).normal(0, 0.1, (1, PROMPT + ROUNDS, width)).astype(np.float32)
    for start, end in [(0, PROMPT), *((at, at + 1) for at in range(PROMPT, PROMPT + ROUNDS))]:
        inputs = {"inputs_embeds": rows[:, start:end].copy(), "position_ids": np.arange(start, end)[None]}
        inputs |= {"attention_mask": np.ones((1, end), np.int64), "beam_idx": np.zeros(1, np.int32)}
        started = time.perf_counter()
        request.infer(inputs, share_outputs=True)
        yield time.perf_counter() - started


def speeds(ours, theirs):
    """The two take turns, under the same load, and each goes first once. One loading may be luckier than another."""
    for order in (1, -1):
        _, *pairs = zip(*map(stepper, (ours, theirs)[::order]), strict=True)
        yield statistics.median(second / first for first, second in pairs) ** order


if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else "build/export-speed")
    for exporter in ("enabler", "auto"):
        started = time.monotonic()
        export_to(parse_parameters({"model_id": MODEL, "exporter": exporter}), root / exporter)
        print(f"exporter {exporter}: {time.monotonic() - started:.0f} s", flush=True)
    print(export_facts(root / "enabler"))
    for title, other in {"optimum-intel's": "auto", "itself, which shows the noise": "enabler"}.items():
        ratios = [ratio for _ in range(LOADS) for ratio in speeds(root / "enabler", root / other)]
        low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
        print(f"Tokens per second, ours / {title}: {middle:.2f} (from {low:.2f} to {high:.2f})")
