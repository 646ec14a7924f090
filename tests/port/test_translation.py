"""Functions in the subset give the same in Python and compiled, and what lies outside it is refused at its line."""

import functools
import itertools
import json
import math
import runpy
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pytest

from enabler_utils import port
from enabler_utils.port.translate import Unit, Untranslatable

SIDES = (-7, -2, 0, 1, 2, 3, 5, 14, 42, 70, 98, 4100, 100_000)
RATIOS = [(1, 1), (1, 2), (2, 1), (2, 2)]
MOST = 4096


class Size(NamedTuple):
    height: int
    width: int = 7


@dataclass(frozen=True)
class Box:
    size: Size
    scale: float = 1
    marks: list[int] = field(default_factory=list)

    @property
    def area(self) -> int:
        return self.size.height * self.size.width

    def marked(self, scale: int) -> "Box":
        return replace(self, marks=[*self.marks, self.area], scale=self.scale * scale)

    def shares(self) -> list[float]:
        return [scale * self.scale for scale in self.marks]


def arithmetic(a: int, b: int) -> tuple[int, int, float, int, int, int, float, float, int]:
    quotient, rest = divmod(a, b)
    return quotient, rest, a / b, round(a / 28), int(a / b), math.ceil(a / b), a // 0.1, a % 2.5, a * b * MOST**2


def widths(a: int, b: int) -> int:
    return 100_000 * 100_000 + (70_000 if a > b else 1) * 70_000 - (a - b) - -a


def resized(height: int, width: int) -> tuple[int, int]:
    """Fits an area."""
    if max(height, width) / min(height, width) > 200:
        raise ValueError(f"the ratio is {height / width}")
    # A comment on its own line.
    if height * width > MOST:
        beta = math.sqrt(height * width / MOST)  # and one beside code
        height = height / beta
        width /= beta
        height, width = math.floor(height), int(width)
    elif 0 < height <= width < 5:
        height, width = width, height
    else:
        extra = 1
        height += extra
    return height, width


def closest(a: int, b: int) -> tuple[int, int] | None:
    best, least = None, float("inf")
    for columns, rows in sorted(RATIOS, key=lambda ratio: ratio[0] * ratio[1], reverse=a > b):
        difference = abs(a / b - columns / rows)
        if difference > 3:
            continue
        if best is None or difference < least:
            best = (rows, columns)
            least = difference
    return best


def lists(a: int, b: int) -> list[list[int]]:
    items = []
    for step in range(a % 5, -3, -1):
        if not items or items[-1] != b:
            items.append(step * 2)
    items.insert(b, 99)
    items += [a] * (b % 3)
    items[0] = len(items)
    axes = [[] for _ in range(2)]
    for number, (left, right) in enumerate(zip(items, items[2:], strict=False), start=1):
        axes[number % 2].extend(one - right for one in (left, b) if one)
    items.sort(key=lambda item: item % 3)
    return [
        *axes,
        items[a:b],
        items[::-2],
        [max(items[a:b], default=0), min(items[b:], default=a)],
        sorted(set(items), key=lambda item: -item),
        [min(items), sum(items), max(items, key=lambda x: x % 2)],
    ]


def text(a: int, b: int) -> str:
    cells = ", ".join(f"<é{row + 1}_{b:02d}>" for row in range(a % 4))
    return "\n" * (b % 3) + cells.replace("_", "??/") + ("one" if a in (1, 2) else "") + f"{a / 8:.1f}" + str(a)


def records(a: int, b: int) -> tuple[float, list[int], int]:
    box = Box(Size(a), marks=[b]).marked(b).marked(scale=2)
    height, width = box.size
    return box.scale, box.marks, height - width + Size(*resized(9, 9))[1]


def optional(a: int, b: int) -> tuple[int, bool, int]:
    most = a if a > 2 else None
    for index in range(3):
        if index:
            total = previous + b  # noqa: F821
        previous = index + a  # noqa: F841
    while b > 0:
        b = b // 2 - 1
    return most or b or 5, any(one > a for one in [b, 3]) and not most, total + [1, 2, 3][a]


