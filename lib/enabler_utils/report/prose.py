"""Markdown as HTML in which text stays text."""

import mistune
from markupsafe import Markup, escape


class _TextOnly(mistune.HTMLRenderer):
    """HTML in Markdown is shown as text, and no image is fetched."""

    def inline_html(self, html: str) -> str:
        return html if html in ("<code>", "</code>") else str(escape(html))  # tables need these around a bar

    def block_html(self, html: str) -> str:
        return f"<p>{escape(html)}</p>\n"

    def image(self, text: str, url: str, title: str | None = None) -> str:
        return text


class _Nested(_TextOnly):
    """Its headings rank below those of the page."""

    def heading(self, text: str, level: int, **attributes: object) -> str:
        return super().heading(text, min(level + 2, 6) if level > 1 else 4)


def _render(text: str, renderer: _TextOnly) -> Markup:
    html = str(mistune.create_markdown(renderer=renderer, plugins=["table"])(text))
    return Markup(html.replace("<table>", '<div class="ve-scroll"><table>').replace("</table>", "</table></div>"))


def prose(text: str) -> Markup:
    return _render(text, _TextOnly(escape=False))


def nested_prose(text: str) -> Markup:
    """A document of its own within a page."""
    return Markup('<div class="markdown">{}</div>').format(_render(text, _Nested(escape=False)))
