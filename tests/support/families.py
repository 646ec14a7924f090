"""The real GenAI against optimum-intel, and that against transformers, on each family's tiny checkpoint."""

import json
from dataclasses import replace

from enabler_utils.core import storage
from enabler_utils.core.links import link
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_job, run_exports
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.matrix.survey import survey_probes
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.runners import compare_runners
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


def compare_family(family):
    """The export's comparison, then one for each back end."""
    pairs = [("transformers", "optimum"), *(("optimum", name) for name in BACK_ENDS)]
    comparisons, probes = [], survey_probes(runner("optimum", family).files)
    with shared_bench() as bench:
        for pair in pairs:
            reference, candidate = (runner(name, family) for name in pair)
            comparison = compare_runners(bench, reference, candidate, probes)
            comparisons.append(diagnose(bench, comparison))
    return comparisons


def differences(comparison):
    found = (compared.describe_divergence() for compared in comparison.probes)
    return {first["probe"]: first for first in found if first}
