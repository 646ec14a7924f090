"""The one place where evidence becomes a verdict. It runs no model, and nothing after it changes its word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.acceptance import advice_on_cases, entry_for, excuses, reason_for
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.judge.compression import COMPRESSION
from enabler_utils.verdict.judge.probe import judge_probe, with_checks_apart
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.policy import Policy
from enabler_utils.verdict.results import Comparison, ProbeComparison


@dataclass(frozen=True)
class Findings:
    """All the evidence of one plan. Of a comparison, only the evidence of its probes is read."""

    comparisons: Sequence[Comparison] = ()
    audit: Audit = Audit()  # noqa: RUF009 (it is frozen)
    checks: Sequence[Check] = ()  # of what is no probe: the size sweep, the added tokens, the quality gate
    warnings: Sequence[str] = ()


def judge(findings: Findings, policy: Policy) -> Judgement:
    """The same findings and policy always give the same judgement."""
    doubt, of_audit = _weigh_audit(findings.audit, policy)
    comparisons = tuple(_comparison(one, policy, doubt).with_warnings(*of_audit) for one in findings.comparisons)
    checks = [*findings.checks, *[Check("audit", Verdict.BLOCKED, doubt or "")] * bool(doubt and not comparisons)]
    warnings = [*findings.warnings, *of_audit]
    used: set[str] = {finding.cause for finding in findings.audit.findings if finding.blocks}
    used |= {name for one in comparisons for c in one.probes for name in _excuses(c, policy) if c.accepted}
    for at, check in enumerate(checks):
        if check.verdict.passes:
            continue
        if reason := reason_for(policy.accepted, check.name, check.cases):
            checks[at] = replace(check, verdict=Verdict.CLOSE, harmless=check.name)
            warnings.append(f"Accepted: {check.detail} {reason}")
            used.add(check.name)
        elif advice := advice_on_cases(policy.accepted, check.name, check.cases):
            checks[at] = replace(check, detail=f"{check.detail} {advice}")
    return Judgement(comparisons, tuple(checks), tuple(warnings), frozenset(used) & frozenset(policy.accepted))


def _weigh_audit(audit: Audit, policy: Policy) -> tuple[str | None, list[str]]:
    """Two sides that share a mistake agree. So a finding leaves a divergence as it is, and blocks a pass."""
    reasons = {finding: finding.blocks and reason_for(policy.accepted, finding.cause) for finding in audit.findings}
    warnings = [f"Accepted: {finding} {reason}" if reason else str(finding) for finding, reason in reasons.items()]
    warnings += audit.unchecked
    if not (blocking := [finding for finding, reason in reasons.items() if finding.blocks and not reason]):
        return None, warnings
    more = f" The warnings name {len(blocking) - 1} more." if blocking[1:] else ""
    return (
        f"The model that runs is not the one in your files, so agreement proves nothing. {blocking[0].text}{more} "
        f"To go on all the same, list {blocking[0].cause} in accepted_differences."
    ), warnings


def _comparison(gathered: Comparison, policy: Policy, doubt: str | None) -> Comparison:
    judged = replace(gathered, probes=tuple(_probe(one.evidence, policy, doubt) for one in gathered.probes))
    return replace(judged, coverage=replace(judged.coverage, covers=())) if judged.blocker else judged


def _probe(evidence: Evidence, policy: Policy, doubt: str | None) -> ProbeComparison:
    """The answer is weighed before the checks apart, so that accepting one of those excuses no changed answer."""
    weighed = _with_answer_weighed(judge_probe(replace(evidence, apart=()), policy.tolerance), policy)
    whole = with_checks_apart(replace(weighed, evidence=evidence, doubt=doubt or weighed.doubt))
    return _with_acceptance(whole, policy)


def _with_answer_weighed(compared: ProbeComparison, policy: Policy) -> ProbeComparison:
    """A harmless cause can still change an answer. What compression does to it is the quality gate's question."""
    answer, meaning = compared[Stage.GENERATION], compared.evidence.meaning
    if not compared.has_other_answer or answer.verdict is not Verdict.CLOSE or answer.harmless in (None, COMPRESSION):
        return compared
    if not policy.same_answers and (meaning is None or meaning >= policy.least_meaning):
        return compared
    why = (
        "its ids must be identical" if policy.same_answers else f"it scores {meaning:.3f}, under {policy.least_meaning}"
    )
    found = Diagnosis(str(answer.harmless), f"{answer.summary}. That changes the answer, and {why}")
    answer = replace(answer, verdict=Verdict.DIVERGED, harmless=None, diagnosis=found)
    return replace(compared, stages=(*compared.stages[:-1], answer))


def _excuses(compared: ProbeComparison, policy: Policy) -> dict[str, str]:
    return excuses(policy.accepted, compared.probe.name, compared.differences)


def _with_acceptance(compared: ProbeComparison, policy: Policy) -> ProbeComparison:
    name, differences = compared.probe.name, compared.differences
    if compared.verdict.passes or not differences:
        return compared
    if (reasons := _excuses(compared, policy)) and not compared.doubt:
        return replace(compared, accepted=" ".join(dict.fromkeys(reasons.values())))
    if reason := reason_for(policy.accepted, name):
        advice = (
            f"accepted_differences names no stage and cause for {name}, so it accepts nothing there. If your reason "
            f"is about this difference, write: {entry_for(name, differences, reason)}"
        )
        return replace(compared, warnings=(*compared.warnings, advice), advice=advice)
    return compared
