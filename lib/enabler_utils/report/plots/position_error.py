"""A heat map of the language model's error, by tensor and token position."""

import numpy as np

from enabler_utils.diagnosis.pixels.panes import media_runs
from enabler_utils.report.palette import BLUE, GREY
from enabler_utils.report.plots.canvas import Plot, label, lighter, plot
from enabler_utils.report.plots.error_scale import draw_heat
from enabler_utils.report.plots.logits import step_errors
from enabler_utils.report.plots.selection import choose
from enabler_utils.runners.traces.assembly import INPUTS_EMBEDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.measures import row_errors
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.lm_inputs import ATTENTION_MASK, POSITION_SHIFT, POSITIONS, comparable_positions
from enabler_utils.verdict.stages.logits import HIDDEN_STATES


@plot
def position_error(comparison: Comparison, probe: str | None = None, turn: int | None = None) -> Plot:
    """The language model's inputs, last hidden state and logits, over the prompt and then the decode steps."""
    subject = choose(comparison, [Stage.LM_INPUTS, Stage.LOGITS], probe, turn, lambda pair: pair.has(INPUTS_EMBEDS))
    pair = subject.pair
    if not (errors := _errors(pair)):
        raise subject.undrawable("The positions cannot be lined up")
    if any(check.harmless == POSITION_SHIFT for check in subject.compared[Stage.LM_INPUTS].checks):
        errors.pop("position_ids", None)
    for check in subject.compared[Stage.LM_INPUTS].checks:  # a wrong input that has no positions fills its row
        if check.verdict is Verdict.DIVERGED and check.turn == pair.index:
            errors.setdefault(check.name.split("/")[-1], np.full(max(map(len, errors.values())), np.inf))
    for name, alone in _errors(subject.isolated).items() if subject.isolated else ():
        if name in ("inputs_embeds", "hidden state", "logits") and len(alone) == len(errors.get(name, ())):
            errors[f"{name}, isolated"] = alone
    longest = max(map(len, errors.values()))  # some inputs are fed with the prompt only
    padded = [np.pad(row.astype(float), (0, longest - len(row)), constant_values=np.nan) for row in errors.values()]
    first, prompt = pair.first_position, pair.reference.offset + pair.reference.prefill_rows - pair.first_position
    figure = subject.plot("Error by token position", max(1.25 + 0.3 * len(errors), 2.2))
    units = ("prompt position", "decode row, all beams" if pair.probe.has_beams else "decode step")
    axes, runs = draw_heat(figure, subject, np.stack(padded), prompt, units, first), media_runs(pair, pair.reference)
    axes.broken_barh([(first - 0.5, prompt)], (-1.1, 0.4), color=lighter(GREY, 0.3), lw=0)
    axes.broken_barh([(start - 0.5, length) for start, length in runs], (-1.1, 0.4), color=BLUE, lw=0)
    names = ["image tokens (blue)" if runs else "text", *(label(name, 32) for name in errors)]
    axes.set_yticks([-0.9, *range(len(errors))], names)
    axes.set_ylim(len(errors) - 0.5, -1.2)
    return figure


def _errors(pair: TurnPair) -> dict[str, np.ndarray]:
    """By tensor, a value per position: infinite for unequal integers, NaN where there is none."""
    if not (pair.has(INPUTS_EMBEDS) and pair.same_length):
        return {}
    keys = sorted(pair.shared(Stage.LM_INPUTS), key=lambda key: key != INPUTS_EMBEDS)
    errors = {}
    for key in (*keys, HIDDEN_STATES):
        if key == ATTENTION_MASK or not (pair.has(key) and pair.is_per_token(key)):
            continue
        theirs, ours = comparable_positions(pair) if key == POSITIONS else pair.by_position(key)
        name = "hidden state" if key == HIDDEN_STATES else key.split("/")[1]
        if theirs.shape != ours.shape:
            errors[name] = np.full(len(theirs), np.inf)
        elif theirs.dtype.kind == "f":
            errors[name] = row_errors(theirs, ours)
        else:
            errors[name] = np.where((theirs != ours).reshape(len(theirs), -1).any(axis=1), np.inf, 0)
    if errors and (steps := step_errors(pair)) is not None:
        positions = len(next(iter(errors.values())))
        errors["logits"] = np.concatenate([np.full(positions - len(steps), np.nan), steps])
    return errors
