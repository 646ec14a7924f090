"""`evaluate`: is the loss of this deployment acceptable? Whether the port is right is the steps' question."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from enabler_utils.core.storage import digest
from enabler_utils.errors import BadInput, Blocked, StepFailed
from enabler_utils.models.declarations import compression_of, weight_format_of
from enabler_utils.models.export import export_findings, exported_by_optimum
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.beginning import Begun
from enabler_utils.playbook.parameters import Parameters, parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.users_probes import for_model
from enabler_utils.probes.asked import with_system
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.built_in import built_in_dataset
from enabler_utils.quality.dataset import load_dataset
from enabler_utils.quality.evaluation import Evaluation, evaluate_candidate, with_semantic_scores
from enabler_utils.quality.gate import Thresholds
from enabler_utils.quality.loss import Loss, explain_loss
from enabler_utils.quality.records import evaluation_record, loss_record, remedy_record
from enabler_utils.quality.remedy import Remedy, choose_remedy, try_remedy
from enabler_utils.runners.devices import check_properties
from enabler_utils.runners.kinds import KINDS, OPTIMUM, PROTOTYPE, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.audit.sameness import is_self_comparison
from enabler_utils.verdict.audit.verdict import blocker_of

_FOR_THE_STEPS = ("text_prompts", "images", "image_prompts", "videos", "conversation")
_NEARLY_WHOLE = ("fp32", "fp16", "bf16")


@dataclass(frozen=True)
class Result:
    evaluation: Evaluation
    session: Session = field(repr=False)
    loss: Loss | None = None
    remedy: Remedy | None = None

    @property
    def folder(self) -> Path:
        return self.session.folder

    @property
    def verdict(self) -> str:
        """`accepted`, `rejected` or `blocked`."""
        return self.evaluation.decision.verdict

    def as_dict(self) -> dict[str, Any]:
        """What `enabler evaluate --json` prints. That names the report, so it is written too."""
        return self._record() | {"report": str(self.write_report())}

    def _record(self) -> dict[str, Any]:
        return {
            **evaluation_record(self.evaluation),
            "twin": self.session.is_twin,
            "loss": self.loss and loss_record(self.loss),
            "remedy": self.remedy and remedy_record(self.remedy),
        }

    def write_report(self) -> Path:
        """An HTML page with the plots. One that shows these very results is not drawn again."""
        path = self.folder / "evaluations" / f"{digest(self._record())}.html"
        if not path.is_file():
            from enabler_utils.report.deployment_page import write_evaluation_page  # with matplotlib

            write_evaluation_page(self.session.original.name, self.evaluation, self.loss, self.remedy, path)
        return path

    def __str__(self) -> str:
        from enabler_utils.report.deployment_text import describe_evaluation

        return describe_evaluation(self.evaluation, self.loss, self.remedy)


class Deployment(Begun):
    """The stages of an evaluation, for a notebook. Each runs the earlier ones if it must."""

    def __init__(self, parameters: Parameters, length_is_fixed: bool = False) -> None:
        """The dataset is read first, so that a bad file is reported before any download or export."""
        tokens, path = parameters.max_new_tokens, parameters.dataset
        dataset = load_dataset(path, tokens, length_is_fixed) if path else built_in_dataset(tokens)
        if unread := [name for name in _FOR_THE_STEPS if getattr(parameters, name)]:
            dataset = replace(dataset, notes=(*dataset.notes, f"Only the dataset ran, and not: {', '.join(unread)}."))
        self.parameters, self.session = parameters, Session(_with_reference(parameters))
        probes = [with_system(probe, parameters.system_prompt) for probe in dataset.probes]
        self.dataset = replace(dataset, probes=tuple(for_model(probes, parameters, self.session.original.files)))
        self._answers = Answers(self.session.bench)
        self._result: Result | None = None

    @classmethod
    def begin(cls, namespace: Mapping[str, Any]) -> Self:
        """Start from a notebook's `globals()`."""
        _enable_display()
        return super().begin(namespace)

    @cached_property
    def _uncompressed(self) -> Session:
        """Whatever `weight_format` says, a reference runs the whole weights."""
        if self.parameters.weight_format in ("fp32", "original"):
            return self.session
        return Session(self.session.parameters.model_copy(update={"weight_format": "fp32"}))

    @property
    def result(self) -> Result:
        """All that was found so far."""
        if self._result is None:
            with self.session.bench:
                self._result = Result(self._evaluate(), self.session)
        return self._result

    def evaluate(self) -> Evaluation:
        self._result = None
        return self.result.evaluation

    def _deployed(self, runner: Runner) -> Runner:
        return runner.moved(self.session.device, self.parameters.ov_config, strict=False)

    def _evaluate(self) -> Evaluation:
        session, parameters = self.session, self.parameters
        warnings = [] if parameters.genai_build else check_properties(session.device, parameters.ov_config)
        candidate, reference = self._deployed(session.candidate), self._uncompressed.reference
        if is_self_comparison(reference, candidate):
            raise BadInput(f"{candidate.name} would be compared with itself. Choose another candidate_model.")
        library = OPTIMUM if exported_by_optimum(session.original.files) else PROTOTYPE
        stand_in = self._deployed(session.as_candidate(library.name)) if candidate.kind.uses_genai_build else None
        thresholds = Thresholds(**{one.name: getattr(parameters, one.name) for one in fields(Thresholds)})
        audit = session.audit(replace(reference, logits_only=True))
        found = evaluate_candidate(self._answers, reference, candidate, self.dataset, thresholds, stand_in)

        doubts = list(filter(None, [blocker_of(audit, parameters.accepted_differences)]))
        warnings += [*map(str, audit.findings), *audit.unchecked, *export_findings(candidate.folder)]
        if reference.kind.runs_ir and (stored := compression_of(reference.files)):
            compressed = f"The reference is itself an {stored} export, so the loss of that compression is not measured."
            if stored in _NEARLY_WHOLE or parameters.reference != "auto":
                warnings.append(compressed)
            else:
                doubts.append(
                    f"{compressed} Give the checkpoint as the model, and this export as candidate_model. To judge "
                    f"only the device and its settings, set reference to {reference.name}."
                )
        if session.has_random_weights:
            warnings.append(
                "The weights are random: no semantic score is taken, and trained weights may fare otherwise."
            )
        elif parameters.min_semantic_score:
            found = with_semantic_scores(self._answers, found)
        return replace(found, doubts=(*doubts, *found.doubts), warnings=(*found.warnings, *warnings))

    def explain(self) -> Loss:
        """Split the loss among sub-models, runtime settings and layers, and choose a remedy."""
        result = self.result
        if not result.evaluation.candidate.kind.runs_ir:
            raise BadInput("explain_loss and try_remedy are for a candidate on OpenVINO. Drop them.")
        if result.loss:
            return result.loss
        whole, notes = None, []
        try:
            export = self._uncompressed.export
            whole = export.folder if weight_format_of(export) in _NEARLY_WHOLE else None
        except Blocked as error:  # the verdict stands without it
            notes.append(str(error))
        with self.session.bench:
            loss = explain_loss(self._answers, result.evaluation, whole)
        loss = replace(loss, notes=(*notes, *loss.notes))
        remedy = choose_remedy(loss, result.evaluation.candidate.folder, whole, result.folder)
        self._result = replace(result, loss=loss, remedy=remedy)
        return loss

    def remedy(self, measure: bool = False) -> Remedy | None:
        """None unless the language model is in int4. With `measure`, it is exported and run on the held-out samples."""
        loss, result = self.explain(), self.result
        if measure and result.remedy and not result.remedy.trial:
            try:
                with self.session.bench:
                    self._result = replace(
                        result, remedy=try_remedy(self._answers, result.evaluation, loss, result.remedy)
                    )
            except Blocked as error:  # the verdict stands without it
                self._result = replace(result, loss=replace(loss, notes=(*loss.notes, str(error))))
        return self.result.remedy

    def finish(self) -> str:
        """Write the report. Raises unless the deployment is accepted."""
        decision = self.result.evaluation.decision
        message = " ".join(
            [f"{decision.verdict.capitalize()}.", *decision.reasons, f"Report: {self.result.write_report()}"]
        )
        if decision.verdict != "accepted":
            raise (StepFailed if decision.verdict == "rejected" else Blocked)(message)
        return message


