"""The figure that every plot draws on: one style, text that stays text, and a compact encoding."""

import base64
import functools
import inspect
import io
import textwrap
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from enabler_utils.report.html import image, tag
from enabler_utils.report.markup import Fragment, notice
from enabler_utils.report.palette import INK
from enabler_utils.report.parts import NothingToShow, comparison_of, part_of
from enabler_utils.report.wording import plain
from enabler_utils.verdict.results import Comparison

Arguments = ParamSpec("Arguments")
WIDTH = 10.4  # inches
_DPI, _MAX_PNG_BYTES = 125, 250_000
_FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "Nirmala UI", "Arial Unicode MS")


@functools.cache
def _fonts() -> dict[str, frozenset[int]]:
    """The characters of each installed font. Matplotlib brings the first one."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        name: frozenset(font_manager.get_font(font_manager.findfont(name)).get_charmap())
        for name in _FONTS
        if name in installed
    }


def _style() -> Any:
    ours = {
        "text.parse_math": False,
        "font.family": list(_fonts()),
        "font.size": 9,
        "text.color": INK,
        "axes.titlesize": 9.5,
        "axes.edgecolor": "#afb8c1",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 8.5,
    }
    return matplotlib.style.context(["default", ours])


def label(text: object, limit: int = 60) -> str:
    """One line of foreign text. A character that no installed font has is written as its code."""
    drawable = (
        char if any(ord(char) in known for known in _fonts().values()) else ascii(char)[1:-1]
        for char in " ".join(plain(text).split())
    )
    line = "".join(drawable)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def lighter(colour: str, strength: float) -> tuple[float, float, float]:
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


class Plot(Figure):
    """Pyplot never learns of it, so a notebook shows it exactly once: when it is returned or displayed."""

    def __init__(self, title: str, subtitle: str, height: float) -> None:
        lines = textwrap.wrap(label(subtitle, 420), 150)
        head = 0.36 + 0.165 * len(lines)
        height += head
        super().__init__(figsize=(WIDTH, height), dpi=_DPI, facecolor="white")
        self.set_layout_engine("constrained", rect=(0, 0, 1, 1 - head / height))
        self.description = label(title, 110)
        self.text(0.005, 1 - 0.06 / height, self.description, size=11.5, weight="bold", va="top")
        self.text(0.005, 1 - 0.31 / height, "\n".join(lines), color="#57606a", va="top")

    def __repr__(self) -> str:
        return self.description

    def draw(self, renderer: Any) -> None:
        with _style():  # tick labels are made only now
            super().draw(renderer)

    def encode(self) -> tuple[bytes, str]:
        """The picture and its media type: PNG, or JPEG where a photograph would make that large."""
        canvas = FigureCanvasAgg(self)
        canvas.draw()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        picture.save(png := io.BytesIO(), "PNG")
        if png.tell() <= _MAX_PNG_BYTES:
            return png.getvalue(), "image/png"
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        return jpeg.getvalue(), "image/jpeg"

    @property
    def html(self) -> Markup:
        return tag("div", image(*self.encode(), self.description), class_="ve-plot")

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        data, media_type = self.encode()
        return {media_type: base64.b64encode(data).decode()}, {media_type: {"width": round(WIDTH * 100)}}


Shown = Plot | Fragment


def plot(draw: Callable[Concatenate[Any, Arguments], Shown]) -> Callable[Concatenate[object, Arguments], Shown]:
    """Lets it take any result that holds what its first argument names, and draws in our style or says why not."""
    signature = inspect.signature(draw)
    kind = next(iter(signature.parameters.values())).annotation

    @functools.wraps(draw)
    def drawn(result: object, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Shown:
        probe = signature.bind(result, *arguments, **keywords).arguments.get("probe")
        try:
            subject = comparison_of(result, probe) if kind is Comparison else part_of(result, kind)
            with _style(), np.errstate(all="ignore"):
                return draw(subject, *arguments, **keywords)
        except NothingToShow as reason:
            return notice(str(reason))
        except (ValueError, IndexError) as error:  # a layout never seen before must not cost a step its verdict
            return notice(f"The plot {draw.__name__} cannot show these tensors: {error}", "warning")

    return drawn
