"""Plain HTML for this package's results. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = 'style="text-align:left;vertical-align:top"'


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag} {_STYLE}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line("th", header) + "".join(line("td", row) for row in rows) + "</table>"


def paragraphs(label: str, texts: Iterable[str]) -> str:
    return "".join(f"<p><b>{escape(label)}</b> {escape(text)}</p>" for text in texts)
