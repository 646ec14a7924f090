"""The pieces of a report. Each is made as HTML, terminal text and Markdown at once, so a view is written only once.

A piece takes other pieces, plain values, which stay text, and `Markup`, which only HTML shows.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from textwrap import dedent, indent
from typing import Any, Literal

from markupsafe import Markup, escape

from enabler_utils.port.analysis import markdown
from enabler_utils.report.html import join, sheet, tag, tint
from enabler_utils.report.palette import colour_of
from enabler_utils.report.wording import counted, plain

MAX_ROWS = 300
_NARROW, _WIDEST_CELL = 40, 200  # characters


@dataclass(frozen=True, repr=False)
class Fragment:
    content: Markup = Markup()  # noqa: RUF009 (it is a string)
    text: str = ""
    markdown: str = ""

    def __html__(self) -> Markup:
        return self.content

    def __bool__(self) -> bool:
        return bool(self.content or self.text or self.markdown)

    def __add__(self, other: object) -> "Fragment":
        return stack(self, other)

    def __repr__(self) -> str:
        return self.text

    @property
    def html(self) -> Markup:
        return tag("div", self.content, class_="ve tex2jax_ignore mathjax_ignore")

    def _repr_html_(self) -> str:
        return str(sheet("fragment") + self.html)

    def within(self, name: str, **attributes: object) -> "Fragment":
        return replace(self, content=tag(name, self.content, **attributes))


def piece(value: object) -> Fragment:
    if isinstance(value, Fragment):
        return value
    if value is None or isinstance(value, Markup):
        return Fragment(value or Markup())
    text = plain(value)
    in_markdown = " " * text.startswith(" ") + markdown.text(text) + " " * text.lstrip().endswith(" ")
    # A line break in a model's text must not start what looks like a line of ours.
    return Fragment(escape(text), text.replace("\n", "\\n"), in_markdown)


def _joined(parts: Iterable[object], between: str, in_markdown: str) -> Fragment:
    pieces = [one for one in map(piece, parts) if one]
    return Fragment(
        join(pieces),
        between.join(one.text for one in pieces if one.text),
        in_markdown.join(one.markdown for one in pieces if one.markdown),
    )


def stack(*blocks: object) -> Fragment:
    return _joined(blocks, "\n\n", "\n\n")


def line(*parts: object) -> Fragment:
    return _joined(parts, "", "")


def lines(*parts: object) -> Fragment:
    return _joined((one.within("div") for one in map(piece, parts) if one), "\n", "<br>")


def bold(text: object) -> Fragment:
    return replace(one := piece(text).within("b"), markdown=f"**{one.markdown}**")


def with_code(text: str) -> Fragment:
    """What stands between backticks is set as code."""
    parts: list[Any] = re.split(r"`([^`\n]+)`", plain(text))
    parts[1::2] = [Fragment(tag("code", part), f"`{part}`", markdown.code(part)) for part in parts[1::2]]
    return line(*parts)


def badge(state: str, text: str = "") -> Fragment:
    return piece(text or state.replace("_", " ")).within("span", class_="ve-badge", style=tint(state, 0.3))


def unbroken(text: object) -> Fragment:
    return piece(text).within("span", class_="ve-unbroken") if text else Fragment()


def box(state: str, *parts: object) -> Fragment:
    inner = line(*parts).within("div", class_="ve-box", style=f"{tint(state, 0.13)};border-color:{colour_of(state)}")
    return replace(inner, markdown=inner.markdown and f"> {inner.markdown}")


def labelled(state: str, label: str, texts: Iterable[str]) -> Fragment:
    return _joined((box(state, bold(f"{label}:"), " ", with_code(text)) for text in texts), "\n", "\n\n")


def banner(state: str, headline: str, *said: object) -> Fragment:
    title = bold(headline).within("div", class_="ve-headline")
    rest = lines(*(with_code(one) if isinstance(one, str) else one for one in said))
    return box(state, lines(title, replace(rest, text=indent(rest.text, "  "))))


def heading(text: object, level: int = 0, **attributes: object) -> Fragment:
    """One with a level is a page's own, and is listed in its contents."""
    if not (one := piece(text)):
        return one
    one = one.within(f"h{level}", **attributes) if level else one.within("div", class_="ve-title")
    return replace(one, markdown=f"{'#' * (level + 1 if level else 5)} {one.markdown}")


