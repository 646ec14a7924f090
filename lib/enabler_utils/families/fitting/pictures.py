"""Writes the inputs of the vision model: views that are lifted from the processor, their layout, and small numbers."""

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import product
from typing import Any

import numpy as np

from enabler_utils.blocks import Pixels, View, tile_columns, tile_rows
from enabler_utils.blocks.source import call, identifier, literal
from enabler_utils.families.fitting.layouts import Sample, error_of, layouts, with_best_arithmetic
from enabler_utils.families.fitting.recording import Recording, Run, noise
from enabler_utils.families.lifting.canvases import place_of
from enabler_utils.families.lifting.statements import number_in_scope, views_under
from enabler_utils.families.lifting.values import NO_PICTURES, Pictures, Stored, type_of

ROUNDING = 2.01  # levels by which two correct resizes may differ
_SMALL = 4096  # numbers; a larger tensor is a mask, or has a value for each patch


class PictureFit:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._draft, self._findings = recording, recording.draft, recording.draft.findings
        self._catalogue, self._runs = recording.draft.catalogue, recording.taken
        self._what = "frames" if recording.prefix else "pictures"
        self.pixels: dict[str, str] = {}  # the function of the views of each output
        self._found: dict[str, str] = {}  # is said once real pixels have confirmed it
        self.specs: dict[str, Pixels] = {}
        self._seen: dict[Run, tuple[list[np.ndarray], dict[str, np.ndarray]]] = {}
        self.outputs = list(dict.fromkeys(name for run in self._runs for name in run.outputs))
        for name in self.outputs:
            if any(isinstance(run.outputs.get(name), Pictures) for run in self._runs):
                self._lift_views(name)

    def _lift_views(self, output: str) -> None:
        recording = self._recording
        name = self.pixels[output] = recording.name("views" if not self.pixels else f"{identifier(output)}_views")

        def is_right(found: Any, run: Run) -> bool:
            if run.text is None or isinstance(found, Exception):
                return run.text is None  # a refusal may also come from what is done with the views
            return tuple(map(place_of, found)) == run.outputs.get(output, NO_PICTURES).places

        wrong = recording.lift(name, recording.root, is_right, views_under(output)) if recording.root else self._runs
        if wrong:
            run = next((run for run in wrong if output in run.outputs), self._runs[0])
            steps = _in_words(getattr(run.outputs.get(output), "views", ()))
            task = f"The views of {output}, on {len(wrong)} of {len(recording.runs)} sizes. For {run.size}: {steps}."
            self._draft.leave(name, "list[View]", task)
            return
        function, text = self._draft.function(name), f"{name}(shown, settings)"
        for run in self._runs:
            views = function(run.shown)
            run.facts |= {text: Pictures.of(views)}
            run.facts |= {f"{count.__name__}({text})": count(views) for count in (tile_rows, tile_columns)}
        largest = max(self._runs, key=lambda run: len(run.facts[text].views))
        self._found[output] = f"{output} of {largest.size}: {_in_words(largest.facts[text].views)}."

    def views_of(self, run: Run, output: str) -> Sequence[View]:
        return getattr(run.facts.get(f"{self.pixels[output]}(shown, settings)"), "views", ())

    def input(self, output: str, rank: int | None = None) -> str:
        """The source of one output as an input. A lower `rank` drops its leading axes."""
        name = self._recording.name(identifier(output).removeprefix("video_"))
        if output in self.pixels:
            if not any(self.views_of(run, output) for run in self._runs):
                return call("Pixels", self.pixels[output])
            if found := self._fit_pixels(output, output, rank):
                return found
            shape = list(next(run.shapes[output] for run in self._runs if output in run.shapes))
            task = f"The layout or the values of {output}, which has shapes such as {shape}."
            return self._draft.leave(
                name, "list[float]", f"{task} Say them as `Pixels`, or else override `preprocess`."
            )
        values = [_with_rank(np.asarray(run.outputs[output]), rank) for run in self._runs if output in run.outputs]
        if self._numbers(name, output, values):
            self._findings.confirmed.append(f"{output}, on {len(values)} sizes.")
            return name
        for source in self.pixels if values[0].ndim > 2 else ():
            if found := self._fit_pixels(output, source, rank):
                return found
        example = " ".join(np.array2string(values[0], threshold=24, edgeitems=2, separator=", ").split())
        return self._draft.leave(
            name, type_of([values[0].tolist()]), f"{output}, which for {self._runs[0].size} is {example}."
        )

    def _numbers(self, name: str, output: str, values: list[np.ndarray]) -> bool:
        runs = [run for run in self._runs if output in run.outputs]
        for lines in self._formulas(runs, values):
            self._draft.define(name, type_of([values[0][(slice(1),) * values[0].ndim].tolist()]), *lines)
            function = self._draft.function(name)
            if all(_equal(function(run.shown), value) for run, value in zip(runs, values, strict=True)):
                return True
        self._draft.sources.pop(name, None)
        return False

    def _formulas(self, runs: list[Run], values: list[np.ndarray]) -> Iterator[list[str]]:
        if max(value.size for value in values) <= _SMALL // 16:
            guess = self._recording.guesser(runs).guess([value.tolist() for value in values])
            if text := self._catalogue.text(guess):
                yield [f"return {ast.unparse(ast.parse(text))}"]  # without needless brackets
        for output, spec in self.specs.items():  # those with a value for each patch of a padded sequence
            if not spec.slots or not spec.patch or values[0].ndim > 3:
                continue
            slots = f"range({self._recording.name('slots')}(shown, settings))"
            sides = [f"settings.{spec.patch}", *[f"(settings.{spec.patch} * settings.{spec.merge})"] * bool(spec.merge)]
            items = (
                "int({0})",
                "[at % {1}, at // {1}] if {0} else [-1, -1]",
                "[at // {1}, at % {1}] if {0} else [-1, -1]",
            )
            for side, item in product(sides, items):
                columns = f"(view.width // {side})"
                item = item.format(f"at < view.height // {side} * {columns}", columns)
                yield [f"return [[{item} for at in {slots}] for view in {self.pixels[output]}(shown, settings)]"]

    def _samples(self, output: str, source: str, rank: int | None) -> list[Sample]:
        """The first has several views if any run has, and all of its axes are longer than 1."""

        def merit(run: Run) -> tuple[bool, bool, bool, int]:
            views, picture = self.views_of(run, source), run.shown.picture
            shorter, longer = sorted((picture.height, picture.width))
            is_small = min(shorter, views[0].height, views[0].width) < 4 * self._recording.geometry.unit
            is_square_or_strip = shorter == longer or longer > 4 * shorter
            return len(views) < 2, is_small, is_square_or_strip, math.prod(run.shapes[output]) + shorter * longer

        ranked = sorted((run for run in self._runs if output in run.shapes and self.views_of(run, source)), key=merit)
        if not ranked:  # the views are left to write
            return []
        samples, cheapest = [], min(ranked, key=lambda run: merit(run)[::-1])
        for run in dict.fromkeys((ranked[0], ranked[len(ranked) // 5], cheapest)):
            if run not in self._seen:
                seen = self._recording.show(run.shown, frames := noise(run.shown))
                self._seen[run] = list(frames[run.shown.frames or [0]]), seen.for_vision if seen else {}
            frames_taken, outputs = self._seen[run]
            if output in outputs:
                samples.append(Sample(run.shown, frames_taken, _with_rank(outputs[output], rank)))
        return samples

    def _fit_pixels(self, output: str, source: str, rank: int | None) -> str | None:
        def names(settings: list[Stored]) -> list[str]:
            distinct = {one.value: one for one in reversed(settings) if one.value > 1}
            return [self._catalogue.name(one) for one in reversed(distinct.values())]

        if not (samples := self._samples(output, source, rank)):
            return None
        patches, merges = names(self._recording.patches), names(self._recording.merges)
        lengths = names(self._recording.whole_numbers("temporal_patch_size", "temporal"))
        sides = [(None, None), *product(patches, (None, *merges))]
        cuts = [(patch, merge, length) for patch, merge in sides for length in (None, *lengths)]
        views = self._draft.raw(self.pixels[source])
        bases = list(self._valued(Pixels(views), output)) if output == source else [Pixels(views, mask=True)]
        settings = self._draft.settings
        for spec in (one for base in bases for one in layouts(base, samples[0], settings, cuts)):
            if any(error_of(spec, sample, settings)[1] > 2 * ROUNDING for sample in samples):
                continue
            spec, error = with_best_arithmetic(spec, samples[:2], settings)
            if error <= ROUNDING:
                how = ", up to 8-bit rounding in the resize" * (error > 0.01)
                self._findings.confirmed.append(
                    f"The layout and the values of {output}, in {len(samples)} {self._what}{how}."
                )
                self.specs[output] = spec
                if output == source:
                    self._findings.found.append(self._found[output])
                    sizes = len(self._recording.runs)
                    self._findings.confirmed.append(f"Each crop, resize and pad of {output}, on {sizes} sizes.")
                return self.source_of(spec, self.pixels[source], samples[0].wanted.shape)
        return None

    def _valued(self, spec: Pixels, output: str) -> Iterator[Pixels]:
        """With each way to normalise and to resize that the settings suggest."""
        # Few shapes show the order of a resize's two passes, so the library that was called decides it.
        own, usual = self._recording.own, "width_first" if self._recording.tape.resizes_with_torch else "pillow"

        def name(key: str, kind: str) -> str | None:
            return None if own.value.get(key) is None else self._catalogue.name(own.item(key), kind)

        switches = {"rescales": name("do_rescale", "bool"), "normalizes": name("do_normalize", "bool")}
        start = output[:4].replace("pixe", "imag")  # `image_mean` goes with `pixel_values`, and others by their names
        means = sorted((key for key in own.value if key.endswith("mean")), key=lambda key: key[:4] != start)
        for resizing, blank, mean in product((usual, "aliased"), (False, True), means or ["image_mean"]):
            constants = {"mean": name(mean, "list[float]"), "std": name(mean.replace("mean", "std"), "list[float]")}
            changes: dict[str, Any] = {"rescale": name("rescale_factor", "float"), "resizing": resizing}
            changes |= constants | switches
            yield replace(spec, blank_padding=blank, **changes)

    def source_of(self, spec: Pixels, views: str, shape: tuple[int, ...]) -> str:
        own = {one.name: value for one in fields(spec)[1:] if (value := getattr(spec, one.name)) != one.default}
        named = {name: literal(value) for name, value in own.items() if name != "slots"}
        if spec.slots:
            name, count, recording = self._recording.name("slots"), shape[spec.slot_axis], self._recording
            if not recording.root or recording.lift(
                name, recording.root, lambda found, run: found == count or run.text is None, number_in_scope(count)
            ):
                self._draft.define(name, "int", f"return {count}")
            named["slots"] = name
        return call("Pixels", views, **named)


def _with_rank(array: np.ndarray, rank: int | None) -> np.ndarray:
    while rank and array.ndim > rank and len(array) == 1:
        array = array[0]
    return array


def _equal(found: Any, wanted: np.ndarray) -> bool:
    return not isinstance(found, Exception) and np.array_equal(np.array(found, object), wanted)


def _in_words(views: Sequence[View]) -> str:
    """The last resize of each view, and its window on that."""
    counts: dict[str, int] = {}
    for at in map(place_of, views):
        step = at.canvas[1] if at.canvas else None
        text = f"{at.width}x{at.height}"
        if step and (step.height, step.width) != (at.height, at.width):
            text += f" {'padded' if at.fill else 'cut'} from {step.width}x{step.height}"
        counts[text] = counts.get(text, 0) + 1
    return (
        ", ".join(f"{count} view{'s' * (count > 1)} of {text}" for text, count in counts.items())
        or "no view was recognised"
    )
