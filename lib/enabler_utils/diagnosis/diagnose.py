"""Names the cause of each divergence, or says that it is unknown."""

from dataclasses import replace

import numpy as np

from enabler_utils.comparison.cause import UNKNOWN, Diagnosis
from enabler_utils.comparison.results import Comparison, ProbeComparison
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.clues import clues
from enabler_utils.diagnosis.hypothesis import Explanation, Hypothesis, all_hypotheses
from enabler_utils.runners.bench import Bench


def diagnose(bench: Bench, comparison: Comparison) -> Comparison:
    """With a diagnosis on each probe's first divergence, and on later stages that have an error of their own."""

    def diagnosed(compared: ProbeComparison) -> ProbeComparison:
        sides = (comparison.reference, comparison.candidate)
        cases = (
            Case(bench, *sides, compared, r.alone, comparison.tolerance) for r in compared.faults if not r.diagnosis
        )
        return compared.with_diagnoses({case.result.stage: explain(case) for case in cases})

    return replace(comparison, probes=tuple(map(diagnosed, comparison.probes)))


def explain(case: Case) -> Diagnosis:
    tested = [one for one in all_hypotheses() if case.result.stage in one.stages]
    held: dict[str, tuple[Hypothesis, Explanation]] = {}
    broken: dict[str, str] = {}
    for one in sorted(tested, key=lambda one: one.costly):
        if one.costly and any(not earlier.costly for earlier, _ in held.values()):
            break
        try:
            with np.errstate(all="ignore"):
                if one.cause not in held and (finding := one.test(case)):
                    held[one.cause] = one, finding
        except Exception as error:  # a hypothesis meets tensors that nobody foresaw, and the verdict must outlive it
            broken[one.cause] = f"{type(error).__name__}: {error}"[:120]
    broader = {cause for one, _ in held.values() for cause in one.refines}
    best = [found for cause, found in held.items() if cause not in broader]
    if len(best) == 1:
        one, finding = best[0]
        return Diagnosis(one.cause, finding.evidence, finding.residual, _place_to_fix(one, case))
    sentences = [case.result.summary, *_clues_if_possible(case)]
    if best:
        sentences += [f"{len(best)} causes fit equally", *(f"{one.cause}: {found.evidence}" for one, found in best)]
    elif ruled_out := sorted({one.cause for one in tested} - set(broken)):
        sentences.append(f"Tested, and not the explanation: {', '.join(ruled_out)}")
    sentences += [f"The test for {cause} broke ({error})" for cause, error in broken.items()]
    return Diagnosis(UNKNOWN, ". ".join(sentence.rstrip(".") for sentence in sentences) + ".")


def _clues_if_possible(case: Case) -> list[str]:
    try:
        with np.errstate(all="ignore"):
            return clues(case)
    except Exception as error:
        return [f"The error could not be located ({type(error).__name__}: {error})"]


def _place_to_fix(one: Hypothesis, case: Case) -> str:
    if case.candidate.kind.uses_genai_build:
        return f"In GenAI: {one.genai}"
    if case.candidate.kind.uses_family_file:
        return f"In the family file: {one.prototype}"
    return "In the export, or in optimum-intel's export patch and runtime class for this model"
