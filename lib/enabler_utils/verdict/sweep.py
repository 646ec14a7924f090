"""A few hundred image sizes, compared by geometry alone: how many pixels, tiles and tokens each becomes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from enabler_utils.core.progress import track
from enabler_utils.probes.geometry import Geometry, Size, geometry_of, is_sliver
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.messages import SizeReport
from enabler_utils.runners.worker.requests import MeasureSizes
from enabler_utils.verdict.checks import Check, Verdict, overall
from enabler_utils.verdict.reach import is_refused_by_the_model

NAME = "size-sweep"
_SIDES = 16
_CHUNK = 32
_MOST_LOST = 3  # sizes that may crash or hang a runner before the rest is given up
_MEASURES = {
    "image_tokens": "image tokens",
    "pixel_values": "pixel values",
    "aspect_ratio_ids": "as aspect ratio ids",
    "layout": "as digest of the row and tile markers",
}


@dataclass(frozen=True)
class SizeResult:
    width: int
    height: int
    verdict: Verdict  # `not_applicable` where both refuse the size
    detail: str
    reference: SizeReport
    candidate: SizeReport

    def __str__(self) -> str:
        return f"{self.width}x{self.height}: {' '.join(self.detail.split()).rstrip('.')}"


@dataclass(frozen=True)
class Sweep:
    reference: str
    candidate: str
    widths: tuple[int, ...]
    heights: tuple[int, ...]
    sizes: tuple[SizeResult, ...]
    notes: tuple[str, ...] = ()

    def __getitem__(self, size: Size) -> SizeResult:
        return {(result.width, result.height): result for result in self.sizes}[size]

    @property
    def verdict(self) -> Verdict:
        return overall(result.verdict for result in self.sizes)

    @property
    def failures(self) -> list[SizeResult]:
        """From the smallest area up."""
        diverged = (result for result in self.sizes if result.verdict is Verdict.DIVERGED)
        return sorted(diverged, key=lambda result: (result.width * result.height, result.width))

    @property
    def smallest_failure(self) -> SizeResult | None:
        return next(iter(self.failures), None)

    @property
    def summary(self) -> str:
        counts = Counter(result.verdict for result in self.sizes)
        sentences = [f"{counts[Verdict.MATCH]} of {len(self.sizes)} sizes agree."]
        if refused := counts[Verdict.NOT_APPLICABLE]:
            sentences.append(f"Both refuse {refused}.")
        if self.failures:
            sentences.append(f"{len(self.failures)} differ; the smallest is {self.smallest_failure}.")
        if blocked := [result for result in self.sizes if result.verdict is Verdict.BLOCKED]:
            sentences.append(f"{len(blocked)} could not be compared, such as {blocked[0]}.")
        return " ".join(sentences)

    @property
    def check(self) -> Check:
        """Its cases name a whole width or height, as in `70x*`, where no size of it agrees."""
        agreeing = [one for one in self.sizes if one.verdict.passes]
        widths, heights = {one.width for one in agreeing}, {one.height for one in agreeing}

        def name(width: int, height: int) -> str:
            return f"{width}x*" if width not in widths else f"{width if height in heights else '*'}x{height}"

        failing = (one for one in self.sizes if one.verdict in (Verdict.DIVERGED, Verdict.BLOCKED))
        cases = sorted({name(one.width, one.height) for one in failing})
        return Check(NAME, self.verdict, f"Size sweep: {self.summary}", cases=tuple(cases))

    def as_dict(self) -> dict[str, Any]:
        smallest = self.smallest_failure
        return {
            "name": NAME,
            "verdict": self.verdict.value,
            "summary": self.summary,
            "smallest_failure": smallest and asdict(smallest),
            **asdict(self),
        }


def sweep_sizes(bench: Bench, reference: Runner, candidate: Runner, sides: Sequence[int] = ()) -> Sweep:
    """Every width by every height. `sides` replaces those that the reference's configuration suggests."""
    geometry, candidate = geometry_of(reference.files), candidate.moved("CPU", {})  # sizes are worked out on the host
    axis = tuple(sorted(set(sides or sweep_sides(geometry))))
    grid = [(width, height) for height in axis for width in axis]
    theirs, ours = (_measure(bench, runner, grid, reference.files.image_token_id) for runner in (reference, candidate))
    # Another export that raises may share the candidate's fault, so it is believed only of slivers.
    rejected = [
        at for at, size in enumerate(grid) if ours[at].failure and (is_sliver(size) or not reference.kind.runs_ir)
    ]
    for at in sorted(rejected, key=lambda at: min(grid[at])):
        theirs[at] = _as_answered(bench, reference, grid[at], theirs[at])
        if not theirs[at].failure:
            break  # the sweep diverges, whatever the other sizes do
    results = tuple(
        SizeResult(*size, *judge_size(wanted, found, reference.name, candidate.name), wanted, found)
        for size, wanted, found in zip(grid, theirs, ours, strict=True)
    )
    side = geometry.limit_side
    notes = [f"The configured limit, near {side}x{side}, lies beyond the largest size tried."] * (side >= axis[-1])
    return Sweep(reference.name, candidate.name, axis, axis, results, tuple(notes))


