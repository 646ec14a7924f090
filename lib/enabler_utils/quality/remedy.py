"""A script that compresses the language model again with its worst layers kept wider, and the trial of that script."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import digest
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.errors import Blocked
from enabler_utils.models.declarations import read_declaration
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.evaluation import Evaluation, evaluate_candidate
from enabler_utils.quality.loss import LayerCost, Loss
from enabler_utils.quality.weights import Rounding, narrowest
from enabler_utils.runners.identity import folder_digest

WIDE_SHARE = 0.2  # of the layers' weights, as with NNCF's ratio=0.8
_MARKER = "remedy.json"
_SCRIPT = """\
import re
import shutil

import nncf
import openvino as ov

FP32 = {uncompressed!r}
CANDIDATE = {candidate!r}
TARGET = {target!r}
KEPT_IN_INT8 = [
{modules}
]

model = ov.Core().read_model(f"{{FP32}}/openvino_language_model.xml")
for node in model.get_ops():  # NNCF's new nodes get names of this form too, and it raises on a name that occurs twice
    if re.fullmatch(rf"{{node.get_type_name()}}_\\d+", node.friendly_name):
        node.friendly_name += "_exported"
model = nncf.compress_weights(
    model,
    mode=nncf.CompressWeightsMode.{mode},
    group_size={group_size},
    ignored_scope=nncf.IgnoredScope(patterns=[f".*{{re.escape(name)}}/.*" for name in KEPT_IN_INT8]),
    advanced_parameters=nncf.AdvancedCompressionParameters(group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST),
)
model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)  # those that were ignored
if model.has_rt_info("runtime_options"):
    del model.get_rt_info()["runtime_options"]
for name, value in {options!r}.items():  # as in the candidate
    model.set_rt_info(value, ["runtime_options", name])
left_out = shutil.ignore_patterns("openvino_language_model.*", "openvino_config.json", "export.*", "remedy.json")
shutil.copytree(CANDIDATE, TARGET, ignore=left_out, dirs_exist_ok=True)
ov.save_model(model, f"{{TARGET}}/openvino_language_model.xml", compress_to_fp16=False)
"""


@dataclass(frozen=True)
class Trial:
    """Both exports, on samples that had no part in the choice of the layers."""

    before: Evaluation
    after: Evaluation


@dataclass(frozen=True)
class Remedy:
    wide: tuple[LayerCost, ...]
    rounding: Rounding
    uncompressed: Path
    candidate: Path
    target: Path
    trial: Trial | None = None

    def script(self, target: Path | None = None) -> str:
        return _SCRIPT.format(
            uncompressed=str(self.uncompressed.absolute()),
            candidate=str(self.candidate.absolute()),
            target=str((target or self.target).absolute()),
            modules="\n".join(f"    {json.dumps(layer.matrix.module)}," for layer in self.wide),
            mode="INT4_SYM" if self.rounding.symmetric else "INT4_ASYM",
            group_size=self.rounding.group_size,
            options=read_declaration(self.candidate / "openvino_language_model.xml").runtime_options,
        )


def choose_remedy(loss: Loss, candidate: Path, uncompressed: Path | None, work: Path) -> Remedy | None:
    """The layers that save most for each byte. An export that keeps more of them wide already keeps its size."""
    matrices = [layer.matrix for layer in loss.layers]
    if not uncompressed or not matrices or (rounding := narrowest(matrices)).bits != 4:
        return None
    kept = sum(matrix.elements for matrix in matrices if matrix.rounding.bits > 4)
    room, wide = max(WIDE_SHARE * sum(matrix.elements for matrix in matrices), kept), []
    for layer in sorted(loss.layers, key=lambda layer: -layer.kl_divergence / layer.matrix.elements):
        if layer.matrix.elements <= room:
            room -= layer.matrix.elements
            wide.append(layer)
    name = digest([str(candidate.absolute()), sorted(layer.matrix.module for layer in wide)])[:8]
    return Remedy(tuple(wide), rounding, uncompressed, candidate, work / f"remedy-{name}") if wide else None


@dataclass(frozen=True)
class RunScript(Request[None]):
    source: str

    def perform(self) -> None:
        exec(self.source, {"__name__": "__main__"})


def try_remedy(answers: Answers, evaluation: Evaluation, loss: Loss, remedy: Remedy) -> Remedy:
    """Runs the very script that is shown."""
    if not (held_out := tuple(sample for sample in evaluation.samples if sample.name in loss.held_out)):
        raise Blocked("The remedy cannot be measured, since no sample is left that did not help to choose it.")
    answers.bench.close()
    key = {"script": remedy.script(), "from": [folder_digest(one) for one in (remedy.uncompressed, remedy.candidate)]}
    job = FolderJob(remedy.target.absolute(), key, lambda folder: RunScript(remedy.script(folder)))
    log = answers.bench.folder / "logs" / "remedy.log"
    make_folders([job], _MARKER, None, log, "Compressing again, with the worst layers kept in int8")
    dataset = replace(evaluation.dataset, probes=tuple(sample.expected.probe for sample in held_out))
    candidate, observed = (replace(one, folder=remedy.target) for one in (evaluation.candidate, evaluation.observed))
    stand_in = None if observed == candidate else observed
    after = evaluate_candidate(answers, evaluation.reference, candidate, dataset, evaluation.thresholds, stand_in)
    return replace(remedy, trial=Trial(replace(evaluation, dataset=dataset, samples=held_out), after))
