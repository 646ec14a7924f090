"""Runs the processor on many sizes, and lifts functions that are then held to sizes that they have not seen."""

import math
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np

from enabler_utils.blocks import Shown
from enabler_utils.blocks.settings import Size
from enabler_utils.families.fitting.draft import Draft
from enabler_utils.families.fitting.observer import QUESTION, Seen
from enabler_utils.families.lifting.canvases import TooLarge, given
from enabler_utils.families.lifting.guesses import Guesser, Term
from enabler_utils.families.lifting.statements import Lifting, Select
from enabler_utils.families.lifting.tape import Calls, Facts, Tape
from enabler_utils.families.lifting.tidy import add_tidied
from enabler_utils.families.lifting.values import Opaque, Pictures, Stored
from enabler_utils.probes.geometry import Geometry, geometry_of
from enabler_utils.probes.probe import Picture, Video
from enabler_utils.probes.suite import suite_sizes
from enabler_utils.runners.worker.adapter import overridden
from enabler_utils.verdict.sweep import sweep_sides

_RANDOM, _SWEPT, _MOST_PIXELS = 16, 14, 2_000_000
_ROOTS = ("_preprocess", "preprocess", "__call__")
# How a function is lifted, in the order of trying: whether a third of the runs is held back, and the lifter's options.
_TRIES: tuple[tuple[bool, dict[str, Any]], ...] = (
    (True, {}),
    (False, {}),
    (False, {"is_strict": True}),
    (False, {"keeps_numpy": True}),
)
_STRIPS = ((4201, 211), (133, 4150))  # past any limit on one side, and still cheap


@dataclass(eq=False)
class Run:
    """The processor on one size."""

    shown: Shown
    facts: Facts
    text: str | None = None  # None if it refused
    ids: list[int] = field(default_factory=list)
    expansion: str = ""  # the part of the text that stands for the picture
    outputs: dict[str, Any] = field(default_factory=dict)  # `Pictures`, or an array of other numbers
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def size(self) -> str:
        frames = f" with {self.shown.length} frames" * bool(self.shown.fps)
        return f"{self.shown.picture.width}x{self.shown.picture.height}{frames}"


