"""The prototype's first token and decoding speed, as ratios to optimum-intel and to GenAI's engine.

    python benchmarks/prototype_speed.py [IR_DIR] [--repeats N] [--new-tokens N]

All three run the same export with OpenVINO's default settings, in turn within each repeat, so that a change in the
machine's load falls on all alike. The first token's time starts at the decoded picture and the prompt's text.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import numpy as np
from optimum.intel import OVModelForVisualCausalLM
from PIL import Image
from transformers import AutoProcessor, StoppingCriteriaList

from enabler_utils.core import storage
from enabler_utils.core.progress import track
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.source import resolve_model
from enabler_utils.prototype import VLMPipeline

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPT = "Describe the picture in detail."
Timing = tuple[float, float, list[int]]  # milliseconds to the first token, tokens per second, ids
Runner = Callable[[np.ndarray, int], Timing]


def wide_picture() -> np.ndarray:
    """Four tiles and a thumbnail for SmolVLM."""
    rows, columns = np.mgrid[:300, :1300]
    return np.stack([rows * 255 // 300, columns * 255 // 1300, (rows // 50 + columns // 50) % 2 * 255], -1).astype(
        "uint8"
    )


def prototype(folder: Path, backend: str) -> Runner:
    pipeline = VLMPipeline(folder, backend=backend)

    def run(image: np.ndarray, tokens: int) -> Timing:
        result = pipeline.generate(PROMPT, [image], max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)
        return result.perf_metrics.ttft_ms, 1000 / (result.perf_metrics.tpot_ms or 0), result.token_ids[0]

    return run


def optimum(folder: Path) -> Runner:
    model, processor = OVModelForVisualCausalLM.from_pretrained(folder), AutoProcessor.from_pretrained(folder)

    def run(image: np.ndarray, tokens: int) -> Timing:
        clock = [time.perf_counter()]

        def tick(*_: object, **__: object) -> bool:
            clock.append(time.perf_counter())
            return False

        inputs = model.preprocess_inputs(PROMPT, Image.fromarray(image), processor=processor)
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        ids = model.generate(**inputs, **lengths, do_sample=False, stopping_criteria=StoppingCriteriaList([tick]))
        return 1000 * (clock[1] - clock[0]), (tokens - 1) / (clock[-1] - clock[1]), ids[0, -tokens:].tolist()

    return run


def exported(model: str) -> Path:
    source = resolve_model(model)
    target = storage.cache_dir() / "benchmarks" / storage.safe_name(source.name)
    return export_model(source, target, environment=environment_for(source.files), log=target.parent / "export.log")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--repeats", type=int, default=6)  # each order of the three once
    parser.add_argument("--new-tokens", type=int, default=64)
    arguments = parser.parse_args()

    folder, image = exported(arguments.model), wide_picture()
    runners = {
        "prototype": prototype(folder, "stateful"),
        "optimum": optimum(folder),
        "engine": prototype(folder, "paged"),
    }
    for run in runners.values():
        run(image, 2)  # the first call builds kernels
    timings: dict[str, list[Timing]] = {name: [] for name in runners}
    for order in track(
        itertools.islice(itertools.cycle(itertools.permutations(runners)), arguments.repeats), "Repeats"
    ):
        for name in order:
            timings[name].append(runners[name](image, arguments.new_tokens))

    for name, runs in timings.items():
        first, speed = (statistics.median(run[column] for run in runs) for column in (0, 1))
        same = runs[0][2] == timings["optimum"][0][2]
        print(
            f"{name:10} first token {first:6.0f} ms, {speed:5.1f} tokens/s, ids {'as' if same else 'unlike'} optimum's"
        )

    all_met = True
    targets = [
        ("first-token time", 0, "optimum", 0, 1),
        ("tokens/s", 1, "optimum", 1.1, np.inf),
        ("tokens/s", 1, "engine", 0.9, np.inf),
    ]
    for label, column, other, lowest, highest in targets:
        ratios = [
            ours[column] / theirs[column] for ours, theirs in zip(timings["prototype"], timings[other], strict=True)
        ]
        median = statistics.median(ratios)
        met = lowest <= median <= highest
        all_met &= met
        target = f"at least {lowest}" if lowest else f"at most {highest}"
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{label} against {other}: {median:.2f}x ({spread}), target {target}: {'met' if met else 'MISSED'}")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
