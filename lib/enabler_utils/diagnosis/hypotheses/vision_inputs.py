"""The pixels agree, and the vision model is told something else about them."""

import numpy as np
import openvino as ov

from enabler_utils.diagnosis.case import Case, Explanation, Untestable, if_passing
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend.caller import other_back_end
from enabler_utils.diagnosis.patterns.fit import spans
from enabler_utils.runners.bench import Substitution
from enabler_utils.runners.runner import STRICT
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.measures import relative_error

_POSITION_WORDS, _WINDOW_WORDS = ("position", "rotary", "_pos."), ("attention_mask", "window_index", "seqlens")
_MASK = "key_padding_mask"
_EXPORT = f"the export, which must trace {_MASK} as a boolean"


def _wrong_inputs(case: Case, words: tuple[str, ...]) -> list[Check]:
    origins = case.pair.candidate.origins
    inputs = [check for check in case.failed if check.name in origins and ".in." in origins[check.name].label]
    return [check for check in inputs if any(word in check.name for word in words)]


@hypothesis(Stage.VISION, prototype="`patch_positions`, or whatever else makes them")
def patch_positions(case: Case) -> Explanation | None:
    """The vision model gets other positions for its patches."""
    if not (wrong := _wrong_inputs(case, _POSITION_WORDS)):
        return None
    if not all(check.same_shape for check in wrong):
        raise Untestable("the positions have another shape, so that the reference's cannot be fed")
    wanted, keys = case.compared.reference, (*case.pair.shared(Stage.PROCESSOR), *(check.name for check in wrong))
    fed = Substitution(wanted, case.pair.candidate_trace, keys)
    trace = case.run(case.candidate, case.compared.probe, wanted, substitution=fed)
    return if_passing(f"{wrong[0].detail}; with the reference's positions fed", case.judged(wanted, trace))


@hypothesis(Stage.VISION, prototype="`embed`, which feeds the masks, and window_size in config.json")
def window_mask(case: Case) -> Explanation | None:
    """Of the vision model's inputs, only the window index or the masks differ."""
    if not (wrong := _wrong_inputs(case, _WINDOW_WORDS)):
        return None
    # A trace keeps only a summary of a mask, so it cannot be fed back. All else that this model gets must agree.
    part = wrong[0].name.split(".in.")[0]
    others = [c for c in case.result.checks if c.name.startswith(f"{part}.in.") and c.turn == wrong[0].turn]
    if any(check.verdict is Verdict.DIVERGED and check not in wrong for check in others):
        return None
    return Explanation(f"of the {len(others)} inputs of that model, only the masks differ: {wrong[0].detail}", None)


@hypothesis(
    Stage.VISION,
    prototype="`embed`, which must add to a copy of what it keeps",
    genai="`embed` in visual_language/<family>/classes.cpp. It must add to a copy: for a single image, "
    "`concatenate_video_image_embeds` returns the very tensor that a chat keeps",
    repairs=[other_back_end],
)
def added_twice(case: Case) -> Explanation | None:
    """A picture that a chat keeps gets its position embeddings a second time."""
    pair, order = case.pair, case.pair.shared(Stage.VISION)
    failed = [key for key in order if case.fails(key)]
    if not failed or ".in." not in (key := failed[0]):
        return None
    wanted, found = pair.get(key)
    found = found[-len(wanted) :]  # what this turn encoded
    for source in (source for source in order[: order.index(key)] if ".out." in source):
        if not wanted.shape == found.shape == (before := pair.reference.tensors[source]).shape:
            continue
        added = wanted - before
        extra = np.nan_to_num(np.rint(((found - wanted) * added).sum(axis=1) / np.square(added).sum(axis=1)))
        if extra.min() < 0 or not extra.any():
            continue
        error, left = relative_error(wanted, found), relative_error(wanted, found - extra[:, None] * added)
        between = " and ".join(name.split("/")[1].split(".")[0] for name in (source, key))
        evidence = (
            f"in turn {pair.index + 1}, rows {spans(np.flatnonzero(extra))} of {len(found)} get what is added between "
            f"{between}, the position embeddings, {extra.max() + 1:.0f} times and not once; undoing that"
        )
        if finding := case.if_removed(evidence, error, left):
            return finding
    return None


@hypothesis(Stage.VISION, prototype=_EXPORT, costly=True)
def padding_attended(case: Case) -> Explanation | None:
    """A sub-model attends to padding, because its mask holds 1 where minus infinity belongs.

    PyTorch hides the keys that a boolean mask marks, but adds a float mask to the scores.
    """
    if not case.fails(IMAGE_EMBEDS) or not case.pair.has(IMAGE_EMBEDS):
        return None
    part, _, output = case.pair.candidate.origins[IMAGE_EMBEDS].label.split(".", 2)
    calls = [call.inputs for call in case.pair.candidate.calls if call.part == part and f"in.{_MASK}" in call.tensors]
    if not any(inputs[_MASK].any() for inputs in calls):
        return None
    model = ov.compile_model(case.candidate_files.ir_parts[part], "CPU", STRICT)
    if not model.input(_MASK).element_type.is_real():
        return None
    hidden = [model(inputs | {_MASK: np.where(inputs[_MASK], -np.inf, 0)})[output] for inputs in calls]
    again = np.concatenate([rows.reshape(-1, rows.shape[-1]) for rows in hidden])
    wanted, found = (rows[-len(again) :] for rows in case.pair.get(IMAGE_EMBEDS))  # what this turn encoded
    evidence = f"the {part} takes {_MASK} as floats, so a 1 raises the score of a padded patch; -inf in its place"
    return case.if_removed(evidence, relative_error(wanted, found), relative_error(wanted, again))
