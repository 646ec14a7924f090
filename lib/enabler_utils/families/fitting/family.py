"""The whole fit, which runs in a child that has the reference's libraries."""

import ast
import re
from collections import Counter
from pathlib import Path

import torch
import transformers

from enabler_utils.blocks.source import call, module_source, sequence
from enabler_utils.errors import Blocked
from enabler_utils.families.fitting.constants import require_unfollowed
from enabler_utils.families.fitting.draft import Draft
from enabler_utils.families.fitting.graphs import Way, language_inputs, vision_inputs
from enabler_utils.families.fitting.observer import Observer
from enabler_utils.families.fitting.pictures import PictureFit
from enabler_utils.families.fitting.prompts import PromptFit
from enabler_utils.families.fitting.recording import Recording
from enabler_utils.families.fitting.request import Fit
from enabler_utils.families.fitting.video import fit_video
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.layout import layout_of
from enabler_utils.models.traits import STANDARD_PARTS
from enabler_utils.models.video import takes_video
from enabler_utils.prototype.inputs_embedder import placeholder_ids
from enabler_utils.runners.worker.failures import describe


def fit_family(folder: Path, trust_remote_code: bool) -> Fit:
    torch.set_num_threads(1)  # the many small operations lose more by waiting for threads than they gain
    draft = Draft(Observer(folder, trust_remote_code))
    files = draft.files
    if not files.image_token:
        raise Blocked(
            f"{folder} names no image token among its tokenizer's added ones, so no family can be worked out. "
            "Write one that overrides `get_language_model_inputs`."
        )
    recording, ids = Recording(draft), placeholder_ids(files)
    if not (first := recording.first_taken()):
        raise Blocked(
            "The model's processor fails on a picture with a question, so no family can be worked out: "
            f"{describe(draft.observer.refusal or Exception())}"
        )
    prompts = PromptFit(recording, files.image_token, first)
    recording.record()
    pictures = PictureFit(recording)
    prompts.expansion(ids)
    special_tokens = prompts.chats(ids)

    if all(name in files.ir_parts for name in STANDARD_PARTS):
        parts = inspect_ir(files)
        way = vision_inputs(recording, pictures, parts)
        language = language_inputs(recording, parts["language"], ids)
        draft.findings.takes_pictures = not draft.findings.unexplained
        if note := getattr(layout_of(folder), "video_note", ""):
            draft.findings.found += [f"The export takes no video: {note}"] * takes_video(files)
        elif takes_video(files) and draft.findings.takes_pictures:
            language |= fit_video(draft, recording, pictures, way, "positions" in language)
    else:
        way, language = Way({name: pictures.input(name) for name in pictures.outputs}, []), {}
        draft.findings.unexplained.append(
            "The sub-models and their inputs, since there is no export to read them from."
        )
    require_unfollowed(recording, pictures.specs, ids)
    grid = "grid" if "grid" in draft.sources else None
    image = way.medium(tag=repr(prompts.tag), prompt=prompts.name, grid=grid)
    return Fit(
        _source(draft, {"image": image, "special_tokens": repr(special_tokens), **language}, prompts.template),
        draft.findings,
    )


def _source(draft: Draft, described: dict[str, str], template: str | None) -> str:
    definitions = _needed(draft.sources, " ".join(described.values()))
    requires = sequence(draft.catalogue.requirements(" ".join([*definitions, *described.values()])))
    description = call("Description", "Settings", **described, requires=requires).replace("\n", "\n    ")
    lines = "".join(f"        {line!r}\n" for line in (template or "").splitlines(keepends=True))
    embedder = f"class Embedder(DescribedEmbedder):\n    description = {description}\n"
    embedder += f"    own_chat_template = (\n{lines}    )\n" * bool(template)
    return _credit(definitions) + module_source(draft.catalogue.fields, *map(_hoisted, definitions), embedder)


def _needed(by_name: dict[str, str], description: str) -> list[str]:
    def names(source: str) -> set[str]:
        return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}

    wanted = by_name.keys() & set(re.findall(r"(?<!['\w])\w+", description))
    while more := {name for one in wanted for name in names(by_name[one]) if name in by_name} - wanted:
        wanted |= more
    return [source for name, source in by_name.items() if name in wanted]


def _hoisted(source: str) -> str:
    """Views that a function uses several times are computed once."""
    lines = source.splitlines(keepends=True)
    start = 1 + lines[1].lstrip().startswith('"""')
    head, body = "".join(lines[:start]), "".join(lines[start:])
    for call_text, count in Counter(re.findall(r"\b\w*views\(shown, settings\)", body)).items():
        if count > 1:
            name = f"all_{call_text.partition('(')[0]}"
            body = f"    {name} = {call_text}\n" + re.sub(rf"\b{re.escape(call_text)}", name, body)
    return head + body


def _credit(definitions: list[str]) -> str:
    if not any("From " in source for source in definitions):
        return ""
    if any("From transformers_modules." in source for source in definitions):
        origin = "the checkpoint's own code, and from transformers. The checkpoint's licence applies, and Apache-2.0"
    else:
        origin = f"transformers {transformers.__version__}: copyright The HuggingFace Team, licence Apache-2.0"
    return f"# The functions that name a source are adapted from {origin}.\n\n"
