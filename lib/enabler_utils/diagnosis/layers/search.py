"""Which cut is the first with an error of its own, and which module that puts at fault. Runs in a child.

A cut may differ without any fault: an exporter fuses operations across modules, so a node need not hold what the module
of its name gave. A cut is therefore blamed only if feeding the reference's tensor there mends what follows.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from enabler_utils.core.ir.modules import enclosing, is_numbered, is_within
from enabler_utils.diagnosis.layers.feeding import Errors, Fed, Run, feed
from enabler_utils.diagnosis.layers.flow import Flow
from enabler_utils.diagnosis.layers.messages import LEAST_FAULT, Cut, Subject, Suspect
from enabler_utils.runners.traces.streams import INPUT, MASK, OUTPUT, RESULT, Streams

Level = tuple[dict[str, np.ndarray], Suspect | None]  # with each module's own error, in the order of execution
_SURELY_NO_NOISE = 1e-3  # a smaller error must also be well over the noise that is measured at its cut
_NOISE_FACTOR = 5
_FELT = LEAST_FAULT / 4


@dataclass
class Search:
    """One attempt, with these cuts."""

    _flow: Flow
    _subject: Subject
    _run: Run
    _cuts: list[Cut]
    _streams: Streams
    _outer: Suspect | None

    def __post_init__(self) -> None:
        self._first = self._feed(self._cuts)
        self._own = self._first.errors
        # A mask is never fed. One that is right clears the operations that make it, and one that is not says nothing.
        self._cuts = [cut for cut in self._own if cut.point.side != MASK or _worst(self._own, cut) <= LEAST_FAULT]
        self._wrong = [cut for cut in self._cuts if _worst(self._own, cut) > LEAST_FAULT]

    def _feed(self, fed: Collection[Cut], jitter: bool = False) -> Fed:
        found, skipped = feed(self._run, self._cuts, self._streams, fed, jitter), self._subject.skipped_rows
        for rows in found.errors.values():
            if skipped is not None and len(rows) == len(skipped):
                rows[skipped] = 0
        return found

    @cached_property
    def _unmended(self) -> Errors:
        """With nothing fed at the cuts that differ."""
        return self._feed(set(self._cuts) - set(self._wrong)).errors

    @cached_property
    def _noise(self) -> Errors:
        """How far each row moves when what is fed moves in its last bit."""
        again = self._feed(self._cuts, jitter=True).drifts
        return {cut: np.linalg.norm(rows - self._first.drifts[cut], axis=1) for cut, rows in again.items()}

    @cached_property
    def _first_wrong(self) -> Cut | None:
        return next((cut for cut in self._wrong if not self._is_noise(cut)), None)

    def unfit(self) -> set[Cut]:
        """Cuts that were fed, though they do not hold the reference's tensor."""
        if rivals := self._rivals():
            return rivals
        if self._first.misfed or self._first_wrong is None or self._is_faulty(self._first_wrong):
            return self._first.misfed
        return {self._first_wrong}

    def _rivals(self) -> set[Cut]:
        """Two branches that hold the same of a module's tensors, while none holds another: a cosine for the sine."""
        chosen = {cut: path for cut, path in self._first.chosen.items() if cut not in self._wrong}
        return {
            cut
            for early, late in combinations(sorted(chosen, key=lambda cut: cut.tensor), 2)
            if chosen[early] == chosen[late]
            and not set(self._streams.at(early.point)) <= set(self._first.chosen.values())
            and early.tensor[0] not in self._flow.upstream(late.tensor)[0]
            for cut in (early, late)
        }

    def level(self) -> Level | None:
        if all(cut.point.side == MASK for cut in self._cuts):
            return None
        inside = self._outer.inside or "" if self._outer else ""
        shown = [cut for cut in self._cuts if cut.point.side == OUTPUT and is_within(cut.point.module, inside)]
        suspect = self._blame(self._first_wrong) if self._first_wrong else None
        return {cut.point.module: self._own[cut] for cut in shown}, suspect

    def _cut_short(self, found: Suspect) -> Suspect | None:
        """The suspect whose tensor leaves its module early. The fault may then be an edge of its reader's."""
        outer, cut, own = self._outer, found.cut, found.cut.point.module
        ends_both = outer and outer.cut.point.side == OUTPUT and cut.tensor == outer.cut.tensor
        if outer and ends_both and not np.allclose(found.errors, outer.errors, rtol=0.01, atol=LEAST_FAULT):
            return replace(outer, inside=None)  # one tensor with two errors is two tensors in the reference
        lacks_a_part = found.module != own or self._flow.skips_layers_at(own)  # it ends in a child, or layers are gone
        return found if cut.point.side == OUTPUT and is_within(found.module, own) and lacks_a_part else None

    def _is_noise(self, cut: Cut) -> bool:
        """Noise falls anew when the input moves in its last bit, and a fault stays as it is."""
        if (error := _worst(self._own, cut)) > _SURELY_NO_NOISE:
            return False
        return error <= _NOISE_FACTOR * _worst(self._noise, cut)

    def _following(self, cut: Cut) -> list[Cut]:
        stops = {one.tensor for one in self._cuts}
        later = (one for one in self._cuts if one.tensor > cut.tensor and one.point.side != MASK)
        return [one for one in later if cut.tensor in self._flow.upstream(one.tensor, stops)[1]]

    def _is_faulty(self, cut: Cut) -> bool:
        if (self._outer and cut == self._outer.cut) or cut.point.side == RESULT or not (after := self._following(cut)):
            return True
        is_layer = cut.point.side == OUTPUT and is_numbered(cut.point.module)  # nothing is fused across a residual
        if is_layer and not set(after) & set(self._wrong):
            return True
        errors = [(_worst(self._own, one), _worst(self._unmended, one)) for one in after]
        mends = any(unfed > _FELT and (is_layer or fed < 0.9 * unfed) for fed, unfed in errors)
        spoils = any(fed > 2 * max(unfed, LEAST_FAULT) for fed, unfed in errors)
        return mends and not spoils

    def _blame(self, cut: Cut) -> Suspect:
        flow, error = self._flow, _worst(self._own, cut)
        stops = {one.tensor for one in self._cuts}
        # What a right cut depends on is right too, such as a mask or rotary angles that all layers share.
        right = [one for one in self._cuts if _worst(self._own, one) <= min(LEAST_FAULT, error / 10)]
        cleared = frozenset(self._outer.cleared if self._outer else ()).union(
            *(flow.upstream(one.tensor, stops)[0] for one in right)
        )
        suspects = flow.upstream(cut.tensor, stops)[0] - cleared
        modules = flow.modules_of(suspects)
        unchecked = any(flow.operations[index].input_name in self._subject.unchecked_inputs for index in suspects)
        own = cut.point.module if cut.point.side == OUTPUT else flow.maker(cut.tensor) or flow.root
        module = flow.root if unchecked else enclosing(modules or [own])
        upstream = flow.upstream(cut.tensor)[0]
        before = [one for one in self._cuts if one.tensor < cut.tensor and one.tensor[0] in upstream]
        readers = [flow.owners[index] for index in flow.readers[cut.tensor]]
        around = enclosing([module, own, *filter(None, readers)])
        found = Suspect(cut, self._own[cut], module, around, self._next_inside(cut, module), before, cleared)
        return replace(short, module=short.around) if (short := self._cut_short(found)) else found

    def _next_inside(self, cut: Cut, module: str) -> str | None:
        """The search ends at the children of a layer: attention, MLP or norm."""
        flow, outer = self._flow, self._outer
        units = flow.children(outer.inside) if outer and outer.inside is not None else flow.layers()
        seen = cut.point.module if cut.point.side == OUTPUT and cut.point.module in units else module
        unit = next((one for one in units if is_within(seen, one)), None)
        if unit is None or cut.point.side == INPUT or (outer and not is_numbered(unit)):
            return None
        return unit if flow.children(unit) else None


def _worst(errors: Errors, cut: Cut) -> float:
    return float(errors[cut].max(initial=0)) if cut in errors else np.inf
