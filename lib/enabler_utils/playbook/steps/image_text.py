"""Step 3: every stage on image prompts, for the export and for the port."""

from dataclasses import dataclass
from typing import Any

from IPython.display import display

from enabler_utils.diagnosis.defaults import explain_deployment
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.steps.comparing import ComparingStep, check_probes
from enabler_utils.playbook.steps.step import Finding
from enabler_utils.playbook.users_probes import for_model, image_step_probes
from enabler_utils.probes.images import PHOTO_CREDIT
from enabler_utils.probes.probe import Probe
from enabler_utils.report.display import notice, view
from enabler_utils.report.markup import Fragment, grid, heading
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.policy import Policy
from enabler_utils.verdict.precision.audit import PrecisionAudit, audit_precision
from enabler_utils.verdict.results import EXPORT, PORT, Comparison
from enabler_utils.verdict.sweep import Sweep
from enabler_utils.verdict.vocabulary import visible

_SHOWN_TOKENS, _SHOWN_PROBES = 12, 6


@dataclass(frozen=True)
class FullSuite:
    comparisons: tuple[Comparison, ...] = ()
    sweep: Sweep | None = None


@view.register
def _suite_view(suite: FullSuite) -> Fragment:
    verdicts = [f"{comparison.title}: {comparison.verdict}." for comparison in suite.comparisons]
    return notice(" ".join(verdicts) or "The full suite was not asked for.")


def _said(trace: Trace) -> str:
    return " / ".join(turn.text or "" for turn in trace.turns)