def filled(items: list[int], length: int) -> list[int]:
    items.extend([items[-1] for _ in range(length - len(items))])
    return items


def given_away(a: int, b: int) -> list[int]:
    own = [a, b]
    return filled(own, a % 5) + filled([b], 2)


def sets_and_bits(a: int, b: int) -> list[int]:
    seen, unique = set(), []
    for item in [a, b, a % 3, b & 1, a | b + 1, -a ^ 5]:
        if item not in seen:
            seen.add(item)
            unique.append(item)
    return [*unique, len(seen) - 9] if len(unique) & 1 and seen else unique


def hidden_names(a: int, b: int) -> tuple[list[float], float, list[int], list[float]]:
    halves = [a / 2, b / 2, a / 2 + 0.25]
    sums = [item - item_ for item in (a, 1) for item_ in (b, 2)]
    return [a * 3 for a in halves], max(halves, key=lambda b: b), sums, Box(Size(1), a, [b]).shares()


def truths_as_numbers(a: int, b: int) -> tuple[int, int, bool]:
    count = a > b
    count = count or b
    return count, (a > b) * 100_000 * 100_000, (a > b) == (a or b)


def powers_and_sums(a: int, b: int) -> tuple[int, int]:
    return 3 ** (a % 40) + (-2) ** (b % 62), int(sum([0.1] * (a % 50) * 10))


def nothing_yet(a: int, b: int) -> list[int]:
    extra = ()
    if a > b:
        extra = [a, b]
    return [*extra, a]


def three(a: int) -> tuple[list[int], int, int]:
    return [a, a + 1, a + 2], a, a


def of_temporaries(a: int, b: int) -> list[int]:
    items = []
    for item in three(a)[0]:
        items.append(item * b)
    for at, item in enumerate(items):
        items[at] = item + at
    return items


FUNCTIONS = (
    *(arithmetic, widths, resized, closest, lists, text, records, optional, given_away, sets_and_bits),
    *(hidden_names, truths_as_numbers, powers_and_sums, of_temporaries, nothing_yet),
)


def translated(*functions):
    unit = Unit()
    for function in functions:
        unit.add(function)
    return "\n\n".join(definition.code for definition in unit.definitions)


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder, sides = tmp_path_factory.mktemp("compiled"), f"{{{', '.join(map(str, SIDES))}}}"
    loops = "".join(
        f"for (int a : {sides}) for (int b : {sides}) answer([&] {{ return {one.__name__}(a, b); }});\n"
        for one in FUNCTIONS
    )
    source = f'#include "as_json.hpp"\nusing namespace ov::genai;\n{translated(*FUNCTIONS)}\nint main() {{\n{loops}}}\n'
    (folder / "main.cpp").write_text(source)
    includes = [f"-I{Path(port.__file__).with_name('cpp')}", f"-I{Path(__file__).parent}"]
    subprocess.run(["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", *includes, "main.cpp"], cwd=folder, check=True)
    lines = iter(subprocess.check_output([folder / "a.out"], encoding="utf-8").splitlines())
    return {one: [json.loads(next(lines)) for _ in range(len(SIDES) ** 2)] for one in FUNCTIONS}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_compiled_function_gives_what_python_gives(function, answers):
    for case, found in zip(itertools.product(SIDES, SIDES), answers[function], strict=True):
        try:
            wanted = json.loads(json.dumps(function(*case)))
        except (ArithmeticError, ValueError, IndexError):
            wanted = "raised"
        assert found == wanted, case
    assert len({str(one) for one in answers[function]}) > 4


def test_names_and_comments_are_kept():
    code = translated(resized)
    assert "/// Fits an area.\ninline std::pair<int64_t, int64_t> resized(" in code
    assert "    // A comment on its own line.\n    if (" in code
    assert "const double beta = python::sqrt(" in code and ";  // and one beside code\n" in code


