"""The pixels agree, and the vision model is told something else about them."""

from enabler_utils.comparison.checks import Check, Verdict
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Explanation, hypothesis
from enabler_utils.diagnosis.reruns import with_reference_tensors
from enabler_utils.traces.turn import Stage

_POSITION_WORDS, _WINDOW_WORDS = ("position", "rotary", "_pos."), ("attention_mask", "window_index", "seqlens")


def _wrong_inputs(case: Case, words: tuple[str, ...]) -> list[Check]:
    origins = case.pair.candidate.origins
    inputs = [check for check in case.failed if check.name in origins and ".in." in origins[check.name].label]
    return [check for check in inputs if any(word in check.name for word in words)]


@hypothesis(
    "patch_positions",
    Stage.VISION,
    prototype="the patch positions that `preprocess` returns",
    genai="the patch positions or rotary embeddings in visual_language/<family>/classes.cpp",
)
def patch_positions(case: Case) -> Explanation | None:
    wrong = _wrong_inputs(case, _POSITION_WORDS)
    if not wrong or not all(check.same_shape for check in wrong):
        return None
    pixels = case.pair.shared(Stage.PROCESSOR)
    again = with_reference_tensors(case, [*pixels, *(check.name for check in wrong)])
    if not again.verdict.passes:
        return None
    left = again.decisive.error or 0.0
    return Explanation(f"{wrong[0].detail}; with the reference's positions fed, the error is {left:.1e}", left)


@hypothesis(
    "window_mask",
    Stage.VISION,
    prototype="the mask that `embed` feeds",
    genai="the window index and masks in visual_language/<family>/classes.cpp, and window_size in config.json",
)
def window_mask(case: Case) -> Explanation | None:
    wrong = _wrong_inputs(case, _WINDOW_WORDS)
    if not wrong:
        return None
    # A trace keeps only a summary of a mask, so it cannot be fed back. All else that this model gets must agree.
    part = wrong[0].name.split(".in.")[0]
    others = [c for c in case.result.checks if c.name.startswith(f"{part}.in.") and c.turn == wrong[0].turn]
    if any(check.verdict is Verdict.DIVERGED and check not in wrong for check in others):
        return None
    return Explanation(f"of the {len(others)} inputs of that model, only the masks differ: {wrong[0].detail}", None)
