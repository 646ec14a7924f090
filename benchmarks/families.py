"""The table of family by stage: the real GenAI against optimum-intel, on tiny checkpoints.

python -m benchmarks.families [FAMILY]... [--why]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from enabler_utils.comparison.runners import compare_runners
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.traces.turn import Stage
from support.bench import runner, shared_bench

FAMILIES = ("llava", "llava_next", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma3", "gemma3n", "gemma4")
BACK_ENDS = ("genai", "genai-sdpa")


def probes_for(family):
    """Only `resized` needs a resize, so that the filter's difference does not hide others."""
    geometry = geometry_of(runner("genai", family).files)
    native = [side * (2 if geometry.most_tiles > 1 else 1) for side in geometry.native]  # a full grid of tiles
    first, second = card(*native), card(*native, seed=1)
    return [
        Probe.ask("image", first, "what is it", max_new_tokens=4),
        Probe.ask("text", "hello there", max_new_tokens=4),
        Probe.ask("two-images", first, second, "what differs", max_new_tokens=4),
        Probe.ask("resized", card(90, 301), "what is it", max_new_tokens=4),
        Probe("chat", (Turn((first, "hi"), 3), Turn(("more",), 3), Turn((second, "and this"), 3)), chat=True),
    ]


def compare_family(family):
    """The export's comparison, then one for each back end."""
    pairs = [("transformers", "optimum"), *(("optimum", name) for name in BACK_ENDS)]
    comparisons, probes = [], probes_for(family)
    with shared_bench() as bench:
        for reference, candidate in pairs:
            comparison = compare_runners(bench, runner(reference, family), runner(candidate, family), probes)
            comparisons.append(diagnose(bench, comparison))
    return comparisons


def differences(comparison):
    found = (compared.describe_divergence() for compared in comparison.probes)
    return {first["probe"]: first for first in found if first}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=FAMILIES, metavar="FAMILY")
    parser.add_argument("--why", action="store_true", help="print the evidence for each difference")
    arguments = parser.parse_args()
    print("| Family | Back end | " + " | ".join(Stage) + " | Probes that diverge |\n" + "|---" * 10 + "|")
    for family in arguments.families:
        export, *ports = compare_family(family)
        if not export.verdict.passes:
            found = "; ".join(f"{name}: {first['observed']}" for name, first in differences(export).items())
            print(f"{family}: {export.title} is {export.verdict}: {found or export.blocker}", file=sys.stderr)
        for comparison in ports:
            image, found = comparison["image"], differences(comparison)
            cells = [f"`{family}`", image.candidate.info.get("backend", "none"), *(r.verdict for r in image.stages)]
            listed = "; ".join(f"{name}: `{first['cause']}`" for name, first in found.items())
            print("| " + " | ".join([*cells, listed or "none"]) + " |", flush=True)
            if comparison.blocker:
                print(f"{family}: {comparison.title} is blocked: {comparison.blocker}", file=sys.stderr)
            for name, first in found.items() if arguments.why else ():
                print(f"    {name}, at {first['stage']}: {first['evidence']}")


if __name__ == "__main__":
    main()
