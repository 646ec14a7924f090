"""`evaluate`: is the loss of this deployment acceptable? Whether the port is right is the steps' question."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput, Blocked, StepFailed
from enabler_utils.models.declarations import weight_format_of
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.playbook.deployed import NEARLY_WHOLE
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.notebook import Begun
from enabler_utils.playbook.parameters import EXPLAINING, Parameters, parse_parameters, refuse_unread
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.session import Session, source_of
from enabler_utils.playbook.tries import names_a_request, try_out
from enabler_utils.playbook.users_probes import dataset_prompt, for_model
from enabler_utils.probes.asked import with_system
from enabler_utils.quality.answers import Answers
from enabler_utils.quality.built_in import built_in_dataset
from enabler_utils.quality.dataset import load_dataset
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss, explain_loss
from enabler_utils.quality.remedy import Remedy, choose_remedy, try_remedy
from enabler_utils.report.display import enable_display
from enabler_utils.runners.kinds import KINDS, PROTOTYPE, TRANSFORMERS


class Deployment(Begun):
    """The stages of an evaluation, for a notebook. Each runs the earlier ones if it must."""

    def __init__(self, parameters: Parameters, length_is_fixed: bool = False) -> None:
        """The dataset is read first, so that a bad file is reported before any download or export."""
        refuse_unread(parameters, "evaluate")
        tokens, path, prompt = parameters.max_new_tokens, parameters.dataset, dataset_prompt(parameters)
        dataset = load_dataset(path, tokens, length_is_fixed, prompt) if path else built_in_dataset(tokens)
        self.parameters, self.session = parameters, Session(_with_reference(parameters))
        probes = [with_system(probe, parameters.system_prompt) for probe in dataset.probes]
        self.dataset = replace(dataset, probes=tuple(for_model(probes, parameters, self.session.original.files)))
        self._answers = Answers(self.session.bench)
        self._result: Result | None = None

    @property
    def result(self) -> Result:
        """All that was found so far."""
        if self._result is None:
            with self.session.bench:
                self._result = run(Plan(self.session, dataset=self.dataset))
        return self._result

    @property
    def _evaluation(self) -> Evaluation:
        assert self.result.evaluation
        return self.result.evaluation

    def evaluate(self) -> Evaluation:
        self._result = None
        return self._evaluation

    def try_out(self, *asked: object, **changes: Any) -> Result:
        """With a request, such as a sample, a comparison. With none, the dataset again. This one's result stays."""
        if names_a_request(asked, changes):
            return try_out(self.parameters, asked, changes)
        return _evaluated(
            parse_parameters(self.parameters.chosen_but(EXPLAINING) | changes), "max_new_tokens" in changes
        )

    def explain(self) -> Loss:
        """Split the loss among sub-models, runtime settings and layers, and choose a remedy."""
        result, evaluation = self.result, self._evaluation
        if not evaluation.candidate.kind.runs_ir:
            raise BadInput("explain_loss and try_remedy are for a candidate on OpenVINO. Drop them.")
        if result.loss:
            return result.loss
        whole, notes = None, []
        try:
            export = self.session.uncompressed.export
            whole = export.folder if weight_format_of(export) in NEARLY_WHOLE else None
        except Blocked as error:  # the verdict stands without it
            notes.append(str(error))
        with self.session.bench:
            loss = explain_loss(self._answers, evaluation, whole)
        loss = replace(loss, notes=(*notes, *loss.notes))
        self._result = replace(
            result, loss=loss, remedy=choose_remedy(loss, evaluation.candidate.folder, whole, result.folder)
        )
        return loss

    def remedy(self, measure: bool = False) -> Remedy | None:
        """None unless the language model is in int4. With `measure`, it is exported and run on the held-out samples."""
        loss, result = self.explain(), self.result
        if measure and result.remedy and not result.remedy.trial:
            try:
                with self.session.bench:
                    tried = try_remedy(self._answers, self._evaluation, loss, result.remedy)
                self._result = replace(result, remedy=tried)
            except Blocked as error:  # the verdict stands without it
                self._result = replace(result, loss=replace(loss, notes=(*loss.notes, str(error))))
        return self.result.remedy

    def finish(self) -> str:
        """Write the report. Raises unless the deployment is accepted."""
        result = self.result
        message = " ".join(
            [f"{result.verdict.capitalize()}.", *result.judgement.reasons, f"Report: {result.write_report()}"]
        )
        if not result.judgement.verdict.passes:
            raise (StepFailed if result.judgement.problems else Blocked)(message)
        return message


def _with_reference(parameters: Parameters) -> Parameters:
    """The checkpoint itself where there is one: it needs no export, and so shares no fault with the candidate's."""
    if parameters.reference != "auto":
        return parameters
    source = source_of(parameters, weights=False)
    if parameters.twin or source.kind == "checkpoint":
        return parameters.model_copy(update={"reference": TRANSFORMERS.name})
    is_taken = KINDS.get(parameters.candidate) is PROTOTYPE and not parameters.candidate_model
    own = PROTOTYPE.other_back_end if is_taken else PROTOTYPE.name
    return parameters if exported_by_optimum(source.files) else parameters.model_copy(update={"reference": own})


def evaluate(model: str | Path, dataset: str | Path | None = None, **parameters: Any) -> Result:
    """Run the dataset on the candidate as it would be deployed, and hold that against the strict reference."""
    checked = parse_parameters({**parameters, "model_id": model, "dataset": dataset})
    enable_display()
    return _evaluated(checked, "max_new_tokens" in checked.model_fields_set)


def _evaluated(checked: Parameters, length_is_fixed: bool) -> Result:
    deployment = Deployment(checked, length_is_fixed)
    if checked.explain_loss or checked.try_remedy:
        deployment.remedy(measure=checked.try_remedy)
    return deployment.result
