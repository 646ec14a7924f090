"""Runs every condition of serving on GenAI's families, and prints the table of docs/serving.md.

python -m benchmarks.serving [--runner genai] [FAMILY...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from enabler_utils.playbook.serving.conditions import with_conditions
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.serving.conditions import CONDITIONS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from support import tiny

FAMILIES = (
    *("gemma3", "gemma3n", "gemma4", "gemma4_unified", "llava", "llava_next", "llava_next_video", "muse_glimmer"),
    *("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "qwen3_5_moe", "qwen3_omni_moe"),
)
_NAMES = [name for name, condition in CONDITIONS.items() if condition.in_suite and name != "adapter-switch"]


def main(families: list[str], runners: list[str]) -> None:
    for family in families:
        for name in runners:
            runner = Runner(name, tiny.export(family))
            with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), progress=lambda _: None) as bench:
                found = with_conditions(bench, Comparison(runner, runner, ()), _NAMES)
            print(
                f"{family}, {name}: {sum(one.verdict is Verdict.MATCH for one in found.conditions)} agree", flush=True
            )
            for one in found.conditions:
                if one.verdict is Verdict.NOT_APPLICABLE and runner.kind.paged:
                    print(f"  {one.name} was not run, since {one.detail}")
            for compared in found.probes:
                first = compared.describe_divergence()
                said = "{stage} ({cause}): {evidence}".format(**first) if first else compared.blocker
                print(f"  {compared.probe.name} is {compared.verdict}: {said}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("families", nargs="*", default=FAMILIES)
    parser.add_argument("--runner", action="append")
    given = parser.parse_args()
    main(given.families, given.runner or ["genai", "genai-sdpa"])