class ImageStep(ComparingStep):
    number = 3
    required = ("Special tokens", "Export", "Port", "Full suite")

    def probes(self) -> list[Probe]:
        return for_model(image_step_probes(self.parameters), self.parameters, self.session.original.files)

    def show(self, probes: list[Probe]) -> None:
        display(*probes[:_SHOWN_PROBES])
        if len(probes) > _SHOWN_PROBES:
            display(notice(f"And {len(probes) - _SHOWN_PROBES} more."))
        if not self.parameters.images:
            display(notice(PHOTO_CREDIT))

    def audit_tokens(self) -> Any:
        audited = self._run("Special tokens", Plan(self.session, also=also(Also.ADDED_TOKENS))).tokens
        wrong, files = sum(not token.agrees for token in audited), self.session.export
        self.findings["Special tokens"].facts = {"Added tokens": str(len(audited)), "Converted wrongly": str(wrong)}
        used = {files.image_token, *(t.token for t in audited if t.token in (files.chat_template or ""))}
        shown = sorted(audited, key=lambda token: (token.agrees, token.token not in used))[:_SHOWN_TOKENS]
        rows = [(visible(t.token), t.hugging_face, t.openvino, "yes" if t.agrees else "NO") for t in shown]
        title = f"{len(audited) - wrong} of {len(audited)} added tokens get the same ids (showing {len(shown)})"
        return heading(title) + grid(("Token", "Hugging Face", "OpenVINO", "Equal"), rows)

    def _compare(self, title: str, role: str, probes: list[Probe]) -> list[Comparison]:
        check_probes(probes)
        for concluded in ("Agreement", "Precision", "Deployment"):  # which does not outlive its comparison
            self.findings.pop(concluded, None)
        further = also(Also.EXPORT, Also.MEANING, OTHER_BACK_END=self._on_both_back_ends)
        found = self._run(title, Plan(self.session, tuple(probes), further, only=role)).judgement
        self.main_comparison = Judgement((*self._made("Export"), *self._made("Port"))).main
        return list(found.comparisons)

    def _made(self, title: str) -> tuple[Comparison, ...]:
        return self.findings[title].judgement.comparisons if title in self.findings else ()

    def compare_export(self, probes: list[Probe]) -> Any:
        """transformers against optimum-intel: a divergence here belongs to the export."""
        session = self.session
        if session.can_check_export and (found := self._compare("Export", EXPORT, probes)):
            return found[0]
        if session.has_checkpoint:
            return self._skip("Export", "transformers is the reference, so the comparison below checks the export too.")
        warning = "Only an IR folder was given, so the export is not checked against PyTorch."
        self.findings["Export"] = Finding(warnings=[warning])
        return notice(warning, "warning")

    def compare_port(self, probes: list[Probe]) -> list[Comparison]:
        """The reference against the candidate, on each back end under test."""
        found = self._compare("Port", PORT, probes)
        self.findings["Port"].blockers += ["Step 3 needs at least 3 prompts."] * (len(probes) < 3)
        return found

    def _ports(self) -> tuple[Comparison, ...]:
        self._require("Port", "compare_port(image_probes)")
        return self._made("Port")

    def agreement(self) -> Any:
        """Which two of the three agree, since references have faults too."""
        self._require("Export", "compare_export(image_probes)")
        export, ports = next(iter(self._made("Export")), None), self._ports()
        port = next((one for one in ports if not one.verdict.passes), ports[0])
        name = port.candidate.name
        if not export or export.blocker or port.blocker or any(one.reference != export.candidate for one in ports):
            text = " ".join(f"{one.title}: {one.verdict}." for one in (*ports, *self._made("Export")))
        else:
            text = {
                (True, True): f"transformers, optimum and {name} all agree.",
                (True, False): f"transformers and optimum agree, and {name} differs: look at the port.",
                (False, True): f"optimum and {name} agree, and transformers differs: look at the export.",
                (False, False): f"No two of transformers, optimum and {name} agree. Start with the export.",
            }[export.verdict.passes, port.verdict.passes]
        self.findings["Agreement"] = Finding(facts={"On the image prompts": text})
        return notice(
            text, "passed" if all(one.verdict.passes for one in (*ports, *self._made("Export"))) else "failed"
        )

    def score_answers(self) -> Any:
        """Each answer that a harmless difference has changed, with its likeness in meaning to the reference's."""
        if self._ports() and self.session.has_random_weights:
            return notice("The weights are random, so the answers have no meaning to score.")
        rows = [
            (f"{comparison.title}, {one.probe.name}", _said(one.reference), _said(one.candidate), f"{score:.3f}")
            for comparison in (*self._made("Port"), *self._made("Export"))
            for one in comparison.probes
            if (score := one.evidence.meaning) is not None
        ]
        title = heading(f"Semantic score of each answer that differs; {Policy.least_meaning} passes")
        return (
            title + grid(("Probe", "Reference", "Candidate", "Score"), rows)
            if rows
            else notice("No answer needs a score.")
        )

    def audit_precision(self) -> PrecisionAudit:
        """What it finds wrong has already failed the comparison, as `hidden_cast`."""
        session = self.session
        # The format that was asked for concerns our own export, which the first IR runner of the pair runs.
        is_ours = session.has_checkpoint and (session.reference.kind.runs_ir or not self.parameters.candidate_model)
        audit = audit_precision(
            self._ports()[0], session.source.files, self.parameters.weight_format if is_ours else None
        )
        self.findings["Precision"] = Finding(warnings=list(audit.warnings))
        return audit

    def try_deployment_defaults(self) -> Any:
        port = self._ports()[0]
        if not self.parameters.deployment_defaults:
            return self._skip(
                "Deployment", "Everything ran in strict f32. To try the device's own defaults, set deployment_defaults."
            )
        found = explain_deployment(self.session.bench, port)
        self.findings["Deployment"] = Finding(facts={"Compression, runtime setting or bug?": found.answer})
        return found

    def run_full_suite(self) -> FullSuite:
        """Empty unless `probes` is "full"."""
        if self.parameters.probes != "full":
            self.findings["Full suite"] = Finding()
            return FullSuite()
        result = self._run(
            "Full suite", Plan(self.session, also=also(Also.FULL_SUITE, Also.EXPORT, Also.OTHER_BACK_END))
        )
        self.findings["Size sweep"] = Finding(facts={"Size sweep": result.sweep.summary} if result.sweep else {})
        return FullSuite(result.judgement.comparisons, result.sweep)

    def finish(self) -> Any:
        self._note_unused_acceptances(
            {name for name in self.parameters.accepted_differences if not name.startswith("text-")}
        )
        return super().finish()
