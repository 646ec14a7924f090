"""A model's entries in GenAI's documentation, in who-what-benchmark and in llm_bench."""

import json
import re
from pathlib import Path

from enabler_utils.errors import BadInput
from enabler_utils.port.family import CppFamily
from enabler_utils.port.patch import Draft
from enabler_utils.port.suite_entry import SuiteEntry

MODELS_TABLE = "site/docs/supported-models/_components/vlm-models-table/models.ts"
MODEL_NOTES = "site/docs/supported-models/index.mdx"
NATIVE_TAGS = "site/docs/use-cases/visual-processing/_sections/_usage_options/index.mdx"
PREPROCESSORS = "tools/who_what_benchmark/whowhatbench/inputs_preprocessors"
CHAT_EVALUATOR = "tools/who_what_benchmark/whowhatbench/chat_visualtext_evaluator.py"
USE_CASES = "tools/llm_bench/llm_bench_utils/config_class.py"
LISTINGS = (MODELS_TABLE, MODEL_NOTES, NATIVE_TAGS, PREPROCESSORS, CHAT_EVALUATOR, USE_CASES)

_MODULE, _PREPROCESSOR = "chat_template", "ChatTemplateInputsPreprocessor"


def add_listings(draft: Draft, entry: SuiteEntry, family: CppFamily) -> None:
    """The table is required. Another place that has moved is left to the user, with a note."""
    notes = [*entry.remarks]
    try:
        _add_notes(draft, entry, family, notes)
    except BadInput:
        draft.notes.append(f"{MODEL_NOTES} has moved or changed. Say there by hand: {' '.join(notes)}")
        notes = []
    _add_table_row(draft, entry, f"#{family.name}-notes" if notes else None)
    for path, add in ((NATIVE_TAGS, _add_tags), (PREPROCESSORS, _add_preprocessor), (USE_CASES, _add_use_case)):
        try:
            add(draft, entry)
        except BadInput:
            draft.notes.append(f"{path} has moved or changed, and gains no entry. Add the model there by hand.")


def script_string(text: str) -> str:
    """A TypeScript literal in the table's style."""
    return "'" + re.sub(r"[^\w ./:#-]", lambda char: f"\\u{{{ord(char[0]):x}}}", text, flags=re.ASCII) + "'"


def _name(entry: SuiteEntry) -> str:
    """MDX would run other characters as code."""
    return re.sub(r"[^\w.-]", "-", entry.model_type, flags=re.ASCII)


def _add_table_row(draft: Draft, entry: SuiteEntry, notes_link: str | None) -> None:
    anchor = "`export const VLM_MODELS`, closed by `];` on a line of its own"
    table = draft.find(MODELS_TABLE, r"(?s)^export const VLM_MODELS\b.*?(\S)\s*?\n(?=\];)", anchor)[0]
    architecture = f"architecture: {script_string(entry.architecture)}"
    if architecture in table[0]:
        return
    link = script_string(f"https://huggingface.co/{entry.hub_id}") if entry.hub_id else ""
    fields = [f"name: {script_string(entry.model_type)}", f"links: [{link}]"]
    fields += [f"notesLink: {script_string(notes_link)}"] if notes_link else []
    model = "".join(f"        {field},\n" for field in fields)
    row = f"  {{\n    {architecture},\n    models: [\n      {{\n{model}      }},\n    ],\n  }},\n"
    rows = re.compile(r"^  \{\n\s*architecture: '(.*)'", re.MULTILINE).finditer(draft[MODELS_TABLE], *table.span())
    later = next((found.start() for found in rows if found[1].lower() > entry.architecture.lower()), None)
    draft.insert(MODELS_TABLE, later or table.end(), row)
    if not later and table[1] == "}":
        draft.insert(MODELS_TABLE, table.end(1), ",")
    if not link:
        draft.notes.append(f"The model has no Hub id, so its row in {MODELS_TABLE} has no link. Add one.")


def _add_notes(draft: Draft, entry: SuiteEntry, family: CppFamily, notes: list[str]) -> None:
    anchor = f"{{#{family.name}-notes}}"
    if notes and anchor not in draft[MODEL_NOTES]:
        section = draft.find(MODEL_NOTES, r"^:::warning VLM Models Notes\n(?:.*\n)*?(?=:::$)")[0]
        draft.insert(MODEL_NOTES, section.end(), "\n\n".join([f"\n#### {_name(entry)} {anchor}", *notes]) + "\n")


def _add_tags(draft: Draft, entry: SuiteEntry) -> None:
    for medium, tag in (("image", entry.image_tag), ("video", entry.port_has_video and entry.video_tag)):
        if tag:
            listed = draft.find(NATIVE_TAGS, rf"native {medium} tag.*:\n(?:(\d+)\. .*\n)+")[0]
            item = f". {_name(entry)}: "
            if item not in listed[0]:
                shown = json.dumps(tag, ensure_ascii=False)[1:-1].replace("`", "\\u0060")
                draft.insert(NATIVE_TAGS, listed.end(), f"{int(listed[1]) + 1}{item}`{shown}`\n")


def _add_to_list(draft: Draft, path: str, opening: str, item: str) -> None:
    """To a list or dictionary that has an item on each line."""
    found = draft.find(path, rf"{opening}\n((?:( +)\S.*,\n)+)")[0]
    if item.partition(":")[0] not in found[1]:
        draft.insert(path, found.end(), f"{found[2]}{item},\n")


def _add_preprocessor(draft: Draft, entry: SuiteEntry) -> None:
    """Its chat mode raises for a type without one. Types that follow their chat template share one."""
    package, name = f"{PREPROCESSORS}/__init__.py", json.dumps(entry.model_type)
    if f"{name}:" in draft[package]:
        return
    _add_to_list(draft, package, r"^MODEL_TYPE_TO_CLS_MAPPING = \{", f"{name}: {_PREPROCESSOR}")
    if (line := f"from .{_MODULE} import {_PREPROCESSOR}\n") not in draft[package]:
        draft.insert(package, draft.find(package, r"^from \.")[0].start(), line)
    if draft.get(module := f"{PREPROCESSORS}/{_MODULE}.py") is None:
        draft[module] = Path(__file__).with_name("wwb_preprocessor.py.txt").read_text(encoding="utf-8")
    _add_to_list(draft, CHAT_EVALUATOR, r"^full_chat_types = \[", name)


def _add_use_case(draft: Draft, entry: SuiteEntry) -> None:
    _add_to_list(draft, USE_CASES, r"UseCaseVLM\(\s*\[", json.dumps(entry.model_type.lower().replace("_", "-")))
