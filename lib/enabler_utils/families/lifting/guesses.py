"""Finds the simplest formula that gives some recorded values from others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

from enabler_utils.blocks import rules
from enabler_utils.blocks.source import literal
from enabler_utils.blocks.views import BLACK, View
from enabler_utils.families.lifting.canvases import Place
from enabler_utils.families.lifting.values import (
    MISSING,
    Code,
    Kind,
    Known,
    Meaning,
    Parts,
    Pictures,
    Table,
    as_views,
    common_length,
    has_pictures,
    is_constant,
    is_number,
    item_of,
    pictures_in,
    same,
    text_of,
)

_UNARY: dict[str, Callable[[Any], Any]] = {
    "(-{})": lambda a: -a,
    "int({})": int,
    "round({})": round,
    "math.ceil({})": math.ceil,
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "({} * {})": lambda a, b: a * b,
    "({} // {})": lambda a, b: a // b,
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} / {})": lambda a, b: a / b,
    "max({}, {})": max,
    "min({}, {})": min,
    "(({} - {}) // 2)": lambda a, b: (a - b) // 2,
    "(-(({} - {}) // 2))": lambda a, b: -((a - b) // 2),
    "math.ceil({} / {})": lambda a, b: math.ceil(a / b),
    "({0} + -{0} % {1})": lambda a, b: a + -a % b,
}
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "({} > {})": lambda a, b: a > b,
    "({} >= {})": lambda a, b: a >= b,
    "({} == {})": lambda a, b: a == b,
    "({} != {})": lambda a, b: a != b,
}
_MOST_ITEMS, _FEWEST = 4000, 4  # some formula fits any few values
_HINTS = {"height": ("height", "_h", "[0]", "row"), "width": ("width", "_w", "[1]", "col")}
_SMALL, _MOST_PARTS, _MOST_TERMS = 4, 6, 60  # a small constant is no setting, but a count of axes or channels


@dataclass(frozen=True)
class Term:
    """A piece of code, and its value at each of the visits at hand."""

    text: str
    values: Sequence[Any]
    kind: Kind = "plain"


def terms_of(code: Code, values: Sequence[Any]) -> Iterator[Term]:
    """The code itself, and what can be read from it."""
    if any(value is MISSING for value in values):
        return
    if code.kind == "plain":
        yield Term(code.text, values)
        length = common_length(values)
        for at in range(length if length and length <= _MOST_PARTS else 0):
            yield from terms_of(Code(f"{code.text}[{at}]"), [value[at] for value in values])
        if length is None and all(isinstance(value, list) for value in values):
            yield Term(f"len({code.text})", list(map(len, values)))
        return
    held = list(map(pictures_in, values))
    if code.kind == "view" and any(len(one.views) != 1 for one in held):
        return
    yield Term(code.text, held, code.kind)
    if code.kind == "views":
        yield Term(f"len({code.text})", [len(one.views) for one in held])
    for end in ([""] if code.kind == "view" else ["[0]", "[-1]"]) if all(one.views for one in held) else ():
        for side in ("height", "width"):
            yield Term(f"{code.text}{end}.{side}", [getattr(one.views[-(end == "[-1]")], side) for one in held])


class Guesser:
    def __init__(self, terms: Iterable[Term], depth: int = 0) -> None:
        """The likeliest terms come first. Most guesses need none."""
        self._given, self._depth = terms, depth

    @cached_property
    def _terms(self) -> list[Term]:
        return list(self._given)

    @cached_property
    def _numbers(self) -> list[Term]:
        return [term for term in self._terms if {int, float}.issuperset(map(type, term.values))]

    def guess(self, values: Sequence[Any], hint: str = "") -> Meaning:
        if not values or any(
            value is MISSING or (isinstance(value, Table) and not has_pictures(values)) for value in values
        ):
            return None
        if all(isinstance(value, dict) for value in values) and not (has_pictures(values) and not values[0]):
            keys = dict.fromkeys(key for value in values for key in value)
            return Parts({key: self.guess([value.get(key) for value in values], key) for key in keys}, dict)
        length = common_length(values)
        if has_pictures(values):
            return self._parts(values, length) if length else self._pictures(list(map(pictures_in, values)))
        if all(map(is_number, values)):
            text = self._number(values, hint, may_combine=True)
            return Known(values[0]) if text == literal(values[0]) else Code(text) if text else None
        if is_constant(values) and not (length and length <= _MOST_PARTS):
            return Known(values[0])
        if not is_constant(values) and (equal := self.equal(values)):
            return equal
        if all(isinstance(value, bool) for value in values):
            return Code(text) if (text := self._combined(values, _TESTS)) else None
        parts = self._parts(values, length) if length and length <= _MOST_PARTS else None
        if parts and length == 2 and None in parts.items.values():
            parts = self._known_grid(values) or parts
        if parts and None not in parts.items.values():
            return parts
        return self._sequence(values) or parts if all(isinstance(one, list | tuple) for one in values) else None

    def equal(self, values: Sequence[Any]) -> Code | None:
        found = (term for term in self._terms if all(map(same, term.values, values)))
        return next((Code(term.text, term.kind) for term in found), None)

    def _parts(self, values: Sequence[Any], length: int) -> Parts:
        hints = dict(zip((length - 2, length - 1), _HINTS, strict=True))
        items = {at: self.guess([item_of(one, at) for one in values], hints.get(at, "")) for at in range(length)}
        return Parts(items, tuple if isinstance(values[0], tuple) else list)

    def _number(self, values: Sequence[Any], hint: str = "", may_combine: bool = False) -> str | None:
        constant = is_constant(values)
        if constant and abs(values[0]) <= _SMALL and hint != "resample":
            return literal(values[0])
        equal = [term.text for term in self._numbers if all(map(same, term.values, values))]
        if hint == "resample":
            equal = [text for text in equal if hint in text]
        other = {"height": "width", "width": "height"}.get(hint)
        if equal:  # a square tells nothing about which side is meant
            return next((text for text in equal if not (other and any(map(text.endswith, _HINTS[other])))), equal[0])
        if constant:
            return literal(values[0])
        for (form, function), term in product(_UNARY.items(), self._numbers):
            if _gives(values, function, term):
                return form.format(term.text)
        return self._combined(values, _BINARY) if may_combine else None

    def _combined(self, values: Sequence[Any], forms: dict[str, Callable[[Any, Any], Any]]) -> str | None:
        if len(values) < _FEWEST:
            return None
        distinct: dict[tuple[Any, ...], Term] = {}
        for term in (*self._numbers[:_MOST_TERMS], *(Term(str(n), [n] * len(values)) for n in (0, 1, 2))):
            if all(map(math.isfinite, term.values)):
                distinct.setdefault(tuple(term.values), term)
        at = max(range(len(values)), key=lambda at: abs(values[at]))
        firsts = [(term.values[at], term) for term in distinct.values()]
        low, high = values[at] - 1e-3, values[at] + 1e-3
        for (form, function), (a, left), (b, right) in product(forms.items(), firsts, firsts):
            if (
                (b or ("/" not in form and "%" not in form))
                and low < function(a, b) < high
                and _gives(values, function, left, right)
            ):
                return form.format(left.text, right.text)
        return None

    def _known_grid(self, values: Sequence[Any]) -> Parts | None:
        """For a choice of tiles that the processor computes with tensors."""
        if not all(type(side) is int for value in values for side in value) or len(values) < _FEWEST:
            return None
        pictures = [term for term in self._terms if term.kind == "view"][:1]
        constants = {term.values[0]: term.text for term in reversed(self._numbers) if is_constant(term.values)}
        tiles, counts = (
            [n for n in constants if type(n) is int and n in span] for span in (range(8, 4097), range(2, 65))
        )
        for picture, tile, most, order, is_size in product(pictures, tiles, counts, ((0, 1), (1, 0)), (False, True)):
            grids = (
                rules.smallest_canvas(one.views[0].height, one.views[0].width, tile, most) for one in picture.values
            )
            if all(
                [grid[at] * tile**is_size for at in order] == list(value)
                for grid, value in zip(grids, values, strict=True)
            ):
                sides = f"{picture.text}.height, {picture.text}.width"
                text = f"rules.smallest_canvas({sides}, {constants[tile]}, {constants[most]})"
                return Parts(
                    {n: Code(f"({text}[{at}]{f' * {constants[tile]}' * is_size})") for n, at in enumerate(order)}
                )
        return None

    def _sequence(self, values: Sequence[Any]) -> Code | None:
        """One item for each of another list, or for each number below some count."""
        if sum(map(len, values)) > _MOST_ITEMS:
            return None
        lengths, item = list(map(len, values)), "item" + "_" * self._depth
        sources = [term for term in self._terms if list(map(_length, term.values)) == lengths]
        if not sources and (count := self._number(lengths)):
            sources.append(Term(f"range({count})", list(map(range, lengths))))
        for source in sources[:3] if self._depth < 2 else ():
            is_views = source.kind == "views"
            items = [Pictures.of([v]) if is_views else v for one in source.values for v in getattr(one, "views", one)]
            element = Code("view", "view") if is_views else Code(item)
            outer = [
                Term(term.text, [value for value, n in zip(term.values, lengths, strict=True) for _ in range(n)])
                for term in self._numbers[:_MOST_TERMS]
            ]
            inner = Guesser([*terms_of(element, items), *outer], self._depth + 1)
            if text := text_of(inner.guess([one for value in values for one in value])):
                return Code(f"[{text} for {element.text} in {source.text}]")
        return None

    def _pictures(self, wanted: list[Pictures]) -> Code | None:
        """Pieces are joined for as long as one fits the start of what is left."""
        pieces: list[Code] = []
        while any(one.views for one in wanted):
            for code, made in islice(self._pieces(wanted), 400):
                if any(one.views for one in made) and all(
                    one.places == rest.places[: len(one.places)] for one, rest in zip(made, wanted, strict=True)
                ):
                    pieces.append(code)
                    counts = (len(one.views) for one in made)
                    wanted = [Pictures(one.views[n:], one.places[n:]) for one, n in zip(wanted, counts, strict=True)]
                    break
            else:
                return None
            if len(pieces) > _MOST_PARTS:
                return None
        return Code(f"({' + '.join(as_views(one).text for one in pieces)})", "views") if pieces[1:] else pieces[0]

    def _pieces(self, wanted: list[Pictures]) -> Iterator[tuple[Code, Sequence[Pictures]]]:
        sources = [term for term in self._terms if term.kind != "plain"]
        for term in sorted(sources, key=lambda term: -sum(len(one.views) for one in term.values)):
            yield Code(term.text, term.kind), term.values
        firsts = {at: one.places[0] for at, one in enumerate(wanted) if one.views}
        at_hand = Guesser([Term(term.text, [term.values[at] for at in firsts]) for term in self._numbers])
        for term in sources:
            for text, step in at_hand._steps(firsts, term):
                if term.kind == "view":
                    made = [step(at, one.views[0]) if at in firsts else [] for at, one in enumerate(term.values)]
                    is_whole = all(made)
                    kind: Kind = "views" if text.startswith("tiles") else "view"
                    yield from [(Code(f"{term.text}.{text}", kind), list(map(Pictures.of, made)))] * is_whole
                elif not text.startswith("tiles"):
                    made = [
                        [step(at, view)[0] for view in one.views] if at in firsts else list(one.views)
                        for at, one in enumerate(term.values)
                    ]
                    yield Code(f"[view.{text} for view in {term.text}]", "views"), list(map(Pictures.of, made))

    def _steps(self, wanted: dict[int, Place], source: Term) -> Iterator[tuple[str, Callable[[int, View], list[View]]]]:
        """Each step that leads from the first view of the source to the wanted one: its text, and the step itself."""
        if not all(source.values[at].views for at in wanted):
            return
        pairs = [(source.values[at].places[0], place) for at, place in wanted.items()]
        changed = [(old, new) for old, new in pairs if old != new]
        is_window = all(new.canvas in (old.canvas, None) for old, new in pairs)
        if not is_window and not all(new.canvas and new.canvas[0] == old for old, new in changed):
            return
        heights, widths = [new.height for _, new in pairs], [new.width for _, new in pairs]
        size = [self._number(heights, "height", True), self._number(widths, "width", True)]
        if not is_window:
            resample = changed[0][1].canvas[1].resample
            if None not in size:
                text = f"resize({size[0]}, {size[1]}, {self._number([resample] * len(pairs), 'resample')})"
                yield text, lambda at, view: [view.resize(wanted[at].height, wanted[at].width, resample)]
            return
        counts = [[old.height // new.height for old, new in pairs], [old.width // new.width for old, new in pairs]]
        grid = [None if is_constant(one) else self.equal(one) for one in counts]
        sides = [f"{source.text}.{side} // {count.text}" for side, count in zip(_HINTS, grid, strict=True) if count]
        # The counts tell more than a constant size, which any setting may equal.
        if len(sides) == 2 or None not in size:
            tile = sides if len(sides) == 2 else size
            yield f"tiles({tile[0]}, {tile[1]})", lambda at, view: view.tiles(wanted[at].height, wanted[at].width)
        tops, lefts = [new.top - old.top for old, new in pairs], [new.left - old.left for old, new in pairs]
        margins = [
            [-top for top in tops],
            [-left for left in lefts],
            [new.top + new.height - old.top - old.height for old, new in pairs],
            [new.left + new.width - old.left - old.width for old, new in pairs],
        ]
        fill = next((new.fill for old, new in changed if new.fill), BLACK)
        corners = dict(zip(wanted, zip(tops, lefts, strict=True), strict=True))
        forms = {"pad": margins} if min(map(min, margins)) >= 0 else {}
        forms["crop"] = [tops, lefts, heights, widths]
        for may_combine, (name, columns) in product((False, True), forms.items()):
            texts = [self._number(*pair, may_combine) for pair in zip(columns, ["", "", *_HINTS], strict=True)]
            if None not in texts:
                text = f"{name}({', '.join(map(str, texts + [literal(fill)] * (fill != BLACK)))})"
                yield text, lambda at, view: [view.crop(*corners[at], wanted[at].height, wanted[at].width, fill)]
                return


def _length(value: Any) -> int | None:
    return len(value.views) if isinstance(value, Pictures) else len(value) if isinstance(value, list) else None


def _gives(values: Sequence[Any], function: Callable[..., Any], *terms: Term) -> bool:
    with suppress(ArithmeticError, ValueError):
        for value, *operands in zip(values, *(term.values for term in terms), strict=True):
            if (found := function(*operands)) != value and not same(found, value):
                return False
            if isinstance(found, float) and not isinstance(value, float):
                return False
        return True
    return False
