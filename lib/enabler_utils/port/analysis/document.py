"""The file `analysis.md`. What a user wrote in it stays there. An edit of the design section is set aside."""

import json
import re
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.store.edits import write_editable
from enabler_utils.errors import BadInput
from enabler_utils.port.analysis.description import describe
from enabler_utils.port.analysis.design import HEADING, Design
from enabler_utils.port.analysis.inspection import Analysis

_STAMP = re.compile(r"<!-- Generated text (\w+)\. .*? -->")
_FENCE_OR_HEADING = re.compile(r"^ {0,3}(?:(?P<fence>`{3,}|~{3,}).*|(?P<heading>#{1,2}[ \t].*))$", re.MULTILINE)


def write_analysis(path: Path, analysis: Analysis, design: Design, user_analysis: Path | None = None) -> None:
    """Write `path` from `user_analysis` if given, else from its own text if edited, else from `analysis`."""
    kept = _read(user_analysis) if user_analysis else _edited_text(path)
    if kept is None:
        body = describe(analysis)
        kept = f"<!-- Generated text {_digest(body)}. Once edited, only its design section is refreshed. -->\n{body}"
    before, section, after = _split(kept)
    newline = "\r\n" if "\r\n" in kept else "\n"
    opening = "" if section or not before else newline * (1 if before.endswith("\n") else 2)
    fresh = design.markdown().replace("\n", newline) + (newline if after else "")
    content = (before + opening + fresh + after).encode("utf-8", "replace")
    if not path.is_file() or path.read_bytes() != content:  # or the user's text would go on record as ours
        write_editable(path, content)


def has_design_section(path: Path) -> bool:
    return path.is_file() and bool(_split(_read(path))[1].strip().removeprefix(HEADING))


def _edited_text(path: Path) -> str | None:
    content = _read(path) if path.exists() else ""
    before, _, after = _split(content)
    stamp = _STAMP.match(before)
    untouched = stamp and stamp[1] == _digest(before[stamp.end() :] + after)
    return None if untouched or not content.strip() else content


def _digest(body: str) -> str:
    return storage.digest(body.split())  # an editor that only changes line ends has not edited it


def _read(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except (OSError, UnicodeDecodeError) as error:
        raise BadInput(f"The analysis {path} cannot be read: {error}") from error


def _split(content: str) -> tuple[str, str, str]:
    """The text before the design section, the section, and the text after it. A code block holds no headings."""
    fence, start = "", None
    for line in _FENCE_OR_HEADING.finditer(content):
        if line["fence"]:
            fence = line["fence"] if not fence else "" if line["fence"].startswith(fence) else fence
        elif not fence and start is not None:
            return content[:start], content[start : line.start()], content[line.start() :]
        elif not fence and line["heading"].strip() == HEADING:
            start = line.start()
    return (content, "", "") if start is None else (content[:start], content[start:], "")
