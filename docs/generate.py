"""Writes the manual's tables of parameters and causes from the code. `make docs` runs it."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from enabler_utils.diagnosis.hypothesis import Cause, all_causes
from enabler_utils.playbook.parameters import Parameters

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
_GROUPS = {  # by their first parameters
    "model_id": "The model",
    "reference": "The runners",
    "text_prompts": "The probes",
    "genai_checkout": "The C++ port",
    "dataset": "Datasets and the quality gate",
}


def _section(title: str, header: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    cells = [header, ["---"] * len(header), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    first, rule, *rest = ("| " + " | ".join(row) + " |" for row in cells)
    return "\n".join([f"\n## {title}\n", first, rule.replace(" ", ""), *rest, ""])


def parameters() -> str:
    groups: dict[str, list[tuple[str, str, str]]] = {}
    rows: list[tuple[str, str, str]] = []
    for name, field in Parameters.model_fields.items():
        rows = groups.setdefault(_GROUPS[name], []) if name in _GROUPS else rows
        value = None if field.is_required() else field.default
        default = "" if value in (None, "", [], {}) else f"`{json.dumps(value, default=str).strip(chr(34))}`"
        rows.append((f"`{name}`", default, " ".join((field.description or "").split())))
    return "".join(_section(title, ("Name", "Default", "Meaning"), rows) for title, rows in groups.items()) + "\n"


def _place(cause: Cause) -> tuple[int, str]:
    if cause.harmless:
        return 2, "Harmless: the verdict is `close`"
    return (0, f"From `{cause.stages[0]}` on") if 0 < len(cause.stages) < 5 else (1, "At any stage")


def causes() -> str:
    ordered = sorted(all_causes().values(), key=lambda cause: _place(cause)[0])
    return (
        "".join(
            _section(title, ("Cause", "Meaning"), ((f"`{c.name}`" + "†" * bool(c.repairs), c.meaning) for c in group))
            for (_, title), group in groupby(ordered, _place)
        )
        + "\n"
    )


def pages() -> dict[Path, str]:
    """Each page that has generated tables, as it should be."""
    tables = {DOCS / "parameters.md": parameters(), DOCS / "causes.md": causes()}
    return {path: text.join(_GENERATED.split(path.read_text(encoding="utf-8"))) for path, text in tables.items()}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, encoding="utf-8", newline="\n")