def paragraph(*parts: object) -> Fragment:
    return one.within("p") if (one := line(*parts)) else one


def note(*parts: object) -> Fragment:
    return one.within("div", class_="ve-note") if (one := line(*parts)) else one


def folded(summary: object, *blocks: object, shown: bool = False, class_: str = "") -> Fragment:
    """A terminal has no fold, and shows only those that are open."""
    if not (inner := stack(*blocks)):
        return inner
    content = tag("details", tag("summary", summary), inner, open=shown, class_=class_)
    said = f"<details><summary>{escape(piece(summary).text)}</summary>\n\n{inner.markdown}\n\n</details>"
    return Fragment(content, inner.text * shown, said * bool(inner.markdown))


def verbatim(text: str) -> Fragment:
    """All of a file, however long."""
    safe = plain(text.replace("\r\n", "\n"), len(text))
    return Fragment(tag("pre", escape(safe)), indent(safe, "    "), indent(safe, "    "))


def grid(header: Sequence[object], rows: Iterable[Sequence[object]], class_: str = "") -> Fragment:
    """On a narrow screen, a wide table becomes one card for each row."""
    if not (rows := list(rows)):
        return Fragment()
    names = [piece(name) for name in header]
    cells = [[*map(piece, row), *[Fragment()] * (len(header) - len(row))] for row in rows[:MAX_ROWS]]
    texts = [[plain(cell.text.replace("\n", "; "), _WIDEST_CELL) for cell in row] for row in (names, *cells)]
    widths = [max(map(len, column)) + 2 for column in zip(*texts, strict=True)]
    has_unknown_width = any(cell and not cell.text for row in cells for cell in row)  # it is HTML alone
    if not class_ and (sum(widths) > _NARROW or has_unknown_width):
        class_ = "ve-cards"
    body = [
        tag("tr", *(tag("td", cell, data_column=name.text) for name, cell in zip(names, row, strict=True)))
        for row in cells
    ]
    html = tag("table", tag("tr", *(tag("th", name) for name in names)), *body, class_=class_)
    shown = Fragment(
        tag("div", html, class_="ve-scroll"),
        "\n".join(f"  {''.join(map(str.ljust, row, widths))}".rstrip() for row in texts),
        markdown.table([name.markdown for name in names], ([cell.markdown for cell in row] for row in cells)),
    )
    left_out = len(rows) - len(cells)
    return shown + note(f"{counted(left_out, 'more row')} not shown.") if left_out else shown


def facts(named: Mapping[str, Any], class_: str = "") -> Fragment:
    pairs = [(piece(name), piece(value)) for name, value in named.items()]
    rows = [tag("tr", tag("th", name), tag("td", value)) for name, value in pairs]
    return Fragment(
        tag("table", *rows, class_=f"ve-facts {class_}".strip()) if rows else Markup(),
        "\n".join(f"  {name.text}: {value.text}" for name, value in pairs),
        "\n".join(f"- {name.markdown}: {value.markdown}" for name, value in pairs),
    )


def notice(text: str, kind: Literal["info", "passed", "warning", "failed"] = "info") -> Fragment:
    return box(kind, replace(piece(text), content=escape(plain(text, 20_000))))


def account(text: str, state: str) -> Fragment:
    """A text that was laid out for a terminal, with its first line as its headline."""
    first, _, rest = text.partition("\n")
    return replace(box(state, with_code(first)) + (verbatim(dedent(rest)) if rest else None), text=text)


def table(rows: Sequence[Mapping[str, Any]] | Mapping[str, Any], title: str = "") -> Fragment:
    """A list of rows under their keys, or one mapping as names and values."""
    if isinstance(rows, Mapping):
        body = facts({name: _cell(value) for name, value in rows.items()})
    else:
        header = list(dict.fromkeys(key for row in rows for key in row))
        body = grid(header, ([_cell(row.get(key)) for key in header] for row in rows))
    return heading(title) + (body or note("None."))


def _cell(value: Any) -> object:
    if isinstance(value, str) and value in ("match", "close", "diverged", "blocked", "passed", "failed", "stale"):
        return badge(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else value