def sizes_for(geometry: Geometry) -> list[Size]:
    random, sides = np.random.default_rng(0), sweep_sides(geometry)
    longest = max(sides[-1], 1000)  # a file may understate it
    spread = np.exp(random.uniform(math.log(longest / 40), math.log(longest), (4 * _RANDOM, 2)))
    swept = [(height, width) for height, width in random.choice(sides, (4 * _SWEPT, 2)).tolist()]
    drawn = [(int(height), int(width)) for height, width in spread]
    width, height = geometry.native
    chosen = [(height * 2 // 3 | 1, width * 3 // 2 | 1) if min(height, width) > 60 else (67, 151)]
    chosen += [(height, width) for width, height in suite_sizes(geometry).values()]
    for sizes, count in ((swept, _SWEPT), (drawn, _RANDOM)):
        chosen += [size for size in sizes if math.prod(size) <= _MOST_PIXELS][:count]
    return list(dict.fromkeys([*chosen, *_STRIPS, (sides[-1], sides[-1] * 5 // 7)]))


def black(shown: Shown) -> np.ndarray:
    """One frame of its size."""
    return np.zeros((1, shown.picture.height, shown.picture.width, 3), np.uint8)


def noise(shown: Shown) -> np.ndarray:
    """All its frames, in levels that no resize overshoots."""
    size = shown.length, shown.picture.height, shown.picture.width, 3
    return np.random.default_rng(size).integers(64, 192, size, np.uint8)


class Recording:
    """Of pictures, or of videos."""

    prefix = ""  # of the keys of its settings

    def __init__(self, draft: Draft) -> None:
        self.draft, self.observer = draft, draft.observer
        self.geometry, self.part = geometry_of(draft.files), draft.observer.part(self.prefix)
        self.own = draft.catalogue.owners[Opaque(self.part)]
        self.patches, self.merges = self.whole_numbers("patch_size"), self.whole_numbers("merge_size", "kernel_size")
        self.tape = self._new_tape()
        self.root: Calls | None = None
        self.runs: list[Run] = []

    def _new_tape(self) -> Tape:
        return Tape([one.value for one in self.patches], is_video=bool(self.prefix))

    def first_taken(self) -> Shown | None:
        """Also finds the innermost function of the processor that is given the whole picture."""
        for shown in islice(self.cases(), 3):
            for function in filter(None, (getattr(self.part, name, None) for name in _ROOTS)):
                root = (tape := self._new_tape()).watch(function)
                with tape.recording(shown.picture.height, shown.picture.width, {}) as picture:
                    if not self.show(shown, picture[None]):
                        break
                if root and root.entries:
                    self.root = self.tape.watch(function)
                    return shown
            else:
                return shown
        return None

    def name(self, stem: str) -> str:
        return f"{self.prefix}_{stem}".lstrip("_")

    def whole_numbers(self, *endings: str) -> list[Stored]:
        """The settings whose names end so, the processor's first."""
        config = Stored("config", self.draft.catalogue.defaults["config"])
        holders = [one for one in (self.own, config.item("vision_config"), config) if isinstance(one.value, dict)]
        found = [holder.item(name) for holder in holders for name in holder.value if name.endswith(endings)]
        found += [one.item("height") for one in found if isinstance(one.value, dict)]
        return [one for one in found if type(one.value) is int and one.value > 0]

    def cases(self) -> Iterator[Shown]:
        return (Shown(given(*size)) for size in sizes_for(self.geometry))

    def medium(self, shown: Shown, frames: np.ndarray) -> Picture | Video:
        """`frames` has one for a picture, and one or all for a video."""
        return Picture.of(frames[0])

    def show(self, shown: Shown, frames: np.ndarray) -> Seen | None:
        return self.observer.show(self.medium(shown, frames))

    def record(self) -> None:
        """The pixels keep their levels: in 8 bits, or as floats for a processor that needs those."""
        for as_floats in (False, True):
            levels = {"do_rescale": as_floats, "do_normalize": False} | ({"rescale_factor": 1.0} if as_floats else {})
            self.runs = []
            for shown in self.cases():
                run = Run(shown, {})
                with suppress(TooLarge), overridden(vars(self.part), **levels):
                    with self.tape.recording(shown.picture.height, shown.picture.width, run.facts) as picture:
                        if seen := self.show(shown, picture[None]):
                            self._keep(run, seen)
                    self.runs.append(run)
                if len(self.runs) > 2 and not self.taken:
                    break
            if self.taken:
                return
            self.tape.forget()

    def _keep(self, run: Run, seen: Seen) -> None:
        run.text, run.ids = seen.text, seen.ids
        result = self.root and self.root.result_on(run.facts)
        results = result if isinstance(result, dict) else {}
        pictures = [one for one in results.values() if isinstance(one, Pictures)]
        for name, array in seen.for_vision.items():
            kept = results.get(name, pictures[0] if pictures and array.size > 3 and array.ndim > 2 else None)
            kept = kept if isinstance(kept, Pictures) else self.tape.kept(seen.inputs[name])
            run.outputs[name], run.shapes[name] = kept if isinstance(kept, Pictures) else array, array.shape

    @property
    def taken(self) -> list[Run]:
        return [run for run in self.runs if run.text is not None]

    def guesser(self, runs: Sequence[Run]) -> Guesser:
        catalogue = self.draft.catalogue
        units = [Term(catalogue.read(one), [one.value] * len(runs)) for one in self.patches]
        for patch, merge in zip(self.patches[:1], self.merges, strict=False):
            text = f"({catalogue.read(patch)} * {catalogue.read(merge)})"
            units.append(Term(text, [patch.value * merge.value] * len(runs)))
        facts = catalogue.fact_terms([run.facts for run in runs])
        return Guesser([*facts, *units, *catalogue.all_terms(len(runs))])

    def lift(
        self, name: str, calls: Calls, is_right: Callable[[Any, Run], bool], select: Select | None = None
    ) -> list[Run]:
        """Gives the runs on which the function is wrong. It is first lifted from two thirds of them."""
        wrong, held = self.runs, {id(run.facts) for run in self.runs[2::3]}
        for holds_back, options in _TRIES:
            lifting, known = Lifting(self.draft.catalogue, self.own, **options), dict(self.draft.sources)
            try:
                if root := lifting.lift(calls.without(held if holds_back else ()), select):
                    add_tidied(self.draft.sources, lifting.sources, root, name)
                    function = self.draft.function(name)
                    if not (wrong := [run for run in self.runs if not is_right(function(run.shown), run)]):
                        break
            except Exception:  # code that the lifter does not understand is left to the user
                traceback.print_exc()
            self.draft.sources = known
        return wrong

    def lift_whole(self, name: str, calls: Calls) -> bool:
        """Whether the lifted function returns what the recorded one did, on each size that the processor took."""
        return not self.lift(name, calls, lambda found, run: run.text is None or found == calls.result_on(run.facts))

    def writer_of(self, shown: Shown, placeholder: str) -> Calls | None:
        """The outermost function of the processor that returns a picture's text, and not the whole prompt."""
        found: list[tuple[str, Any]] = []

        def listen(frame: FrameType, event: str, result: Any) -> None:
            if event == "return" and isinstance(result, str) and placeholder in result:
                holders = (frame.f_globals, *map(vars, type(frame.f_locals.get("self")).__mro__))
                named = (holder.get(frame.f_code.co_name) for holder in holders)
                found.extend((result, one) for one in named if getattr(one, "__code__", None) is frame.f_code)

        sys.setprofile(listen)
        try:
            seen = self.show(shown, black(shown))
        finally:
            sys.setprofile(None)
        whole = seen.text if seen else ""
        fitting = [
            function
            for text, function in found
            if text in whole and text.count(placeholder) == whole.count(placeholder) and QUESTION not in text
        ]
        return self.tape.watch(fitting[-1]) if fitting else None