@pytest.mark.parametrize(
    "body",
    [
        "import numpy  # <",
        "table = {1: 2}  # <",
        "a = a << 2  # <",
        "seen = set()\nseen.add(a)\nfor one in seen:  # <\n    a += one",
        "seen = set()\nsame = seen\nseen.add(a)  # <",
        "a = a / 2\nreturn a  # <",
        "b = 1\nb = 'one'  # <",
        "a = len(f'{a / 2}')  # <",
        "a = len('é')  # <",
        "a = round(a / 3, 1)  # <",
        "print(a)  # <",
        "items.append(a)  # <",
        "a = len(filled(items, 3))  # <",
        "own = [a]\na = len(filled(own, 3)) + len(own)  # <",
        "own = [a]\nfor at in range(3):\n    a += len(filled(own, at))  # <",
        "first = [a]\nsecond = first\nsecond.append(1)  # <",
        "first = [a]\nsecond = first\nfirst.append(1)  # <",
        "row = [0]\nrows = [row]\nrow[0] = 1  # <",
        "rows = [[0]] * 2\nrows[0].append(a)  # <",
        "row = [0]\nrows = []\nfor _ in range(2):\n    row.append(a)  # <\n    rows.append(row)",
        "for b in range(3):\n    pass\nreturn b  # <",
        "for a in range(3):  # <\n    pass",
        "row = [0]\nrows = [row] * 2\nrow[0] = 1  # <",
        "row = [0]\nchosen = row if a else [1]\nrow.append(1)  # <",
        "row = [0]\nrows = [[1]]\nrows.extend([row])\nrow.append(1)  # <",
        "rows = [[0], [1]]\nrow = rows[0]\nrows[0].append(a)  # <",
        "rows = [[0], [1]]\nothers = list(rows)\nrows[0].append(a)  # <",
        "rows = [[0], [1]]\nrow = max(rows)\nrow.append(a)  # <",
        "rows = [[0]]\nrows.append(items)\nrows[1].append(a)  # <",
        "rows = [[0]]\nrows += [items]\nrows[1].append(a)  # <",
        "first = [a]\nsecond = first\nfirst *= 2  # <",
        "own = [a, 1]\nfor at, one in enumerate(own):  # <\n    own[1] = one + at",
        "own = [a]\nfor one in own:  # <\n    own += [0] * one",
        "pairs = zip(items, items)  # <\na = len(list(pairs)) + len(list(pairs))",
        "later = (one * a for one in items)  # <\na = 2\na = sum(later)",
        "b = 1\n_b = 2  # <\na = b + _b",
    ],
)
def test_what_would_differ_in_cpp_is_refused_at_its_line(body, tmp_path):
    lines = ["def mine(a: int, items: list[int]) -> int:", *(f"    {one}" for one in body.split("\n")), "    return a"]
    (file := tmp_path / "mine.py").write_text("\n".join(lines))
    with pytest.raises(Untranslatable) as refusal:
        translated(runpy.run_path(file, {"filled": filled})["mine"])
    assert (refusal.value.file, lines[refusal.value.line - 1][-3:]) == (str(file), "# <")


def doubled(function):
    return functools.wraps(function)(lambda a: 2 * function(a))


@dataclass(frozen=True)
class Clamped:
    side: int

    def __post_init__(self):
        object.__setattr__(self, "side", max(self.side, 1))


@pytest.mark.parametrize(
    "source",
    [
        "def mine(a) -> int:\n    return a",
        "def mine(a: dict) -> int:\n    return 1",
        "def mine(a: int) -> int:\n    return mine(a)",
        "@doubled\ndef mine(a: int) -> int:\n    return a",
        "@doubled\ndef inner(a: int) -> int:\n    return a\ndef mine(a: int) -> int:\n    return inner(a)",
        "def mine(a: Clamped) -> int:\n    return a.side",
    ],
)
def test_a_function_needs_known_types_and_nothing_that_runs_unseen(source, tmp_path):
    (file := tmp_path / "mine.py").write_text(source)
    names = {"doubled": doubled, "Clamped": Clamped}
    exec(compile(source, file, "exec"), names)
    with pytest.raises(Untranslatable) as refusal:
        translated(names["mine"])
    assert refusal.value.line == 1
