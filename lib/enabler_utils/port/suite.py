"""The patch that adds a model to GenAI's tests, CI and docs."""

import re
from pathlib import Path

from enabler_utils.port.checkout import Checkout, missing_anchor
from enabler_utils.port.family import family_for, is_upstream
from enabler_utils.port.patch import Draft, Patch
from enabler_utils.port.suite_entry import SuiteEntry
from enabler_utils.port.suite_file import SUITE, add_model, listed_ids
from enabler_utils.port.workflows import WORKFLOWS, add_pinned_jobs, shared_pin, silent_skips

MODELS_TABLE = "site/docs/supported-models/_components/vlm-models-table/models.ts"


def suite_patch(checkout: Checkout, entry: SuiteEntry, folder: Path, *, apply: bool = False) -> Patch:
    """Write `folder/genai-tests.patch`. It shares no file with the port's patch, so either can be applied first."""
    draft = Draft(checkout)
    if not is_upstream(checkout, entry.model_type):
        _add_table_row(draft, entry)
    elif not entry.hosted_id:
        note = f"GenAI already has {entry.model_type!r}, so its tests and docs are left alone."
        return Patch(state="unneeded", notes=(note,))
    problems = _add_tests(draft, entry)
    concerned = [SUITE, MODELS_TABLE, *WORKFLOWS.values()]
    return draft.finish(folder / "genai-tests.patch", concerned, apply=apply, problems=problems)


def _add_tests(draft: Draft, entry: SuiteEntry) -> list[str]:
    if not entry.model_id:
        draft.notes.append(
            "GenAI's suite downloads its models, and this one has no Hub id, so the suite and the workflows gain "
            "no entry. Have the twin hosted, then set tiny_model_id."
        )
        return []
    family = family_for(draft.checkout, entry.model_type)
    shared = shared_pin(draft)
    version = shared if shared in entry.window else entry.transformers_version
    constant = f"MODEL_{family.enum}"
    if entry.model_id not in listed_ids(draft[SUITE], version) or f"\n{constant} = " in draft[SUITE]:
        add_model(draft, entry, constant, version)
        if version != shared:
            add_pinned_jobs(draft, entry, family.name)
    if not entry.hosted_id:
        draft.notes.append(f"The suite names the full-size {entry.hub_id} until you set tiny_model_id to a tiny one.")
    if entry.video_tag and entry.port_has_video:
        draft.notes.append("The model takes video, so the suite will also test that: implement encode_videos().")
    elif entry.video_tag:
        draft.notes.append(
            "The model takes video, and the shipped port does not. Its video tag is listed: implement "
            f"encode_videos(), then move {constant} to VIDEO_MODEL_IDS."
        )
    problems = list(silent_skips(draft, entry))
    if not entry.image_tag and not re.search(rf"(\b{constant}|{re.escape(entry.model_id)}\"): lambda", draft[SUITE]):
        problems.append(
            f"The model's files name no image token, and the suite would silently use an empty tag. "
            f"Add {constant} to IMAGE_TAG_GENERATOR_BY_MODEL in {SUITE}."
        )
    return problems


def _script_string(text: str) -> str:
    """A TypeScript literal in the table's style."""
    return "'" + re.sub(r"[^\w ./:-]", lambda char: f"\\u{{{ord(char[0]):x}}}", text, flags=re.ASCII) + "'"


def _add_table_row(draft: Draft, entry: SuiteEntry) -> None:
    table = re.search(r"^export const VLM_MODELS\b.*?(\S)\s*?\n(?=\];)", draft[MODELS_TABLE], re.MULTILINE | re.DOTALL)
    if not table:
        raise missing_anchor(MODELS_TABLE, "`export const VLM_MODELS`, closed by `];` on a line of its own")
    architecture = f"architecture: {_script_string(entry.architecture)}"
    if architecture in table[0]:
        return
    link = _script_string(f"https://huggingface.co/{entry.hub_id}") if entry.hub_id else ""
    row = (
        "  {\n"
        f"    {architecture},\n"
        "    models: [\n"
        "      {\n"
        f"        name: {_script_string(entry.model_type)},\n"
        f"        links: [{link}],\n"
        "      },\n"
        "    ],\n"
        "  },\n"
    )
    draft.insert(MODELS_TABLE, table.end(), row)
    if table[1] == "}":
        draft.insert(MODELS_TABLE, table.end(1), ",")
