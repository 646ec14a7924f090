"""Names the cause of each divergence, or says where the error lies and what it looks like."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from enabler_utils.diagnosis import places
from enabler_utils.diagnosis.case import IN_A_GRAPH, Case, Explanation, Untestable
from enabler_utils.diagnosis.clues import circumstances, sightings
from enabler_utils.diagnosis.hypothesis import Hypothesis, all_hypotheses
from enabler_utils.diagnosis.settings import image_file
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.runners.worker.failures import lack_in
from enabler_utils.verdict.cause import UNKNOWN, Descent, Diagnosis
from enabler_utils.verdict.checks import RAISED, Verdict
from enabler_utils.verdict.results import Comparison, ProbeComparison

T = TypeVar("T")
_NO_LAYER = Descent("No layer was searched, since the fault lies in how the model is served.")


def diagnose(bench: Bench, comparison: Comparison, *, checkout: Path | None = None) -> Comparison:
    """With a diagnosis on each probe's first divergence, on later stages that have an error of their own, and on a
    stage at which the reference raised. With a `checkout` of GenAI, the place of a fix has its line.
    """

    def diagnosed(compared: ProbeComparison) -> ProbeComparison:
        sides = (comparison.reference, comparison.candidate)
        raised = [r for r in compared.stages if r.verdict is Verdict.BLOCKED and r.decisive.name == RAISED]
        results = (result for result in (*compared.faults, *raised) if not result.diagnosis)
        cases = (Case(bench, *sides, compared, result.alone, comparison.tolerance, checkout) for result in results)
        return compared.with_diagnoses({case.result.stage: explain(case) for case in cases})

    return replace(comparison, probes=tuple(map(diagnosed, comparison.probes)))


def explain(case: Case) -> Diagnosis:
    named, ruled_out, untested = _test_all(case)
    # Causes that each remove the whole error are rivals. Others each saw a part of it.
    if len(named) == 1 or any(one.residual is None for one in named):
        found = replace(named[0], also=(*named[0].also, *named[1:]))
    else:
        found = (None if named else _input_by_input(case)) or _described(case, named)
    if found.fix and (others := [further.cause for further in found.also if further.cause != UNKNOWN]):
        found = replace(found, fix=f"{found.fix}. Fix {' and '.join(others)} as well, or the stage will still differ")
    causes = {found.cause, *(further.cause for further in found.also)}
    left = sorted(item for item in untested.items() if item[0] not in causes)
    return replace(found, ruled_out=tuple(sorted(ruled_out - causes)), untested=tuple(left))


def _attempt(step: Callable[[Case], T], case: Case) -> T | Untestable:
    try:
        with np.errstate(all="ignore"):
            return step(case)
    except Untestable as reason:
        return reason
    except MemoryError:
        raise
    except Exception as error:  # a step meets tensors that nobody foresaw, and the verdict must outlive it
        if lack_in(str(error)) == "memory":  # as OpenVINO reports it
            raise MemoryError(str(error)) from error
        return Untestable(f"it broke ({f'{type(error).__name__}: {error}'[:120]})")


def _test_all(case: Case) -> tuple[list[Diagnosis], set[str], dict[str, str]]:
    """The causes that hold, those whose tests all ran and failed, and why others could not be tested."""
    held: dict[str, tuple[Hypothesis, Explanation]] = {}
    untested: dict[str, str] = {}
    waiting = [one for one in all_hypotheses() if case.result.stage in one.stages]
    waiting = [one for one in waiting if (one.either_side or not case.is_blocked) and one.applies(case)]
    causes = {one.cause for one in waiting}
    for one in sorted(waiting, key=lambda one: (not one.overrules, one.costly)):
        if one.cause in held or (one.costly and any(not earlier.costly for earlier, _ in held.values())):
            causes.discard(one.cause)
        elif isinstance(outcome := _attempt(one.test, case), Explanation):
            if one.overrules:
                descent = _NO_LAYER if case.result.stage in IN_A_GRAPH else None
                return [replace(_named(case, one, outcome), descent=descent)], set(), {}
            held[one.cause] = one, outcome
        elif outcome:
            untested.setdefault(one.cause, str(outcome))
        elif case.fails_only(RAISED) and not one.either_side:
            untested.setdefault(one.cause, "one side raised before it gave the tensors of this stage")
    broader = {cause for one, found in held.values() for cause in (*one.refines, *found.also)}
    named = [_named(case, *found) for cause, found in held.items() if cause not in broader]
    return named, causes - set(held) - set(untested), {c: why for c, why in untested.items() if c not in held}


def _named(case: Case, one: Hypothesis, finding: Explanation) -> Diagnosis:
    further = _further(case, finding.also, finding.residual)
    return Diagnosis(one.cause, finding.evidence, finding.residual, finding.fix or _place_to_fix(one, case), further)


def _further(case: Case, also: Mapping[str, str], residual: float | None) -> tuple[Diagnosis, ...]:
    known = {one.cause: one for one in all_hypotheses() if case.result.stage in one.stages}
    return tuple(_named(case, known[cause], Explanation(evidence, residual)) for cause, evidence in also.items())


def _input_by_input(case: Case) -> Diagnosis | None:
    """The language model's inputs are made apart from each other, so each may have a fault of its own."""
    names = list(dict.fromkeys(check.name for check in case.failed))
    if case.result.stage is not Stage.LM_INPUTS or len(names) < 2 or RAISED in names:
        return None
    found = [explain(replace(case, only=name)) for name in names[:4]]
    first, *others = sorted(found, key=lambda one: one.cause == UNKNOWN)
    return None if first.cause == UNKNOWN else replace(first, also=tuple(others))


def _described(case: Case, rivals: list[Diagnosis]) -> Diagnosis:
    if case.is_blocked:
        fix = f"Mend what the message names in {case.reference.name}'s files or input, or choose another reference"
        return Diagnosis(UNKNOWN, case.result.summary, fix=fix, also=tuple(rivals))
    seen, around, sentences = _attempt(sightings, case), _attempt(circumstances, case), []
    if isinstance(seen, Untestable):
        seen, sentences = [], [f"the error could not be described, because {seen}"]
    sentences += [words for one in seen for words in (one.where, str(one.how)) if words]
    sentences = sentences or [case.detail if case.only else case.result.summary]
    sentences += [f"no more could be said, because {around}"] if isinstance(around, Untestable) else around
    sentences = [sentence[0].upper() + sentence[1:] for sentence in sentences]
    if rivals:
        sentences += [f"{len(rivals)} causes fit equally", *(f"{one.cause}: {one.evidence}" for one in rivals)]
    undone = _further(case, {cause: text for one in seen for cause, text in one.also.items()}, None)
    evidence = ". ".join(sentence.rstrip(".") for sentence in sentences) + "."
    return Diagnosis(UNKNOWN, evidence, also=(*rivals, *undone), pattern=seen[0].how.pattern if seen else None)


def _place_to_fix(one: Hypothesis, case: Case) -> str:
    if case.candidate_files.preprocessor_config and (keys := case.image_changes(one.settings)):
        return f"In the candidate's {image_file(case.candidate_files)}: give {', '.join(keys)} the reference's value"
    if one.genai == one.prototype:  # in the model's files, whoever runs them
        return one.genai and f"In {one.genai}"
    if case.candidate.kind.uses_genai_build:
        return f"In GenAI: {places.in_genai(one.genai, case.candidate_files.model_type, case.checkout)}"
    if case.candidate.kind.uses_family_file:
        return places.in_family_file(one.prototype, case.candidate.family_file)
    return "In the export, or in optimum-intel's export patch and runtime class for this model"
