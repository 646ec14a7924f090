"""From a diverged stage down to its first faulty layer."""

from dataclasses import replace

import numpy as np

from enabler_utils.core.ir.modules import is_numbered, lineage
from enabler_utils.core.ir.parts import Role
from enabler_utils.core.jobs.connection import NoReply
from enabler_utils.core.progress import announce
from enabler_utils.diagnosis.layers.messages import Cut, Subject, Suspect, nested
from enabler_utils.diagnosis.layers.sides import CannotReplay, Sides, open_sides
from enabler_utils.models.declarations import compression_of
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.traces.streams import INPUT, MASK, RESULT, Point, Streams, seen_by_last
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN, Descent, Diagnosis
from enabler_utils.verdict.checks import StageResult, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison, ProbeComparison

ROLES = {Stage.VISION: Role.VISION, Stage.LM_INPUTS: Role.TEXT, Stage.LOGITS: Role.LANGUAGE}
_FROM_TEXT_MODELS = ("lm_inputs/inputs_embeds", "lm_inputs/per_layer_inputs")


class _Unmatched(Exception):
    """No tensor of the graph in this file could be held against one of the reference's."""


def locate_layers(bench: Bench, comparison: Comparison) -> Comparison:
    """With the first faulty layer in the diagnosis of each stage that diverges on equal inputs, on one probe each."""
    formats = {compression_of(side.files) for side in (comparison.reference, comparison.candidate)}
    if len(formats) > 1:  # every compressed layer has an error of its own
        return comparison
    probes = list(comparison.probes)
    for stage in ROLES:
        # The reference did not run a condition.
        if having := [at for at, one in enumerate(probes) if _lies_in_a_graph(one[stage]) and not one.probe.condition]:
            at = min(having, key=lambda index: probes[index].first_divergence is not probes[index][stage])
            probes[at] = probes[at].with_diagnoses({stage: _with_layer(bench, comparison, probes[at], stage)})
    return replace(comparison, probes=tuple(probes))


def _lies_in_a_graph(result: StageResult) -> bool:
    if not result.diverged or result.origin != "own" or (result.diagnosis and result.diagnosis.descent):
        return False
    failed = [check for check in result.alone.checks if check.verdict is Verdict.DIVERGED]
    if result.stage is Stage.LM_INPUTS:
        return any(check.name in _FROM_TEXT_MODELS and check.error is not None for check in failed)
    return any(check.error is not None for check in failed)


def _with_layer(bench: Bench, comparison: Comparison, compared: ProbeComparison, stage: Stage) -> Diagnosis:
    result = compared[stage].alone
    diagnosis = compared[stage].diagnosis or Diagnosis(UNKNOWN, result.summary)
    traces = compared.reference, result.trace or compared.candidate
    pair = TurnPair(compared.probe, comparison.reference.files, *traces, result.decisive.turn)
    announce(f"Searching the layers behind {stage}")
    try:
        with open_sides(bench, comparison.reference, comparison.candidate, pair) as sides:
            descent = _descend(sides, result)
    except (CannotReplay, NoReply, WorkerFailed) as reason:  # the verdict stands without a layer
        descent = Descent(f"No layer was searched, because {str(reason).splitlines()[-1][:300].rstrip('.')}.")
    return replace(diagnosis, descent=descent)


def _descend(sides: Sides, result: StageResult) -> Descent:
    origins, turn = sides.searched.trace.turns[sides.pair.index].origins, sides.pair.index
    failed = [check.name for check in result.checks if check.verdict is Verdict.DIVERGED and check.turn == turn]
    misfed = [origins[name].label for name in failed if name in origins and ".in." in origins[name].label]
    unseen: list[str] = []
    for part in sides.parts([ROLES[result.stage]]):
        if result.stage is Stage.VISION and (wrong := [label for label in misfed if label.startswith(f"{part}.")]):
            return Descent(f"No layer is at fault before {wrong[0]}, an input that differs already.")
        try:
            if descent := _search_part(sides, part):
                return descent
        except _Unmatched as file:
            unseen.append(str(file))
    if unseen:
        return Descent(f"No layer of {', '.join(unseen)} could be matched with one of the reference's.")
    return Descent("Given the reference's inputs, every layer of the IR is right, so the fault lies around it.")


def _search_part(sides: Sides, part: str) -> Descent | None:
    """None if no layer is wrong."""
    subject, streams = sides.subject(sides.searched, part), sides.streams(part)
    errors: dict[str, np.ndarray] = {}
    found: Suspect | None = None
    while found is None or found.inside is not None:
        cuts: list[Cut] = sides.ask(subject, "plan", found)
        sides.record(sides.source, part, [cut.point for cut in cuts], streams)
        searched = sides.ask(subject, "search", cuts, streams, found)
        if not searched and not found:
            raise _Unmatched(subject.path.name)
        level, inner = searched or ({}, None)
        errors = nested(errors, found.inside if found else None, level)
        # Where all inside is right, the module was cut short.
        if (found := inner or (found and replace(found, module=found.around, inside=None))) is None:
            return None
    prompt_rows = sides.pair.candidate.prefill_rows if part == "language" else None
    of_the_mask = _of_the_paged_mask(sides, subject, streams, found.module) if part == "language" else None
    module, account = of_the_mask or (found.module, _account(found, subject.path.name, prompt_rows))
    return Descent(account, module or None, tuple(errors.items()), prompt_rows)


def _account(found: Suspect, file: str, prompt_rows: int | None) -> str:
    point, error = found.cut.point, float(found.errors.max())
    size = "Inf or NaN" if np.isinf(error) else f"an error of {error:.1e}"
    first_row = int(np.argmax(found.errors > min(error, 1) / 100))
    in_decoding = prompt_rows is not None and first_row >= (prompt_rows if len(found.errors) > prompt_rows else 1)
    when = " It begins only in decoding." * in_decoding
    place = {INPUT: f"the input of {point.module}", RESULT: f"the output {point.module}"}.get(point.side, point.module)
    if found.module and (point.module == found.module or point.side == RESULT):
        own = " Its children are right, so look at its own operations, such as a residual sum."
        own *= is_numbered(found.module) and any(c.point.module.startswith(f"{found.module}.") for c in found.before)
        return f"Given the reference's input, {found.module} in {file} gives {size}.{own}{when}"
    within = f"in operations of {found.module}" if found.module else "in operations that no module holds"
    return f"The error of {file} begins {within}: given the reference's input, {place} has {size}.{when}"


def _of_the_paged_mask(sides: Sides, subject: Subject, streams: Streams, module: str) -> tuple[str, str] | None:
    """Paged attention makes its own mask, so no cut shows when it is wrong. Gives the module that it is made from."""
    layer = next(filter(is_numbered, lineage(module)), None)
    if not (subject.paged and layer and (paged := sides.ask(subject, "paged_window", module))):
        return None
    (attention, window), tokens = paged, sides.pair.candidate.prefill_rows
    sides.record(sides.source, "language", [point := Point(attention, MASK)], streams)
    masks = streams.at(point)
    ours, theirs = min(window or tokens, tokens), seen_by_last(masks[0], tokens) if masks else None
    if theirs in (None, ours):
        return None
    return ".".join(layer.split(".")[:-2]), (
        f"Paged attention makes its own mask, and it differs: in {attention}, the prompt's last token sees {ours} "
        f"tokens, and {theirs} in the reference. OpenVINO takes the window from the operations that make the mask in "
        f"{subject.path.name}, and only from patterns that it knows. The SDPA back end uses that mask as it is."
    )
