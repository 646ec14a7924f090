"""Ways around a report: anchors, contents, and links to the files beside it."""

import re
from html import unescape
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup, escape

from enabler_utils.report.html import join, tag

_HEADING = re.compile(r"<h([23])>(.*?)</h\1>", re.DOTALL)
_TAG = re.compile(r"(<[^>]*>)")
_LEAST_HEADINGS = 3  # fewer fit on one screen


def link(label: object, path: str | None, anchor: str = "") -> Markup:
    """To a file in the report's folder. Without a path it is only the label."""
    if not path:
        return join([label])
    # Quoting the colon and dropping leading slashes keeps every link a relative path.
    return tag("a", label, href=quote(path.replace("\\", "/").lstrip("/")) + (anchor and f"#{quote(anchor)}"))


def way_back(*beside: object) -> Markup:
    return tag("nav", link("← Overview", "index.html"), *beside)


def with_contents(body: Markup) -> Markup:
    """The table of contents, and the body with an anchor on each heading.

    A heading that begins with code, such as a stage's name, has that as its anchor and as its entry.
    """
    entries: dict[str, Markup] = {}

    def anchored(heading: re.Match[str]) -> str:
        level, content = heading.groups()
        code = re.match(r"<code>(.*?)</code>", content)
        words = unescape(_TAG.sub("", code[1] if code else re.sub(r"<span.*", "", content))).strip()
        anchor = re.sub(r"\W+", "-", words.lower()).strip("-") or "section"
        while anchor in entries:
            anchor += "-again"
        entries[anchor] = tag("a", words, href=f"#{anchor}", class_=f"level-{level}")
        return f'<h{level} id="{anchor}">{content}</h{level}>'

    body = Markup(_HEADING.sub(anchored, str(body)))
    if len(entries) < _LEAST_HEADINGS:
        return body
    return tag("nav", tag("b", "Contents"), *entries.values(), class_="contents") + body


def with_file_links(html: Markup, folder: Path) -> Markup:
    """Each log, patch or page of this folder that the text names becomes a link to it."""
    named = re.compile(re.escape(escape(str(folder))) + r"[/\\]([\w./\\-]+\.(?:log|patch|md|html))\b")

    def linked(path: re.Match[str]) -> str:
        return path[0] if ".." in path[1] else str(link(path[1], path[1]))

    pieces = _TAG.split(str(html))  # texts and tags take turns
    pieces[::2] = [named.sub(linked, text) for text in pieces[::2]]
    return Markup("".join(pieces))
