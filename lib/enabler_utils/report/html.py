"""HTML in which text stays text: whatever is not markup already is escaped."""

import base64
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from markupsafe import Markup, escape

from enabler_utils.report.palette import colour_of
from enabler_utils.report.wording import plain

# Even markup that slipped in could run no script and reach no server.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"


def join(parts: Iterable[object]) -> Markup:
    return Markup("").join(part if hasattr(part, "__html__") else plain(part) for part in parts if part is not None)


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`class_` stands for `class`, and `data_x` for `data-x`. Attributes without a value are left out."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value}
    pairs = "".join(f' {key}="{escape(plain(value))}"' for key, value in named.items())
    return Markup(f"<{name}{pairs}>{join(children)}</{name}>")


def tint(state: str, strength: float = 0.22) -> str:
    """A translucent background, which suits light and dark themes. Inline, as untrusted notebooks lose style sheets."""
    red, green, blue = bytes.fromhex(colour_of(state)[1:])
    return f"background-color:rgba({red},{green},{blue},{strength})"


def image(data: bytes, media_type: str, description: str) -> Markup:
    encoded = base64.b64encode(data).decode()
    return Markup('<img alt="{}" src="data:{};base64,{}">').format(plain(description), media_type, encoded)


@cache
def sheet(name: str) -> Markup:
    rules = Path(__file__).with_name(f"{name}.css").read_text(encoding="utf-8")
    return Markup(f"<style>{' '.join(rules.split())}</style>")


def page(title: str, body: Markup) -> str:
    """A whole page that needs no other file."""
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}">'
    ).format(_POLICY)
    head += tag("title", title) + sheet("page") + sheet("fragment")
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', tag('main', body)), lang='en')}\n"
