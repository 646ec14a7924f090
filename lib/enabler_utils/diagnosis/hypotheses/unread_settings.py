"""GenAI does not read the file that holds the image settings."""

import json
from dataclasses import replace

from enabler_utils.core.links import link
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.diagnose import explain
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.settings import changed_settings
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.checks import Verdict

_OWN_FILE = "preprocessor_config.json"
_FIX = f"the export: copy the object `image_processor` of processor_config.json into a {_OWN_FILE} beside it"


@hypothesis("settings_ignored", Stage.PROCESSOR, prototype=_FIX, overrules=True)
def nested_image_settings(case: Case) -> Explanation | None:
    """transformers 5 nests them in processor_config.json. GenAI looks there only if it finds a video processor too."""
    files = case.candidate_files
    nested, read = files.processor_config.get("image_processor"), files.json(_OWN_FILE)
    is_unread = case.candidate.kind.uses_genai_build and "video_processor" not in files.processor_config
    if not nested or not is_unread or not changed_settings(nested, read):
        return None
    with scratch_folder(case.bench.folder / ".scratch") as scratch:
        (folder := scratch / "export").mkdir()
        for path in (path for path in files.folder.iterdir() if path.is_file() and path.name != _OWN_FILE):
            link(path, folder / path.name)
        (folder / _OWN_FILE).write_text(json.dumps(nested), encoding="utf-8")
        mended = replace(case.candidate, folder=folder)
        try:
            trace = case.run(mended, case.compared.probe, case.compared.reference)
            again = case.judged(case.compared.reference, trace)
            before, after = (result.decisive.error or float("inf") for result in (case.result, again))
            if not again.verdict.passes and not (again.verdict is Verdict.DIVERGED and after < before):
                return None
            rest = explain(replace(case, candidate=mended, result=again, memo={})) if again.diverged else None
        finally:
            case.bench.close()  # its worker holds files that are about to go
    taken = f"those of an outdated {_OWN_FILE}" if read else "its own defaults"
    evidence = (
        f"the image settings are nested in processor_config.json. GenAI ignored that file and took {taken}, so "
        f"{case.failed[0].detail}. With the settings in {_OWN_FILE}, {again.summary}"
    )
    also = {one.cause: one.evidence for one in ([rest, *rest.also] if rest else []) if one.cause != UNKNOWN}
    return Explanation(evidence, again.decisive.error or 0.0, also)
