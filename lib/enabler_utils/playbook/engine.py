"""Takes a plan to a result: it gathers the evidence, and has the judge weigh it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from enabler_utils.core.store.edits import describe_edits, set_aside_from
from enabler_utils.diagnosis.compression import changed_by_compression, grade_compression, leave_compression_to_dataset
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.diagnosis.on_device import check_on_device
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.files import fit_remarks
from enabler_utils.models.export import export_edits, export_findings
from enabler_utils.playbook.deployed import compare_command, run_as_deployed
from enabler_utils.playbook.full_suite import runnable, suite_probes
from enabler_utils.playbook.pairing import Pair, pairs_for
from enabler_utils.playbook.plan import Also, Plan
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.serving.conditions import OF_THE_SUITE, with_conditions
from enabler_utils.playbook.session import Session, self_comparison
from enabler_utils.probes.defaults import refuse_literal_placeholders
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.evaluation import Evaluation, with_coverage
from enabler_utils.runners.bench import is_too_long
from enabler_utils.runners.kinds import GENAI, OPTIMUM, SERVER, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict import semantic
from enabler_utils.verdict.audit.coverage import coverage_of
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.audit.generation import generation_warnings
from enabler_utils.verdict.audit.origin import note_origin
from enabler_utils.verdict.audit.sameness import is_self_comparison
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.judge import Findings, judge
from enabler_utils.verdict.precision.audit import narrowings
from enabler_utils.verdict.results import EXPORT, PORT, SUITE, Comparison, Coverage
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.serving.adapter import adapter_findings
from enabler_utils.verdict.serving.requests import checks_of_samples, request_findings, unapplied_checks
from enabler_utils.verdict.sweep import Sweep, sweep_sizes
from enabler_utils.verdict.token_audit import AuditedToken, audit_tokens, token_check


def run(plan: Plan) -> Result:
    session = plan.session
    refuse_literal_placeholders(plan.probes, session.original.files)
    session.bench.forget_failures()
    try:
        found = _Gathering(plan).all()
    except BaseException:
        session.bench.close()
        raise
    judgement = judge(Findings(found.comparisons, found.audit, found.checks, found.warnings), plan.policy)
    evaluation = found.evaluation and replace(found.evaluation, judgement=judgement)
    return Result(plan, judgement, evaluation, found.sweep, tuple(found.tokens))


def compare_pair(session: Session, reference: Runner, candidate: Runner, probes: Sequence[Probe]) -> Comparison:
    return run(Plan(session, tuple(probes), runners=(reference, candidate))).comparison


@dataclass
class _Gathering:
    plan: Plan
    audit: Audit = field(default_factory=Audit)
    comparisons: list[Comparison] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    evaluation: Evaluation | None = None
    sweep: Sweep | None = None
    tokens: list[AuditedToken] = field(default_factory=list)

    def all(self) -> "_Gathering":
        plan, session = self.plan, self.plan.session
        if plan.dataset:
            self._dataset()
        if plan.probes:
            self._probes(session, plan.probes)
        if Also.ADDED_TOKENS in plan.also:
            self._added_tokens()
        if Also.FULL_SUITE in plan.also:
            self._full_suite()
        if asked := [*plan.probes, *(plan.dataset.probes if plan.dataset else ())]:
            self.checks += unapplied_checks(asked, plan.runners or (session.reference, session.candidate))
        return self

    def _probes(
        self, session: Session, probes: Sequence[Probe], role: str | None = None, beyond: Sequence[str] = ()
    ) -> None:
        plan = self.plan
        reference, candidate = plan.runners or (session.reference, session.candidate)
        if is_self_comparison(reference, candidate):
            raise self_comparison(reference.name, ", on the same files")
        checks_export = Also.EXPORT in plan.also and session.can_check_export
        original = [session.runner(TRANSFORMERS.name)] if checks_export else []
        audit = session.audit(*original, reference, candidate)
        self.audit += audit
        if session.has_checkpoint and session.export_folder in (reference.folder, candidate.folder):
            note_origin(session.export, audit)
        pairs, warnings = pairs_for(plan, session, probes)
        conditions = OF_THE_SUITE if role == SUITE else plan.conditions
        for pair in (pair for pair in pairs if plan.only in (None, pair.role)):
            found = self._compared(session, pair, may_be_too_long=role == SUITE).with_warnings(*warnings)
            if pair is next((one for one in pairs if (one.role, one.candidate) == (PORT, pair.candidate)), None):
                found = with_conditions(session.bench, found, conditions)
            coverage = coverage_of(found, audit, session.has_checkpoint, any(one.role == EXPORT for one in pairs))
            coverage, on_twin = replace(coverage, beyond_the_model=tuple(beyond)), session is not plan.session
            self.comparisons.append(replace(found, role=role or pair.role, on_twin=on_twin, coverage=coverage))

    def _compared(self, session: Session, pair: Pair, may_be_too_long: bool = False) -> Comparison:
        """The port is judged on the CPU under strict settings, and then its move to its own device and settings."""
        plan, parameters, bench = self.plan, session.parameters, session.bench
        reference, candidate = pair.reference, pair.candidate.moved("CPU", {})
        tolerance, accepted = plan.policy.tolerance, plan.policy.accepted
        found = compare_runners(
            bench, reference, candidate, pair.probes, tolerance, pair.role == PORT, accepted, repeating=True
        )
        for trace in (trace for one in found.probes for trace in (one.reference, one.candidate)):
            if trace.failure and is_too_long(trace) and not may_be_too_long:
                raise BadInput(trace.failure.message)
        checkpoint = session.source.folder if session.has_checkpoint else None
        if plan.dataset:
            found = leave_compression_to_dataset(found)
        elif parameters.candidate_model or not checkpoint or parameters.weight_format not in ("fp32", "original"):
            found = grade_compression(bench, found, checkpoint, plan.limits, accepted)  # never for our export in fp32
        found = locate_layers(bench, diagnose(bench, found, checkout=parameters.genai_checkout))
        found = found if plan.dataset else check_on_device(bench, found, pair.candidate, accepted)
        narrowed = {
            stage: text
            for side in (reference, candidate)
            if side.kind.runs_ir
            for stage, text in narrowings(side, session.is_asked_as_fp32(side.folder)).items()
        }
        asked = request_findings(bench, reference, candidate, pair.probes if pair.role == PORT else ())
        probes = []
        for one, meaning in zip(found.probes, self._meanings(session, found), strict=True):
            apart = (*one.evidence.apart, *adapter_findings(one.reference, one.candidate), *asked[one.probe.name])
            probes.append(replace(one, evidence=replace(one.evidence, narrowed=narrowed, apart=apart, meaning=meaning)))
        return replace(found, probes=tuple(probes)).with_warnings(*_remarks(session, found))

    def _meanings(self, session: Session, found: Comparison) -> list[float | None]:
        """For each probe that passes with other answers, the lowest score of its turns. A mean would hide one."""
        is_asked = Also.MEANING in self.plan.also and not session.has_random_weights
        changed = [
            (one.probe.name, (theirs.text.strip(), ours.text.strip()))
            for one in found.probes
            if is_asked and one.verdict.passes and not changed_by_compression(one)
            for theirs, ours in zip(one.reference.turns, one.candidate.turns, strict=False)
            if one.has_other_answer and theirs.text is not None and ours.text is not None
        ]
        try:
            scores = semantic.similarities(session.bench, [texts for _, texts in changed])
        except Blocked as error:
            self.checks.append(Check("semantic_score", Verdict.BLOCKED, str(error)))
            scores = []
        by_probe = list(zip((name for name, _ in changed), scores, strict=False))
        return [min((s for name, s in by_probe if name == one.probe.name), default=None) for one in found.probes]

    def _dataset(self) -> None:
        """The gate measures all samples as deployed. A few are also compared stage by stage, for what it cannot see."""
        plan, session = self.plan, self.plan.session
        self.audit += session.audit(replace(session.whole_reference, logits_only=True))
        found = run_as_deployed(plan)
        self.checks += found.checks(compare_command(session.parameters))
        self.warnings += found.notes
        pair, coverage = Pair(PORT, found.reference, found.candidate.without_loss(), found.telling), Coverage()
        done = () if is_self_comparison(pair.reference, pair.candidate) else pair.probes
        if done:
            compared = self._compared(session, pair)
            coverage = coverage_of(compared, self.audit, session.has_checkpoint, of_dataset=True)
            self.comparisons.append(replace(compared, coverage=coverage))
        self.checks += checks_of_samples(
            session.bench, pair.reference, pair.candidate, [one.expected.probe for one in found.samples], done
        )
        self.evaluation = with_coverage(found, coverage)

    def _added_tokens(self) -> None:
        session = self.plan.session
        candidate = session.candidate
        converted = (
            candidate
            if candidate.kind.uses_genai_build
            else Runner(GENAI.name, session.parameters.candidate_model or session.export.folder)
        )
        original = session.runner((TRANSFORMERS if session.has_checkpoint else OPTIMUM).name)
        self.tokens = audit_tokens(session.bench, original, converted)
        check = token_check(self.tokens)
        if not check.verdict.passes and not candidate.kind.uses_genai_build:  # the prototype splices the id back in
            self.warnings.append(check.detail)
            check = replace(check, verdict=Verdict.CLOSE)
        self.checks.append(check)

    def _full_suite(self) -> None:
        own, parameters = self.plan.session, self.plan.session.parameters
        is_remote = parameters.candidate_name == SERVER.name
        without_twin = {
            "a server": is_remote,
            "an adapter": parameters.adapter,
            "candidate_model": parameters.candidate_model,
        }
        single = next((name for name, is_given in without_twin.items() if is_given), None)
        on_twin = parameters.full_suite_on == "twin" and not single
        if parameters.full_suite_on == "twin" and not on_twin:
            self.warnings.append(f"The full suite ran on the model itself, since {single} has no twin.")
        session = own.twin() if on_twin else own
        own.bench.close()
        with session.bench:
            probes, left_out, beyond = runnable(session, suite_probes(session))
            self._probes(session, probes, SUITE, beyond)
            if not is_remote:  # which shows no pixels. The suite's own sizes have its counts of tokens
                self.sweep = sweep_sizes(session.bench, session.reference, session.candidate)
                self.checks.append(self.sweep.check)
        self.warnings += left_out


def _remarks(session: Session, comparison: Comparison) -> list[str]:
    """What the user should know of the files and the requests, whatever the verdict."""
    folders = list(dict.fromkeys(side.folder for side in (comparison.reference, comparison.candidate)))
    asked = [one for compared in comparison.probes for one in (compared.probe, *compared.probe.media)]
    fitted = None if session.parameters.family_file else comparison.candidate.family_file
    ours = [session.export_folder] * (session.has_checkpoint and session.export_folder in folders)
    return [
        *session.device_warnings,
        *(fit_remarks(fitted) if fitted else ()),
        *(finding for folder in folders for finding in export_findings(folder)),
        *(
            f"{folder} was judged with your edits: {describe_edits(edits)}. Delete the folder for a new export."
            for folder in ours
            if (edits := export_edits(folder))
        ),
        *(
            f"{folder.name} had to be made again, and was judged as exported. Your earlier edits are in {kept}."
            for folder in ours
            for kept in set_aside_from(folder)
        ),
        *generation_warnings(comparison, session.source.files),
        *(note for one in asked for note in one.notes),
    ]