def sweep_sides(geometry: Geometry) -> list[int]:
    """Ties and boundaries first, then odd sides spread evenly on a log scale."""
    native, limit = geometry.native[0], geometry.limit_side
    largest = min(max(limit * 9 // 8, native * 3 + 1 if geometry.fixed else 0), geometry.largest_side)
    wanted = [1, 3, largest, native, geometry.native[1], native + 1, limit]
    if geometry.most_tiles > 1:
        wanted += [native - 1, 2 * native, 2 * native + 1, 3 * native, limit + 1, native * 3 // 2]
    if not geometry.fixed:
        even = native // geometry.unit // 2 * 2
        wanted += [geometry.tie(multiple) for multiple in (0, 2, 3, even, even + 1)]
        wanted += [geometry.tie(even) - 1, geometry.tie(even) + 1]
    sides = {side for side in wanted if 0 < side <= largest}
    spread = np.geomspace(max(native // 8, 5), largest, max(_SIDES - len(sides), 0), endpoint=False)
    return sorted(sides | {int(side) | 1 for side in spread})


def _measure(bench: Bench, runner: Runner, sizes: list[Size], image_token_id: int | None) -> list[SizeReport]:
    """In chunks. One that kills the worker is asked again size by size, which finds the size to blame."""
    losses: list[str] = []

    def ask(chunk: list[Size]) -> list[SizeReport]:
        if len(losses) >= _MOST_LOST:
            return [SizeReport(lost=f"not tried, after: {losses[-1]}")] * len(chunk)
        try:
            return bench.ask(runner, MeasureSizes(chunk, image_token_id))
        except WorkerFailed as error:
            cannot_load = error.failure.kind == "load"
            if len(chunk) > 1 and not cannot_load:
                return [numbers for size in chunk for numbers in ask([size])]
            losses.extend([error.failure.message] * (_MOST_LOST if cannot_load else 1))
            return [SizeReport(lost=error.failure.message)] * len(chunk)

    chunks = [sizes[start : start + _CHUNK] for start in range(0, len(sizes), _CHUNK)]
    return [numbers for chunk in track(chunks, f"{runner.name}: {len(sizes)} image sizes") for numbers in ask(chunk)]


def _as_answered(bench: Bench, reference: Runner, size: Size, report: SizeReport) -> SizeReport:
    """A processor may make tensors of a thin picture that its own model then rejects. That too is a refusal."""
    if report.lost or (report.failure and report.failure.kind == "refused"):
        return report
    trace = bench.trace(reference, Probe.ask("{}x{}".format(*size), card(*size), "?", max_new_tokens=1))
    if (failure := trace.failure) and failure.kind == "raised":
        is_refusal = reference.kind.runs_ir or is_refused_by_the_model(trace)
        return SizeReport(failure=replace(failure, kind="refused") if is_refusal else failure)
    return report


def judge_size(theirs: SizeReport, ours: SizeReport, reference: str, candidate: str) -> tuple[Verdict, str]:
    if lost := theirs.lost or ours.lost:
        return Verdict.BLOCKED, lost
    if theirs.failure:
        error = theirs.failure.message
        if theirs.failure.kind != "refused":
            return Verdict.BLOCKED, f"{reference} raised {error}"
        if ours.failure:
            return Verdict.NOT_APPLICABLE, f"both refuse it: {error}"
        return Verdict.DIVERGED, f"{candidate} accepts a size that {reference} refuses ({error})"
    if ours.failure:
        return Verdict.DIVERGED, f"{candidate} raised {ours.failure.message}"
    wanted, found = vars(theirs), vars(ours)
    # A runner may merge without placeholders, or take its pixels where no tap sees them.
    seen = [name for name in _MEASURES if wanted[name] and found[name]]
    if not seen:
        return Verdict.BLOCKED, "neither image tokens nor pixels were seen on both sides"
    if wrong := next((name for name in seen if wanted[name] != found[name]), None):
        return Verdict.DIVERGED, f"{found[wrong]} {_MEASURES[wrong]} against {wanted[wrong]}"
    return Verdict.MATCH, ", ".join(f"{found[name]} {_MEASURES[name]}" for name in seen if name != "layout")
