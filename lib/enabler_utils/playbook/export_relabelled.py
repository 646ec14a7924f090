"""Finds a type that GenAI has, and that runs an unknown model rightly once its export bears that name."""

import filecmp
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from enabler_utils.core.links import link
from enabler_utils.core.storage import locked, staged_folder
from enabler_utils.core.store.edits import set_aside
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.registry import genai_families
from enabler_utils.models.traits import FIXED, STANDARD_INPUTS, STANDARD_PARTS
from enabler_utils.playbook.engine import compare_pair
from enabler_utils.playbook.matrix.survey import survey_probes
from enabler_utils.playbook.session import Session
from enabler_utils.runners.kinds import GENAI
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.results import Comparison


class Relabelled(NamedTuple):
    model_type: str
    folder: Path
    probes: int
    difference: str | None  # the first that was seen

    def __str__(self) -> str:
        if self.difference:
            return f"As {self.model_type!r}, GenAI does not run it rightly: {self.difference}"
        return (
            f"No port is needed. As {self.model_type!r}, the installed GenAI matches transformers at every stage on "
            f"{self.probes} probes. Load {self.folder}."
        )


def try_relabelling(session: Session) -> list[Relabelled]:
    """Each type that was tried. The last is the one that works, if any does."""
    tried: list[Relabelled] = []
    if not session.has_checkpoint or session.by_optimum:
        return tried
    export, layout = session.export, layout_of(session.export.folder)
    back_ends = [str(GENAI.other_back_end), *[GENAI.name] * (not layout or layout.paged_attention)]
    for model_type in _alike(export):
        folder, probes = _relabel(export, model_type, session.folder / f"as-{model_type}"), survey_probes(export)
        # One probe first, since most types fail at once and each failure is diagnosed.
        runs = [(back_ends[0], probes[:1]), *((name, probes) for name in back_ends)]
        compared = (compare_pair(session, session.reference, Runner(name, folder), some) for name, some in runs)
        failed = next((one for one in compared if not one.verdict.passes), None)
        tried.append(Relabelled(model_type, folder, len(probes), _difference(failed) if failed else None))
        if not failed:
            break
    return tried


def _difference(failed: Comparison) -> str:
    if failed.first_diverged and (first := failed.first_diverged.describe_divergence()):
        return f"{first['cause']} at {first['stage']}, on the probe {first['probe']}"
    return failed.blocker or str(failed.verdict)


def _alike(export: ModelFiles) -> Iterator[str]:
    """Those with the same sub-models and ports, whose own tokens the tokenizer has."""
    parts = inspect_ir(export)
    if set(parts) != set(STANDARD_PARTS) or {port.name for port in parts["language"].inputs} != set(STANDARD_INPUTS):
        return
    inputs = {port.name for port in parts["vision_embeddings"].inputs}
    is_fixed = all(-1 not in port.shape for port in parts["vision_embeddings"].inputs)
    for model_type, theirs in genai_families().items():
        if is_fixed != (theirs.preprocessing == FIXED):
            continue
        is_plain = not (theirs.extra_parts or theirs.extra_language_inputs) and set(theirs.vision_inputs) == inputs
        if is_plain and export.image_token in theirs.image_tokens and {*theirs.image_tokens} <= {*export.added_tokens}:
            yield model_type


def _relabel(export: ModelFiles, model_type: str, target: Path) -> Path:
    """GenAI's families read the side of a square as `shortest_edge`."""
    settings = dict(export.preprocessor_config)
    if (size := settings.get("size") or {}).keys() >= {"height", "width"} and size["height"] == size["width"]:
        settings["size"] = size | {"shortest_edge": size["height"]}
    written = {"config.json": export.config | {"model_type": model_type}, "preprocessor_config.json": settings}
    if "image_processor" in export.processor_config:
        written["processor_config.json"] = export.processor_config | {"image_processor": settings}
    with locked(target), staged_folder(target) as folder:
        for path in export.folder.iterdir():
            if path.name not in written and not path.name.startswith(("export.", ".")):
                link(path, folder / path.name)
        for name, content in written.items():
            (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
        earlier = [path.name for path in target.glob("*") if not path.is_symlink()]
        _, changed, added = filecmp.cmpfiles(target, folder, earlier, shallow=False)
        if changed or added:
            set_aside(target, [target / name for name in changed + added])
    return target
