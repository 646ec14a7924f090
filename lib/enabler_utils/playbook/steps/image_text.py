"""Step 3: every stage on image prompts, for the export and for the port."""

import re
from typing import Any

from IPython.display import display

from enabler_utils.diagnosis.compression import changed_by_compression
from enabler_utils.diagnosis.defaults import explain_deployment
from enabler_utils.errors import Blocked
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.steps.comparing import ComparingStep
from enabler_utils.playbook.steps.full_suite import FullSuite, runnable, suite_probes, suite_runs
from enabler_utils.playbook.steps.step import Finding
from enabler_utils.playbook.users_probes import for_model, image_step_probes
from enabler_utils.probes.images import PHOTO_CREDIT
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import notice, table
from enabler_utils.runners.kinds import GENAI, OPTIMUM, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict import semantic, sweep
from enabler_utils.verdict.audit.findings import CAUSES
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.precision.audit import PrecisionAudit, audit_precision
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.token_audit import audit_tokens
from enabler_utils.verdict.vocabulary import visible

TOKEN_AUDIT = "token-audit"
_SHOWN_TOKENS, _SHOWN_PROBES = 12, 6


class ImageStep(ComparingStep):
    number = 3
    required = ("Special tokens", "Export", "Port", "Agreement", "Answers", "Precision", "Deployment", "Full suite")

    def __init__(self, parameters: Parameters) -> None:
        super().__init__(parameters)
        self.export_comparison: Comparison | None = None
        self.port_comparisons: list[Comparison] = []
        self._accepted_checks: set[str] = set()

    def probes(self) -> list[Probe]:
        return for_model(image_step_probes(self.parameters), self.parameters, self.session.original.files)

    def show(self, probes: list[Probe]) -> None:
        display(*probes[:_SHOWN_PROBES])
        if len(probes) > _SHOWN_PROBES:
            display(notice(f"And {len(probes) - _SHOWN_PROBES} more."))
        if not self.parameters.images:
            display(notice(PHOTO_CREDIT))

    def _gate(self, name: str, problems: list[str]) -> Finding:
        """Problems that the user may accept under `name`."""
        if problems and (reason := self.parameters.accepted_differences.get(name)):
            self._accepted_checks.add(name)
            return Finding(warnings=[f"Accepted: {problems[0]} {reason}"])
        return Finding(problems)

    def audit_tokens(self) -> Any:
        session = self.session
        candidate = session.candidate
        converted = (
            candidate
            if candidate.kind.uses_genai_build
            else Runner(GENAI.name, session.parameters.candidate_model or session.export.folder)
        )
        audited = audit_tokens(
            session.bench, session.runner((TRANSFORMERS if session.has_checkpoint else OPTIMUM).name), converted
        )
        wrong = [token for token in audited if not token.agrees]
        messages = [f"The token {token}." for token in wrong[:_SHOWN_TOKENS]]
        # The prototype splices such a token's id back in. GenAI does not.
        finding = self._gate(TOKEN_AUDIT, messages) if candidate.kind.uses_genai_build else Finding(warnings=messages)
        finding.facts = {"Added tokens": str(len(audited)), "Converted wrongly": str(len(wrong))}
        self.findings["Special tokens"] = finding
        files = session.export
        used = {files.image_token, *(t.token for t in audited if t.token in (files.chat_template or ""))}
        shown = sorted(audited, key=lambda token: (token.agrees, token.token not in used))[:_SHOWN_TOKENS]
        rows = [
            {
                "Token": visible(t.token),
                "Hugging Face": t.hugging_face,
                "OpenVINO": t.openvino,
                "Equal": "yes" if t.agrees else "NO",
            }
            for t in shown
        ]
        return table(
            rows, f"{len(audited) - len(wrong)} of {len(audited)} added tokens get the same ids (showing {len(shown)})"
        )

    def compare_export(self, probes: list[Probe]) -> Any:
        """transformers against optimum-intel: a divergence here belongs to the export."""
        session, self.export_comparison = self.session, None
        self._forget("Export", "Agreement", "Answers")
        if session.can_check_export:
            reference = session.runner(TRANSFORMERS.name)
            self.export_comparison, _ = self._compare(session, "export", reference, session.reference, probes)
            self.findings["Export"] = Finding()
            self._choose_main_comparison()
            return self.export_comparison
        if not session.has_checkpoint:
            reason = "only an IR folder was given, so the export itself is not verified"
        elif self.parameters.reference == "auto":
            reason = "optimum-intel cannot run this model, so transformers is the reference for export and port alike"
        else:
            reason = f"{session.reference_name} was chosen as the reference"
        self.findings["Export"] = Finding(warnings=[f"transformers against optimum was not run: {reason}."])
        return notice(self.findings["Export"].warnings[0], "warning")

    def compare_port(self, probes: list[Probe]) -> list[Comparison]:
        """The reference against the candidate, on each back end under test."""
        session = self.session
        self._forget("Port", "Agreement", "Answers", "Precision", "Deployment")
        self.port_comparisons = [
            self._compare(session, "port", session.reference, c, probes)[0] for c in self._candidates()
        ]
        self.findings["Port"] = Finding(blockers=[] if len(probes) >= 3 else ["Step 3 needs at least 3 prompts."])
        self._choose_main_comparison()
        return self.port_comparisons

    def _forget(self, *titles: str) -> None:
        """What was concluded from a comparison does not outlive it."""
        for title in titles:
            self.findings.pop(title, None)

    def _require_comparisons(self) -> None:
        self._require("Export", "compare_export(image_probes)")
        self._require("Port", "compare_port(image_probes)")

    def _choose_main_comparison(self) -> None:
        """A fault of the export comes first, since the port runs that export."""
        in_order = [*filter(None, [self.export_comparison]), *self.port_comparisons]
        diverged = [one for one in in_order if one.first_diverged]
        self.main_comparison = [*diverged, *(one for one in in_order if not one.verdict.passes), *self._all()][0]

    def _all(self) -> list[Comparison]:
        return [*self.port_comparisons, *filter(None, [self.export_comparison])]

    def agreement(self) -> Any:
        """Which two of the three agree, since references have faults too."""
        self._require_comparisons()
        export = self.export_comparison
        port = next((one for one in self.port_comparisons if not one.verdict.passes), self.port_comparisons[0])
        name = port.candidate.name
        if export is None or "blocked" in (export.verdict, port.verdict):
            text = f"{port.title}: {port.verdict}." + (f" {export.title}: {export.verdict}." if export else "")
        elif export.verdict.passes:
            text = f"transformers, optimum and {name} all agree."
            if not port.verdict.passes:
                text = f"transformers and optimum agree, and {name} differs: look at the port."
        elif port.verdict.passes:
            text = f"optimum and {name} agree, and transformers differs: look at the export."
        elif self.session.compare(export.reference, port.candidate, [c.probe for c in port.probes]).verdict.passes:
            text = f"transformers and {name} agree, and optimum differs: the fault lies in optimum-intel."
        else:
            text = f"No two of transformers, optimum and {name} agree. Start with the export."
        self.findings["Agreement"] = Finding(facts={"On the image prompts": text})
        return notice(text, "passed" if all(one.verdict.passes for one in self._all()) else "failed")

    def score_answers(self) -> Any:
        """Each answer that differs must be close in meaning. A mean would let one wrong answer through."""
        self._require_comparisons()
        answers = [
            (f"{comparison.title}, {compared.probe.name}", compared.probe.name, theirs.text, ours.text)
            for comparison in self._all()
            for compared in comparison.probes
            if not changed_by_compression(compared)  # whether that loss is acceptable is no question of the port
            for theirs, ours in zip(compared.reference.turns, compared.candidate.turns, strict=False)
            if theirs.text is not None and ours.text is not None and theirs.text.strip() != ours.text.strip()
        ]
        if not answers:
            return self._skip("Answers", "No answers differ, other than by compression, so none needs a score.")
        if self.session.has_random_weights:
            return self._skip("Answers", "The weights are random, so the answers have no meaning to score.")
        try:
            scores = semantic.similarities(self.session.bench, [answer[2:] for answer in answers])
        except Blocked as error:
            self.findings["Answers"] = Finding(blockers=[str(error)])
            return notice(str(error), "warning")
        self.findings["Answers"] = finding = Finding()
        rows = []
        for (label, name, theirs, ours), score in zip(answers, scores, strict=True):
            finding.facts[label] = f"{score:.3f}"
            if not score >= semantic.THRESHOLD:
                gate = self._gate(name, [f"{label}: the answers score {score:.3f}, under {semantic.THRESHOLD}."])
                finding.problems += gate.problems
                finding.warnings += gate.warnings
            rows.append({"Probe": label, "Reference": theirs, "Candidate": ours, "Score": f"{score:.3f}"})
        return table(rows, f"Semantic score of each answer that differs; {semantic.THRESHOLD} passes")

    def audit_precision(self) -> PrecisionAudit:
        self._require("Port", "compare_port(image_probes)")
        session = self.session
        # The format that was asked for concerns our own export, which the first IR runner of the pair runs.
        is_ours = session.has_checkpoint and (session.reference.kind.runs_ir or not self.parameters.candidate_model)
        audit = audit_precision(
            self.port_comparisons[0], session.source.files, self.parameters.weight_format if is_ours else None
        )
        self.findings["Precision"] = Finding(list(audit.problems), warnings=list(audit.warnings))
        return audit

    def try_deployment_defaults(self) -> Any:
        self._require("Port", "compare_port(image_probes)")
        if not self.parameters.deployment_defaults:
            return self._skip(
                "Deployment", "Everything ran in strict f32. To try the device's own defaults, set deployment_defaults."
            )
        found = explain_deployment(self.session.bench, self.port_comparisons[0])
        self.findings["Deployment"] = Finding(facts={"Compression, runtime setting or bug?": found.answer})
        return found

    def run_full_suite(self) -> FullSuite:
        """Empty unless `probes` is "full"."""
        suite, left_out = FullSuite(), list[str]()
        if self.parameters.probes == "full":
            session = self.session.twin() if self.parameters.full_suite_on == "twin" else self.session
            self.session.bench.close()
            with session.bench:
                probes, left_out = runnable(session, suite_probes(session))
                runs, moved = suite_runs(session, probes)
                left_out += moved
                for run in runs:
                    suite.comparisons.append(self._compare(session, "suite", *run)[0])
                suite.sweep = sizes = sweep.sweep_sizes(session.bench, session.reference, session.candidate)
            finding = self._gate(sweep.NAME, [] if sizes.verdict.passes else [f"Size sweep: {sizes.summary}"])
            if sizes.verdict is Verdict.BLOCKED:
                finding.problems, finding.blockers = [], finding.problems
            finding.facts, self.findings["Size sweep"] = {"Size sweep": sizes.summary}, finding
        self.findings["Full suite"] = Finding(warnings=left_out)
        return suite

    def finish(self) -> Any:
        listed = {name for name in self.parameters.accepted_differences if not re.fullmatch(r"text-\d+", name)}
        audited = self.session.audit(self.session.reference).findings if listed & set(CAUSES) else ()
        in_use = self._accepted() | self._accepted_checks | {finding.cause for finding in audited}
        self._note_unused_acceptances(listed - in_use)
        return super().finish()
