"""A small dataset for those who bring none: a photograph, drawn pictures that can be read, and plain questions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from enabler_utils.probes.defaults import IMAGE_PROMPTS, TEXT_PROMPTS
from enabler_utils.probes.images import PHOTO, load_picture
from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.quality.dataset import Dataset

_NOTE = (
    "No dataset was given, so a small built-in one ran. It is unlike your users' requests: give your own as dataset."
)


def _lines(lines: Sequence[str], size: int, ink: str, draw: ImageDraw.ImageDraw) -> None:
    draw.multiline_text((30, 30), "\n".join(lines), ink, font_size=size, spacing=size // 2)


def _shapes(draw: ImageDraw.ImageDraw) -> None:
    draw.ellipse((30, 40, 150, 160), "red")
    draw.rectangle((230, 60, 370, 200), "blue")
    draw.polygon([(70, 290), (210, 290), (140, 180)], "green")


def _chart(draw: ImageDraw.ImageDraw) -> None:
    draw.text((130, 8), "Sales by month", "black", font_size=22)
    for index, (month, value) in enumerate({"Jan": 40, "Feb": 65, "Mar": 90, "Apr": 55}.items()):
        left = 50 + 90 * index
        draw.rectangle((left, 270 - 2 * value, left + 55, 270), "steelblue")
        draw.text((left + 14, 245 - 2 * value), str(value), "black", font_size=20)
        draw.text((left + 10, 280), month, "black", font_size=20)


def _house(draw: ImageDraw.ImageDraw) -> None:
    draw.rectangle((0, 240, 420, 320), "forestgreen")
    draw.ellipse((320, 20, 390, 90), "yellow")
    draw.rectangle((90, 150, 250, 265), "wheat")
    draw.polygon([(75, 150), (265, 150), (170, 70)], "firebrick")
    draw.rectangle((150, 195, 190, 265), "saddlebrown")


_RECEIPT = ("CORNER CAFE", "Coffee   3.50", "Bagel   2.25", "Juice   4.00", "TOTAL   9.75")
_Drawing = Callable[[ImageDraw.ImageDraw], None]
_DRAWN: tuple[tuple[str, str, _Drawing, tuple[str, str]], ...] = (
    ("receipt", "white", partial(_lines, _RECEIPT, 32, "black"), ("What is the total?", "List what was bought.")),
    ("shapes", "white", _shapes, ("Describe this image.", "Where is the red shape, and what is beside it?")),
    ("chart", "white", _chart, ("Which month has the most sales?", "Explain what this chart shows.")),
    ("house", "skyblue", _house, ("Describe this drawing.", "What is the weather like? Explain.")),
    (
        "sign",
        "darkgreen",
        partial(_lines, ("EXIT 42", "Airport", "2 miles"), 58, "white"),
        ("What does the sign say?", "Where would you see this, and why?"),
    ),
)


def _pixels(background: str, drawing: _Drawing) -> np.ndarray:
    image = Image.new("RGB", (420, 320), background)
    drawing(ImageDraw.Draw(image))
    return np.array(image)


def built_in_dataset(max_new_tokens: int) -> Dataset:
    pictures = [(load_picture(PHOTO), IMAGE_PROMPTS)]
    drawn = [(Picture(name, partial(_pixels, colour, drawing)), asked) for name, colour, drawing, asked in _DRAWN]
    parts = [(picture, prompt) for picture, prompts in [*pictures, *drawn] for prompt in prompts]
    probes = (
        Probe.ask(f"sample {number}", *asked, max_new_tokens=max_new_tokens)
        for number, asked in enumerate([*parts, *((prompt,) for prompt in TEXT_PROMPTS)], 1)
    )
    return Dataset("the built-in dataset", tuple(probes), (_NOTE,))
