"""One model under one set of parameters: its folders, its export and its runners."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from enabler_utils.comparison.results import Comparison
from enabler_utils.comparison.runners import compare_runners
from enabler_utils.comparison.tolerance import Tolerance
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.registry import family_of
from enabler_utils.layers.descent import locate_layers
from enabler_utils.model.environment import Environment, environment_for
from enabler_utils.model.example import EXAMPLE_PREFIX
from enabler_utils.model.export import export_model, exported_by_optimum
from enabler_utils.model.files import ModelFiles
from enabler_utils.model.source import ModelSource, resolve_model
from enabler_utils.model.twin import build_twin, twin_origin
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.workspace import claim_workspace
from enabler_utils.precision.compression import grade_compression
from enabler_utils.probes.defaults import refuse_literal_placeholders
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.kinds import GENAI, KINDS, OPTIMUM, PROTOTYPE, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.requests import Refusal


class Session:
    """Opening one checks the model and does no heavy work. Each part is made when it is first asked for."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.original = resolve_model(
            parameters.model_id,
            trust_remote_code=parameters.trust_remote_code,
            weights=not parameters.twin,
            revision=parameters.revision,
            subfolder=parameters.subfolder,
        )
        self._check_runners()
        self.folder = claim_workspace(parameters.output_dir, self.original, parameters.twin)
        self.bench = Bench(self.folder, parameters.probe_timeout)

    def _resolve(self, model: Path) -> ModelSource:
        return resolve_model(str(model), trust_remote_code=self.parameters.trust_remote_code)

    def _check_runners(self) -> None:
        parameters, model_type = self.parameters, self.original.files.model_type
        chosen = (self.reference_name, parameters.candidate)
        kinds = [KINDS[name] for name in chosen if name in KINDS]
        if not all(kind.runs_ir for kind in kinds) and not self.has_checkpoint:
            raise BadInput(
                f"transformers needs a checkpoint, and {parameters.model_id} is an IR folder. Give the checkpoint."
            )
        if any(kind.uses_optimum for kind in kinds) and not exported_by_optimum(self.original.files):
            raise BadInput(f"optimum-intel cannot run {model_type!r}. Use transformers as the reference.")
        if parameters.candidate_model:
            other = self._resolve(parameters.candidate_model)
            wanted = "ir" if KINDS.get(parameters.candidate, GENAI).runs_ir else "checkpoint"
            if (other.kind, other.files.model_type) != (wanted, model_type):
                raise BadInput(
                    f"candidate_model must be another {'export' if wanted == 'ir' else wanted} of this {model_type!r} "
                    f"model, and {other.folder} is {'an export' if other.kind == 'ir' else 'a checkpoint'} of type "
                    f"{other.files.model_type!r}."
                )
        elif chosen[0] == chosen[1]:
            raise BadInput(
                f"{chosen[0]} would be compared with itself. Choose another candidate, or set candidate_model."
            )

    @property
    def hub_id(self) -> str:
        """Empty for a local model."""
        return self.original.hub_id

    @property
    def has_checkpoint(self) -> bool:
        return self.parameters.twin or self.original.kind == "checkpoint"

    @property
    def is_twin(self) -> bool:
        return self.parameters.twin or twin_origin(self.original.folder) is not None

    @property
    def has_random_weights(self) -> bool:
        return self.is_twin or self.original.given.startswith(EXAMPLE_PREFIX)

    @property
    def checkpoint_folder(self) -> Path:
        return self.folder / "checkpoint" if self.parameters.twin else self.original.folder

    @property
    def export_folder(self) -> Path:
        return self.folder / f"export-{self.parameters.weight_format}" if self.has_checkpoint else self.original.folder

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    @cached_property
    def environment(self) -> Environment:
        return environment_for(self.original.files, allow_side=self.parameters.side_environment)

    @cached_property
    def source(self) -> ModelSource:
        """The model under test: the original, or its twin."""
        if not self.parameters.twin:
            return self.original
        folder = build_twin(
            self.original,
            self.checkpoint_folder,
            environment=self.environment,
            trust_remote_code=self.parameters.trust_remote_code,
            log=self.log("twin"),
        )
        return self._resolve(folder)

    @cached_property
    def export(self) -> ModelFiles:
        folder = export_model(
            self.source,
            self.export_folder,
            weight_format=self.parameters.weight_format,
            task=self.parameters.task,
            environment=self.environment,
            trust_remote_code=self.parameters.trust_remote_code,
            log=self.log("export"),
        )
        return ModelFiles(folder)

    def twin(self) -> "Session":
        """The same runners on this model's twin."""
        if self.parameters.twin:
            return self
        return Session(
            self.parameters.model_copy(update={"twin": True, "candidate_model": None, "weight_format": "fp32"})
        )

    def runner(self, name: str, folder: Path | None = None) -> Runner:
        parameters, kind = self.parameters, KINDS[name]
        runner = Runner(
            name,
            folder or (self.export.folder if kind.runs_ir else self.source.folder),
            parameters.device.upper(),
            python_path=self.environment.python_path if kind.uses_transformers else (),
            family_file=parameters.family_file,
            trust_remote_code=parameters.trust_remote_code,
        )
        return (
            replace(runner, genai_build=GenAIBuild.locate(parameters.genai_build))
            if runner.kind.uses_genai_build
            else runner
        )

    @property
    def reference_name(self) -> str:
        default = OPTIMUM if exported_by_optimum(self.original.files) else TRANSFORMERS
        return default.name if self.parameters.reference == "auto" else self.parameters.reference

    @property
    def can_check_export(self) -> bool:
        """Whether transformers can be held against the reference, to tell the export's faults from the port's."""
        return KINDS[self.reference_name].uses_optimum and self.has_checkpoint

    @property
    def reference(self) -> Runner:
        return self.runner(self.reference_name)

    @property
    def candidate(self) -> Runner:
        return self.runner(self._candidate_name(), self.parameters.candidate_model)

    def _candidate_name(self) -> str:
        parameters, model_type = self.parameters, self.original.files.model_type
        if parameters.candidate != "auto":
            return parameters.candidate
        if parameters.genai_build or parameters.build_command:
            return GENAI.name
        if parameters.family_file:
            return PROTOTYPE.name
        if (refusal := self.genai_refusal(parameters.candidate_model)) is None:
            return GENAI.name
        if not family_of(model_type).has("prototype"):
            raise Blocked(
                f"Nothing can run {model_type!r} yet. GenAI says: {refusal}. The prototype has no such family: "
                "start one with `enabler new-family MODEL FILE`, and pass that file as family_file."
            )
        return PROTOTYPE.name

    def genai_refusal(self, folder: Path | None = None) -> str | None:
        """What the installed GenAI says when it is given the export; None if it loads it."""
        installed = Runner(GENAI.name, folder or self.export.folder, self.parameters.device.upper())
        try:
            return self.bench.ask(installed, Refusal())
        except WorkerFailed as error:
            return str(error)

    def compare(self, reference: Runner, candidate: Runner, probes: Sequence[Probe]) -> Comparison:
        """Run both, compare every stage, and name the cause of each divergence."""
        refuse_literal_placeholders(probes, self.original.files)
        parameters = self.parameters
        self.bench.forget_failures()
        try:
            comparison = compare_runners(self.bench, reference, candidate, probes, Tolerance(parameters.tolerance))
            # An export that was asked for as fp32 is never excused as compressed.
            if parameters.weight_format != "fp32" or parameters.candidate_model or not self.has_checkpoint:
                comparison = grade_compression(
                    self.bench, comparison, self.source.folder if self.has_checkpoint else None
                )
            return locate_layers(self.bench, diagnose(self.bench, comparison, checkout=parameters.genai_checkout))
        except BaseException:
            self.bench.close()
            raise
