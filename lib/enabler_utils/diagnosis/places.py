"""Turns the general place of a fix into this model's file, function and line."""

import posixpath
import re
from pathlib import Path

from enabler_utils.core.storage import safe_name
from enabler_utils.models.registry import family_of
from enabler_utils.models.traits import IMAGE_JOBS, InGenAI

_SOURCES = "src/cpp/src"
OF_THE_FAMILY = "visual_language/<family>/classes.cpp"
_FILE = re.compile(r"(?:`(?P<function>\w+)`(?P<link> in | \())?(?P<file>(?:[\w<>]+/)*\w+\.[ch]pp)")
_CODE = re.compile(r"`([^`]+)`(?P<located>(?: in | \()src/)?")
# Of a generated port: the part of its description that does each job, and the jobs of the helpers that ports share.
_DESCRIBED = {
    **dict.fromkeys(("target_size", "preprocess", "encode"), r"pixels\.views"),
    "patch_positions": r'inputs\["\w*(?:pos|rotary|grid)\w*"\]',
    "normalize_prompt": r"image\.prompt",
    "get_position_ids": r"model\.positions",
    "encode_videos": r"video->sample",
}
_SHARED = {
    **{"resize": ("pixels", "scaled"), "normalize": ("pixels", "normalized")},
    **dict.fromkeys(("embed", "patch_positions"), ("encoder", "embed")),
    **dict.fromkeys(("encode_frames", "encode_videos"), ("encoder", "encode_video")),
}


def folder_of(model_type: str) -> str:
    """A family that GenAI lacks is ported into a folder of its own name."""
    known = family_of(model_type).genai
    return known.folder if known else safe_name(model_type)


def _source_of(family: InGenAI | None, folder: str, job: str) -> tuple[str, str]:
    """The file under visual_language, and the function in it. Every family has the methods that it falls back on."""
    if family and job in family.functions:
        file, _, function = family.functions[job].rpartition(":")
        return file or f"{folder}/classes.cpp", function
    if family and family.derives_from:
        return _source_of(family.derives_from, family.derives_from.folder, job)
    if job in (*IMAGE_JOBS, "patch_positions", "embed"):
        return f"{folder}/classes.cpp", "encode"
    file = "inputs_embedder.cpp" if job == "get_position_ids" else f"{folder}/classes.cpp"
    return file, "get_inputs_embeds" if job == "merge" else job


def _generated_source(checkout: Path | None, folder: str, job: str) -> tuple[str, str] | None:
    """In a generated port, the function that its description names for the job, or else the shared one that does it."""
    path = checkout and checkout / _SOURCES / "visual_language" / folder / "classes.cpp"
    if not (path and path.is_file()) or "views::Description" not in (text := path.read_text("utf-8", "replace")):
        return None
    if job in _DESCRIBED and (found := re.search(rf"{_DESCRIBED[job]} =[^;]*?views::with\(\w+,\s*(\w+)\)", text)):
        return f"{folder}/geometry.hpp", found[1]
    if re.search(rf"::{job}\(", text):  # a stub that was filled in
        return f"{folder}/classes.cpp", job
    file, function = _SHARED.get(job, ("embedder", job))
    return f"views/{file}.cpp", function


def _body_of(path: Path, function: str) -> dict[int, str]:
    """The lines of its longest definition, by number. A definition starts and ends in the first column."""
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    found = re.finditer(rf"^(?:\w[^\n(;]*?[ :*&])?{function}\([^;{{]*\{{(?s:.*?)^\}}", text, re.MULTILINE)
    if (longest := max(found, key=lambda match: len(match[0]), default=None)) is None:
        return {}
    return dict(enumerate(longest[0].split("\n"), text.count("\n", 0, longest.start()) + 1))


def in_genai(place: str, model_type: str, checkout: Path | None) -> str:
    """In `place`, "`JOB` in visual_language/<family>/classes.cpp" stands for the function that does that job."""
    folder, bodies = folder_of(model_type), []

    def locate(found: re.Match[str]) -> str:
        file, function = found["file"], found["function"]
        if function and file == OF_THE_FAMILY:
            generated = _generated_source(checkout, folder, function)
            file, function = generated or _source_of(family_of(model_type).genai, folder, function)
            file = f"visual_language/{file}"
        file = posixpath.normpath(f"{_SOURCES}/{file.replace('<family>', folder).removeprefix(f'{_SOURCES}/')}")
        if function and checkout and (body := _body_of(checkout / file, function)):
            bodies.append(body)
            file += f":{min(body)}"
        return f"`{function}`{found['link']}{file}" if function else file

    located = _FILE.sub(locate, place)
    return _with_lines(located, bodies[0] if bodies else {}, "{}")


def in_family_file(place: str, path: Path | None) -> str:
    """With the line of each method that the user's file defines."""
    if place.startswith("the export"):
        return f"In {place}"
    if path is None:
        return f"In the family file: {place}"
    lines = dict(enumerate(path.read_text(encoding="utf-8", errors="replace").split("\n"), 1))
    return f"In the family file {path.name}: {_with_lines(place, lines, 'def {}(')}"


def _with_lines(text: str, lines: dict[int, str], sought: str) -> str:
    def numbered(code: re.Match[str]) -> str:
        at = next((number for number, line in lines.items() if sought.format(code[1]) in line), None)
        return f"{code[0]} (line {at})" if at and not code["located"] else code[0]

    return _CODE.sub(numbered, text)
