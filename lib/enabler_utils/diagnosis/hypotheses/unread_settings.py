"""GenAI does not read the file that holds the image settings."""

from dataclasses import replace

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.diagnose import explain
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.mend import Mend, overlay
from enabler_utils.diagnosis.mend.settings import as_json
from enabler_utils.diagnosis.settings import IMAGES
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN

_FIX = f"the export: copy the object `image_processor` of processor_config.json into a {IMAGES} beside it"


def _copy_them_out(case: Case) -> list[Mend]:
    files = case.candidate_files
    if files.preprocessor_config or not (nested := files.processor_config.get("image_processor")):
        return []
    return [Mend("Copied the nested image settings to the file that GenAI reads", {IMAGES: as_json(nested)})]


@hypothesis("settings_ignored", Stage.PROCESSOR, prototype=_FIX, overrules=True)
def settings_ignored(case: Case) -> Explanation | None:
    """The image settings are only nested in `processor_config.json`, so GenAI takes its own defaults."""
    if not (mends := _copy_them_out(case)):
        return None
    with scratch_folder(case.bench.folder / ".scratch") as scratch, case.bench:  # its worker holds the files
        mended = replace(case.candidate, folder=overlay(case.candidate.folder, mends[0].files, scratch / "export"))
        again = case.judged(case.compared.reference, case.run(mended, case.compared.probe, case.compared.reference))
        before, after = (result.decisive.error or float("inf") for result in (case.result, again))
        if not again.verdict.passes and not (again.diverged and after < before):
            return None
        rest = explain(replace(case, candidate=mended, result=again, memo={})) if again.diverged else None
    evidence = (
        "the image settings are nested in processor_config.json. GenAI ignored that file and took its own defaults, so "
        f"{case.failed[0].detail}. With the settings in {IMAGES}, {again.summary}"
    )
    also = {one.cause: one.evidence for one in ([rest, *rest.also] if rest else []) if one.cause != UNKNOWN}
    return Explanation(evidence, again.decisive.error or 0.0, also)


settings_ignored.repair(_copy_them_out)
