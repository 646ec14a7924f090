"""`python -m benchmarks.layers`, from the repository's root. The exit status is 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

# The candidate that is quickest to start and has no fault of its own on the probe.
CANDIDATES = {
    "llava": "genai-sdpa",
    "idefics3": "prototype",
    "mistral3": "prototype",
    "qwen2_5_vl": "genai-sdpa",
    "gemma3": "genai",
    "got_ocr2": "prototype",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.layers", description=__doc__)
    parser.add_argument("families", nargs="*", default=list(CANDIDATES), metavar="FAMILY")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="mutations with an effect, for each family and reference")
    parser.add_argument("--references", nargs="+", default=["transformers", "optimum"])
    options = parser.parse_args()
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))  # the tiny models are built there
    from benchmarks.layers import trials

    from enabler_utils.runners.bench import Bench
    from support.bench import runner, shared_bench

    counts = {reference: Counter[str]() for reference in options.references}
    for family in options.families:
        for reference, counted in counts.items():
            sides, left = (runner(reference, family), runner(CANDIDATES[family], family)), options.count
            with tempfile.TemporaryDirectory() as folder, shared_bench() as shared:
                bench = Bench(Path(folder), progress=lambda _: None)
                for one in trials.run_trials(bench, shared, *sides, f"{options.seed} {family} {reference}"):
                    counted[one.grade] += 1
                    if one.grade == trials.NO_EFFECT:
                        continue
                    print(
                        f"{one.grade:<15}{family}, {reference}, {one.part}: {one.mutation} -> {one.layer}", flush=True
                    )
                    if one.grade != trials.RIGHT:
                        print(f"{'':<15}{one.evidence}")
                    if not (left := left - 1):
                        break
    for reference, counted in counts.items():
        print(f"Against {reference}:", ", ".join(f"{counted[g]} {g}" for g in (*trials.GRADES, trials.NO_EFFECT)))
    total = sum(counts.values(), Counter[str]())
    met = not total[trials.WRONG] and total[trials.RIGHT] >= 0.95 * sum(total[grade] for grade in trials.GRADES)
    print(f"Targets {'met' if met else 'MISSED'}, with seed {options.seed}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
