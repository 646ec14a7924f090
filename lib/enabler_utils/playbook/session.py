"""One model under one set of parameters: its folders, its export and its runners."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from enabler_utils.core.storage import log_file
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import in_child
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.files import FITTED_FILE, fitted_file
from enabler_utils.models.declarations import weight_format_of
from enabler_utils.models.environment import Environment, environment_for
from enabler_utils.models.example import EXAMPLE_PREFIX
from enabler_utils.models.export import export_edits, export_model, exported_by_optimum
from enabler_utils.models.export.cut import cut_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Cut, layout_of
from enabler_utils.models.registry import family_of
from enabler_utils.models.source import ModelSource, resolve_model
from enabler_utils.models.twin import build_twin, twin_origin
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.playbook.serving.options import as_served, serving_of
from enabler_utils.playbook.workspace import claim_workspace
from enabler_utils.probes.length import refuse_long_texts
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.devices import check_properties, require_device
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.kinds import GENAI, KINDS, OPTIMUM, PROTOTYPE, SERVER, TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.tensor_rules import tensor_rules
from enabler_utils.runners.worker.failures import lack_in
from enabler_utils.runners.worker.requests import Alongside, Refusal
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.audit.model import LoadAndAudit, audit_files, audit_loading
from enabler_utils.verdict.audit.origin import has_random_weights, note_origin
from enabler_utils.verdict.audit.sameness import same_model


def source_of(parameters: Parameters, weights: bool = True) -> ModelSource:
    return resolve_model(
        parameters.model_id,
        trust_remote_code=parameters.trust_remote_code,
        weights=weights,
        revision=parameters.revision,
        subfolder=parameters.subfolder,
        allow_side=parameters.side_environment,
    )


def self_comparison(name: str, both: str) -> BadInput:
    return BadInput(
        f"{name} would be compared with itself{both}. Choose another candidate, or another candidate_model."
    )


def refuse_other_format(export: ModelFiles, weight_format: str) -> None:
    if (stored := weight_format_of(export)) != weight_format:
        raise BadInput(
            f"weight_format is {weight_format}, and {export.folder} is an IR folder with {stored} weights, which is "
            "never exported again. Give the checkpoint as the model, or drop weight_format."
        )


class Session:
    """Opening one checks the model and does no heavy work. Each part is made when it is first asked for."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.original = source_of(parameters, weights=not parameters.twin)
        self._check_runners()
        refuse_long_texts([*parameters.text_prompts, *parameters.image_prompts], self.original.files)
        self.device_warnings: list[str] = []  # known once `device` is
        self._audits: dict[bool, Audit] = {}
        self.folder = claim_workspace(parameters.output_dir, self.original, parameters.twin)
        self.bench = Bench(self.folder, parameters.probe_timeout)

    def _resolve(self, model: Path) -> ModelSource:
        return resolve_model(str(model), trust_remote_code=self.parameters.trust_remote_code)

    def _check_runners(self) -> None:
        parameters, model_type = self.parameters, self.original.files.model_type
        chosen = (self.reference_name, parameters.candidate_name)
        kinds = [KINDS[name] for name in chosen if name in KINDS]
        if TRANSFORMERS in kinds and not self.has_checkpoint:
            raise BadInput(
                f"transformers needs a checkpoint, and {parameters.model_id} is an IR folder. Give the checkpoint."
            )
        if any(kind.uses_optimum for kind in kinds) and not self.by_optimum:
            raise BadInput(f"optimum-intel cannot run this {model_type!r} export. Use transformers as the reference.")
        if not self.has_checkpoint and "weight_format" in parameters.chosen:
            refuse_other_format(self.original.files, parameters.weight_format)
        is_same_runner = (
            chosen[0] == chosen[1] and not parameters.moves_candidate and parameters.scheduler_config is None
        )
        if parameters.candidate_model:
            other = self._resolve(parameters.candidate_model)
            wanted = "ir" if KINDS.get(parameters.candidate, GENAI).runs_ir else "checkpoint"
            if (other.kind, other.files.model_type) != (wanted, model_type):
                raise BadInput(
                    f"candidate_model must be another {'export' if wanted == 'ir' else wanted} of this {model_type!r} "
                    f"model, and {other.folder} is {'an export' if other.kind == 'ir' else 'a checkpoint'} of type "
                    f"{other.files.model_type!r}."
                )
            if is_same_runner and not parameters.twin and same_model(self.original.files, other.files):
                raise self_comparison(chosen[0], ": candidate_model holds the same files as the model")
        elif is_same_runner:
            raise self_comparison(chosen[0], "")

    @property
    def hub_id(self) -> str:
        """Empty for a local model."""
        return self.original.hub_id

    @property
    def has_checkpoint(self) -> bool:
        return self.parameters.twin or self.original.kind == "checkpoint"

    @property
    def by_optimum(self) -> bool:
        return self.parameters.exporter == "auto" and exported_by_optimum(self.original.files)

    @property
    def makes_export(self) -> bool:
        """Where nothing would run our own export, the user's takes its place."""
        is_replaced = self.parameters.candidate_model and not self.by_optimum and not KINDS[self.reference_name].runs_ir
        return self.has_checkpoint and not (is_replaced and KINDS.get(self.parameters.candidate, GENAI).runs_ir)

    @property
    def is_twin(self) -> bool:
        return self.parameters.twin or twin_origin(self.original.folder) is not None

    @property
    def is_our_own(self) -> bool:
        """Whether we made its weights. A folder that only says that it is a twin may have been trained since."""
        return self.parameters.twin or self.original.given.startswith(EXAMPLE_PREFIX)

    @property
    def has_random_weights(self) -> bool:
        return self.parameters.twin or has_random_weights(self.original.files)

    @property
    def checkpoint_folder(self) -> Path:
        return self.folder / "checkpoint" if self.parameters.twin else self.original.folder

    @property
    def export_folder(self) -> Path:
        return self.folder / f"export-{self.parameters.weight_format}" if self.has_checkpoint else self.original.folder

    def log(self, name: str) -> Path:
        return log_file(self.folder, name)

    @cached_property
    def environment(self) -> Environment:
        return environment_for(
            self.original.files, allow_side=self.parameters.side_environment, by_optimum=self.by_optimum
        )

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
    def device(self) -> str:
        device = self.parameters.device.upper()
        if not self.parameters.genai_build:  # which may bring its own OpenVINO, and then answers for itself
            require_device(device)
            self.device_warnings = check_properties(device, self.parameters.ov_config)
        return device

    @cached_property
    def export(self) -> ModelFiles:
        _, source = self.device, self.source
        if not self.has_checkpoint:  # it may never need its family's transformers
            return source.files
        if not self.makes_export and self.parameters.candidate_model:
            return ModelFiles(self.parameters.candidate_model)
        try:
            folder = export_model(
                source,
                self.export_folder,
                weight_format=self.parameters.weight_format,
                task=self.parameters.task,
                environment=self.environment,
                trust_remote_code=self.parameters.trust_remote_code,
                log=self.log("export"),
                by_optimum=self.parameters.exporter == "auto",
            )
        except Blocked as error:
            if self.log("export").is_file() and not lack_in(str(error)) and (cause := self._made_up_weights()):
                raise Blocked(f"{cause}\n{error}") from error
            raise
        if export_edits(folder):
            self._resolve(folder)  # which names a file that the edit has broken
        if self.has_random_weights and not has_random_weights(ModelFiles(folder)):
            note_origin(ModelFiles(folder), Audit(random_weights=True))
        return ModelFiles(folder)

    def _made_up_weights(self) -> str | None:
        with suppress(Blocked, OSError):
            return next((finding.text for finding in self.audit().findings if finding.cause == "made_up_weights"), None)
        return None

    def audit(self, *runners: Runner) -> Audit:
        """What is lost or made up between the user's files and the model that these runners load."""
        host = next((runner for runner in runners if runner.kind.uses_transformers), None)
        is_loaded = self.has_checkpoint or host is not None

        def perform(request: LoadAndAudit) -> Made[Audit]:
            if host:
                with suppress(WorkerFailed):  # its probes will report that
                    return self.bench.make(host, Alongside(request))
            variables = self.environment.variables(self.parameters.trust_remote_code)
            return in_child(request, self.log("audit"), f"Auditing the files of {self.source.name}", variables)

        if is_loaded not in self._audits:
            trusted = self.parameters.trust_remote_code
            loading = audit_loading(self.source, self.environment, trusted, perform) if is_loaded else Audit()
            found = loading + audit_files(self.source)
            if other := self.parameters.candidate_model:
                found += audit_files(self._resolve(other)).of_another("candidate_model", besides=found)
            self._audits[is_loaded] = found
        return self._audits[is_loaded]

    def twin(self) -> "Session":
        """The same runners on this model's twin."""
        if self.parameters.twin:
            return self
        return Session(
            self.parameters.model_copy(update={"twin": True, "candidate_model": None, "weight_format": "fp32"})
        )

    @cached_property
    def family_file(self) -> Path | None:
        """The user's, or else one that is worked out where none ships. Those that ship do not fit our exports."""
        parameters, ships = self.parameters, family_of(self.original.files.model_type).has("prototype")
        if parameters.family_file or (ships and not layout_of(self.export.folder)):
            return parameters.family_file
        return fitted_file(self.export, self.environment, parameters.trust_remote_code, self.folder)

    @cached_property
    def _cut(self) -> Cut:
        """Of the export that PyTorch is held against."""
        other, is_ir = self.parameters.candidate_model, KINDS.get(self.parameters.candidate, GENAI).runs_ir
        if KINDS[self.reference_name].runs_ir or (is_ir and not other):
            return cut_of(self.export)
        return cut_of(ModelFiles(other)) if other and is_ir else Cut()

    def runner(self, name: str, folder: Path | None = None) -> Runner:
        parameters, kind = self.parameters, KINDS[name]
        rules_file = parameters.family_file or self.folder / FITTED_FILE
        runner = Runner(
            name,
            folder or (self.export.folder if kind.runs_ir else self.source.folder),
            python_path=self.environment.python_path if kind.uses_transformers else (),
            family_file=self.family_file if kind.uses_family_file else None,
            trust_remote_code=parameters.trust_remote_code,
            tensor_rules=tensor_rules(self.original.files.model_type, rules_file, self.folder),
            cut=self._cut if kind is TRANSFORMERS and not self._is_served else Cut(),
            serving=serving_of(parameters),
        )
        build = GenAIBuild.locate(parameters.genai_build) if kind.uses_genai_build else runner.genai_build
        return replace(runner, genai_build=build)

    @property
    def _is_served(self) -> bool:
        """Whether a server is held against the checkpoint, which needs no export."""
        return self.parameters.candidate_name == SERVER.name and self.has_checkpoint

    @property
    def reference_name(self) -> str:
        default = TRANSFORMERS if self._is_served or self.parameters.adapter or not self.by_optimum else OPTIMUM
        return default.name if self.parameters.reference == "auto" else self.parameters.reference

    @property
    def can_check_export(self) -> bool:
        """Whether transformers can be held against the reference, to tell the export's faults from the port's."""
        return KINDS[self.reference_name].runs_ir and self.has_checkpoint

    @property
    def reference(self) -> Runner:
        return self.runner(self.reference_name)

    @cached_property
    def uncompressed(self) -> "Session":
        """Whatever `weight_format` says."""
        is_whole = self.parameters.weight_format in ("fp32", "original") or not self.has_checkpoint
        return self if is_whole else Session(self.parameters.model_copy(update={"weight_format": "fp32"}))

    @property
    def whole_reference(self) -> Runner:
        return self.uncompressed.reference

    def is_asked_as_fp32(self, folder: Path) -> bool:
        return self.has_checkpoint and folder == self.export_folder and self.parameters.weight_format == "fp32"

    @property
    def candidate(self) -> Runner:
        return self.as_candidate(self._candidate_name())

    def as_candidate(self, name: str) -> Runner:
        """Only a candidate gets `candidate_model`, `device`, `ov_config` and `scheduler_config`."""
        device = self.device
        moved = self.runner(name, self.parameters.candidate_model).moved(device, self.parameters.ov_config)
        return as_served(moved, self.parameters)

    def _candidate_name(self) -> str:
        parameters, model_type = self.parameters, self.original.files.model_type
        if parameters.candidate != "auto":
            return parameters.candidate_name
        if parameters.genai_build or parameters.build_command or parameters.needs_genai:
            return GENAI.name
        if parameters.family_file:
            return PROTOTYPE.name
        try:
            refusal = self._ask_genai(parameters.candidate_model)
        except WorkerFailed:  # GenAI did not say that it lacks the family, so its own message is the evidence
            return (PROTOTYPE if family_of(model_type).has("prototype") else GENAI).name
        return (GENAI if refusal is None else PROTOTYPE).name

    def _ask_genai(self, folder: Path | None) -> str | None:
        try:
            return self.bench.ask(Runner(GENAI.name, folder or self.export.folder), Refusal())
        except WorkerFailed as error:
            if lack_in(str(error)):  # which must not pass for a lack of support
                raise Blocked(str(error)) from error
            raise

    def genai_refusal(self, folder: Path | None = None) -> str | None:
        """What the installed GenAI says when it is given the export; None if it loads it."""
        try:
            return self._ask_genai(folder)
        except WorkerFailed as error:
            return str(error)