def _with_reference(parameters: Parameters) -> Parameters:
    """The checkpoint itself where there is one: it needs no export, and so shares no fault with the candidate's."""
    if parameters.reference != "auto":
        return parameters
    place = {"revision": parameters.revision, "subfolder": parameters.subfolder}
    source = resolve_model(parameters.model_id, trust_remote_code=parameters.trust_remote_code, weights=False, **place)
    if parameters.twin or source.kind == "checkpoint":
        return parameters.model_copy(update={"reference": TRANSFORMERS.name})
    is_taken = KINDS.get(parameters.candidate) is PROTOTYPE and not parameters.candidate_model
    own = PROTOTYPE.other_back_end if is_taken else PROTOTYPE.name
    return parameters if exported_by_optimum(source.files) else parameters.model_copy(update={"reference": own})


def _enable_display() -> None:
    if "IPython" in sys.modules:  # so that the results show themselves in a notebook
        from enabler_utils.report.deployment_views import enable_display

        enable_display()


def evaluate(model: str | Path, dataset: str | Path | None = None, **parameters: Any) -> Result:
    """Run the dataset on the candidate as it would be deployed, and hold that against the strict reference."""
    checked = parse_parameters({**parameters, "model_id": model, "dataset": dataset})
    _enable_display()
    deployment = Deployment(checked, length_is_fixed="max_new_tokens" in checked.model_fields_set)
    if checked.explain_loss or checked.try_remedy:
        deployment.remedy(measure=checked.try_remedy)
    return deployment.result
