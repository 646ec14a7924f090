"""The table of family by stage: the real GenAI against optimum-intel, on tiny checkpoints.

python -m benchmarks.families [FAMILY]... [--why] [--own-code FOLDER]
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from enabler_utils import storage
from enabler_utils.comparison.runners import compare_runners
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.families.registry import genai_families
from enabler_utils.links import link
from enabler_utils.model.environment import environment_for
from enabler_utils.model.export import export_job, run_exports
from enabler_utils.model.source import resolve_model
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.runner import Runner
from enabler_utils.traces.turn import Stage
from support import tiny
from support.bench import runner as tiny_runner
from support.bench import shared_bench

BACK_ENDS = ("genai", "genai-sdpa")
STAND_INS = {"phi4mm": "phi4_multimodal"}  # transformers' own edition, whose export has the same parts
CANNOT_RUN = {
    "qwen3_omni": "neither transformers nor optimum-intel has this type",
    "videochat_flash_qwen": "GenAI takes only video for it, and its reference is code of its own",
}


class NotRun(Exception):
    pass


def runner(name, family, own_code=None, **options):
    """`own_code` holds a checkpoint for each family that brings its own code, in a folder of the family's name."""
    if own_code and (checkpoint := own_code / family).is_dir():
        source = resolve_model(str(checkpoint), trust_remote_code=True)
        environment, export = environment_for(source.files), own_code / f"{family}-fp32"
        job = export_job(source, export, "fp32", environment, trust_remote_code=True)
        run_exports([job], environment, own_code / f"{family}.log", f"Exporting {family}", online=True)
        made = Runner(name, checkpoint if name == "transformers" else export, trust_remote_code=True)
        return replace(made, python_path=environment.python_path) if made.kind.uses_transformers else made
    if (stand_in := STAND_INS.get(family, family)) not in tiny.RECIPES:
        raise NotRun(CANNOT_RUN.get(family, "it needs its own code: give --own-code"))
    made = tiny_runner(name, stand_in)
    if options:
        made = replace(made, folder=(tiny.export if made.kind.runs_ir else tiny.checkpoint)(stand_in, **options))
    is_renamed = stand_in != family and made.kind.uses_genai_build
    return replace(made, folder=_renamed(made.files, family)) if is_renamed else made


def _renamed(export, model_type):
    target = export.folder.with_name(f"{export.folder.name}-as-{model_type}")
    with storage.staged_folder(target) as folder:
        for path in export.folder.iterdir():
            if path.name != "config.json":
                link(path, folder / path.name)
        (folder / "config.json").write_text(json.dumps(export.config | {"model_type": model_type}), encoding="utf-8")
    return target


def probes_for(files):
    """Only `resized` needs a resize, so that the filter's difference does not hide others."""
    geometry = geometry_of(files)
    native = [side * (2 if geometry.most_tiles > 1 else 1) for side in geometry.native]  # a full grid of tiles
    first, second = card(*native), card(*native, seed=1)
    return [
        Probe.ask("image", first, "what is it", max_new_tokens=4),
        Probe.ask("text", "hello there", max_new_tokens=4),
        Probe.ask("two-images", first, second, "what differs", max_new_tokens=4),
        Probe.ask("resized", card(90, 301), "what is it", max_new_tokens=4),
        Probe("chat", (Turn((first, "hi"), 3), Turn(("more",), 3), Turn((second, "and this"), 3)), chat=True),
    ]


def compare_family(family, own_code=None):
    """The export's comparison, then one for each back end."""
    pairs = [("transformers", "optimum"), *(("optimum", name) for name in BACK_ENDS)]
    comparisons, probes = [], probes_for(runner("optimum", family, own_code).files)
    with shared_bench() as bench:
        for pair in pairs:
            reference, candidate = (runner(name, family, own_code) for name in pair)
            comparison = compare_runners(bench, reference, candidate, probes)
            comparisons.append(diagnose(bench, comparison))
    return comparisons


def differences(comparison):
    found = (compared.describe_divergence() for compared in comparison.probes)
    return {first["probe"]: first for first in found if first}


def print_rows(family, own_code, why):
    export, *ports = compare_family(family, own_code)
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
        for name, first in found.items() if why else ():
            print(f"    {name}, at {first['stage']}: {first['evidence']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=sorted(genai_families()), metavar="FAMILY")
    parser.add_argument("--why", action="store_true", help="print the evidence for each difference")
    parser.add_argument(
        "--own-code", type=Path, metavar="FOLDER", help="run the checkpoint in FOLDER/FAMILY, and trust its code"
    )
    arguments = parser.parse_args()
    print("| Family | Back end | " + " | ".join(Stage) + " | Probes that diverge |\n" + "|---" * 10 + "|")
    for family in arguments.families:
        try:
            print_rows(family, arguments.own_code, arguments.why)
        except NotRun as reason:
            print(f"| `{family}` |" + " |" * (1 + len(Stage)) + f" Not run: {reason} |")


if __name__ == "__main__":
    main()
