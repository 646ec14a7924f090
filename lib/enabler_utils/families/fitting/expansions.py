"""Finds the rule by which a picture's tag is expanded, from examples of the expanded text."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from enabler_utils.blocks import Expansion
from enabler_utils.blocks.expansion import numbered
from enabler_utils.blocks.settings import Size


@dataclass(frozen=True)
class Example:
    grid: Size
    text: str


def reproduces(expansion: Expansion, placeholder: str, example: Example) -> bool:
    cells = math.prod(example.grid) + (expansion.thumbnail is not None)
    if expansion.follows_grid and not cells:
        return False
    return expansion.write(placeholder, example.grid, example.text.count(placeholder)) == example.text


def guesses(examples: Sequence[Example], placeholder: str, tokens: Sequence[str]) -> Iterator[Expansion]:
    """The simplest first. `tokens` are the tokenizer's added ones, which are never cut in two."""
    pieces = examples[0].text.split(placeholder)
    yield Expansion(start=pieces[0], end=pieces[-1])
    gridded = [example for example in examples if math.prod(example.grid)]
    alone = next((e.text.split(placeholder)[0] for e in examples if not math.prod(e.grid)), None)
    whole_token = "".join(f"{re.escape(token)}|" for token in sorted(tokens, key=len, reverse=True))
    for has_thumbnail in (False, True) if gridded else ():
        first = _before(gridded[0], placeholder, has_thumbnail, 0)
        second = next((_before(e, placeholder, has_thumbnail, 1) for e in gridded if e.grid[1] > 1), "")
        below = next((_before(e, placeholder, has_thumbnail, e.grid[1]) for e in gridded if e.grid[0] > 1), "")
        last = _before(gridded[0], placeholder, has_thumbnail, math.prod(gridded[0].grid))
        starts = [match.start() for match in re.finditer(f"{whole_token}.", second, re.DOTALL)]
        for cut in (*starts, len(second)):
            for number in (1, 0):
                names = {str(number): "{row}", str(number + 1): "{column}"}
                for cell in dict.fromkeys((second[cut:], _with_names(second[cut:], names))):
                    start = first.removesuffix(numbered(cell, number, number))
                    announced = last.lstrip() if alone is None else alone.removeprefix(start)
                    thumbnail = announced if has_thumbnail else None
                    yield Expansion(
                        start=start,
                        cell=cell,
                        between_columns=second[:cut],
                        between_rows=below.removesuffix(numbered(cell, number + 1, number)),
                        after_grid="" if thumbnail is None else last.removesuffix(thumbnail),
                        thumbnail=thumbnail,
                        end=pieces[-1],
                        first_number=number,
                    )


def _before(example: Example, placeholder: str, has_thumbnail: bool, cell: int) -> str:
    """The text before the first placeholder of that cell."""
    pieces = example.text.split(placeholder)
    return pieces[cell * ((len(pieces) - 1) // (math.prod(example.grid) + has_thumbnail))]


def _with_names(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\d+", lambda match: names.get(match[0], match[0]), text)
