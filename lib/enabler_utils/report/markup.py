"""HTML in which text stays text: whatever is not `Markup` already is escaped."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from markupsafe import Markup, escape

from enabler_utils.report.palette import colour_of
from enabler_utils.report.wording import counted, plain

MAX_ROWS = 300
_SENTENCE = 20  # characters
# Even markup that slipped in could run no script and reach no server.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"


def join(parts: Iterable[object]) -> Markup:
    return Markup("").join(part if isinstance(part, Markup) else plain(part) for part in parts if part is not None)


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`class_` stands for `class`, and `data_x` for `data-x`. Attributes without a value are left out."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value}
    pairs = "".join(f' {key}="{escape(plain(value))}"' for key, value in named.items())
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def tint(state: str, strength: float = 0.22) -> str:
    """A translucent background, which suits light and dark themes. Inline, as untrusted notebooks lose style sheets."""
    red, green, blue = bytes.fromhex(colour_of(state)[1:])
    return f"background-color:rgba({red},{green},{blue},{strength})"


def badge(state: str, text: str = "") -> Markup:
    return tag("span", text or state.replace("_", " "), class_="ve-badge", style=tint(state, 0.3))


def box(state: str, *children: object) -> Markup:
    return tag("div", *children, class_="ve-box", style=f"{tint(state, 0.13)};border-left-color:{colour_of(state)}")


def labelled(state: str, label: str, texts: Iterable[str]) -> Markup:
    return join(box(state, tag("b", f"{label}: "), text) for text in texts)


def banner(state: str, headline: str, *lines: object) -> Markup:
    return box(state, tag("div", headline, class_="ve-headline"), *(tag("div", line) for line in lines if line))


def heading(text: str) -> Markup:
    return tag("div", text, class_="ve-title") if text else Markup()


def note(*children: object) -> Markup:
    return tag("div", *children, class_="ve-note") if any(children) else Markup()


def with_code(text: str) -> Markup:
    """What stands between backticks is set as code."""
    pieces = re.split(r"`([^`\n]+)`", text)
    return join(tag("code", piece) if index % 2 else piece for index, piece in enumerate(pieces))


def folded(summary: object, *children: object, shown: bool = False, class_: str = "") -> Markup:
    return tag("details", tag("summary", summary), *children, open=shown, class_=class_)


def verbatim(text: str) -> Markup:
    """All of a file, however long."""
    return tag("pre", escape(plain(text.replace("\r\n", "\n"), len(text))))


def scrolling(content: Markup) -> Markup:
    """What cannot be narrowed scrolls sideways by itself, and not with the page."""
    return tag("div", content, class_="ve-scroll")


def grid(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    """On a narrow screen, a table that holds sentences becomes one card for each row."""
    rows = list(rows)
    names = [join([name]).striptags() for name in header]
    lines = [
        tag("tr", *(tag("td", cell, data_column=name) for name, cell in zip_longest(names, row)))
        for row in rows[:MAX_ROWS]
    ]
    has_sentences = any(len(join([cell]).striptags()) > _SENTENCE for row in rows[:MAX_ROWS] for cell in row)
    table = tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines, class_="ve-cards" * has_sentences)
    left_out = len(rows) - MAX_ROWS
    return scrolling(table) + note(f"{counted(left_out, 'more row')} not shown." if left_out > 0 else "")


def facts(named: Mapping[str, Any]) -> Markup:
    rows = [tag("tr", tag("th", name), tag("td", value)) for name, value in named.items()]
    return tag("table", *rows, class_="ve-facts") if rows else Markup()


def image(data: bytes, media_type: str, description: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:{};base64,{}">').format(plain(description), media_type, encoded)


@cache
def _sheet(name: str) -> Markup:
    rules = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return Markup(f"<style>{' '.join(rules.split())}</style>")


def fragment_style() -> Markup:
    return _sheet("fragment.css")


@dataclass(frozen=True)
class Fragment:
    """A piece of a report that displays itself in a notebook."""

    content: Markup = field(repr=False)
    summary: str = ""

    @property
    def html(self) -> Markup:
        return tag("div", self.content, class_="ve tex2jax_ignore mathjax_ignore")

    def _repr_html_(self) -> str:
        return str(fragment_style() + self.html)


def notice(text: str, kind: Literal["info", "passed", "warning", "failed"] = "info") -> Fragment:
    return Fragment(box(kind, plain(text, 20_000)), plain(text, 200))


def table(rows: Sequence[Mapping[str, Any]] | Mapping[str, Any], title: str = "") -> Fragment:
    """A list of rows under their keys, or one mapping as names and values."""
    if not rows:
        body = note("None.")
    elif isinstance(rows, Mapping):
        body = facts({name: _cell(value) for name, value in rows.items()})
    else:
        header = list(dict.fromkeys(key for row in rows for key in row))
        body = grid(header, ([_cell(row.get(key)) for key in header] for row in rows))
    return Fragment(heading(title) + body, plain(title, 200))


def _cell(value: Any) -> object:
    if isinstance(value, str) and value in ("match", "close", "diverged", "blocked", "passed", "failed", "stale"):
        return badge(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else value


def page(title: str, body: Markup) -> str:
    """A whole page that needs no other file."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}">'
    ).format(_POLICY)
    head += tag("title", title) + _sheet("page.css") + fragment_style()
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', tag('main', body)), lang='en')}\n"
