"""A runner: which implementation, on which files, under which settings."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.storage import digest, files_digest
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Cut
from enabler_utils.models.libraries import library_state
from enabler_utils.models.traits import TensorRule
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.identity import (
    family_digest,
    folder_digest,
    host_identity,
    software_identity,
    variables_named_in,
)
from enabler_utils.runners.kind import Ability, Kind
from enabler_utils.runners.kinds import KINDS
from enabler_utils.runners.serving import ADAPTER_CONFIG, ADAPTER_WEIGHTS, LOSSY, Serving
from enabler_utils.runners.worker.messages import Setup

STRICT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


@dataclass(frozen=True)
class Runner:
    name: str
    folder: Path  # a checkpoint for transformers, an IR folder for the others
    device: str = "CPU"  # for a server, its address
    properties: Mapping[str, Any] = field(default_factory=lambda: dict(STRICT))
    python_path: tuple[Path, ...] = ()  # a side environment
    family_file: Path | None = None
    genai_build: GenAIBuild | None = None  # None is the installed one
    trust_remote_code: bool = False
    taps: bool = True
    logits_only: bool = False  # for a dataset: it gives no traces, and keeps one pipeline for all requests
    tensor_rules: tuple[TensorRule, ...] = ()  # the model's own, which its traces keep
    float64: bool = False  # for a runner of the checkpoint, as the arbiter of float noise
    cut: Cut = field(default_factory=Cut)  # for a runner of the checkpoint: where to observe it
    serving: Serving = Serving()  # noqa: RUF009 (it is frozen)

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.folder)

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def build(self) -> GenAIBuild:
        return self.genai_build or GenAIBuild.locate(None)

    @property
    def python(self) -> str:
        return self.build.python if self.kind.uses_genai_build else sys.executable

    @property
    def scheduler(self) -> dict[str, Any] | None:
        """The fields that GenAI is given, if any."""
        given, own = self.serving.scheduler, self.kind.scheduler
        if Ability.SCHEDULER not in self.kind.can or (given is None and own is None):
            return None
        return dict(own or ()) | dict(given or {})

    def scheduler_with(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The fields in force, with GenAI's defaults."""
        return replace(self.serving, scheduler=self.scheduler).scheduler_with(changes)

    def without_loss(self) -> "Runner":
        """On the CPU under strict settings, and with none of the scheduler's ways to trade accuracy for memory."""
        given = self.serving.scheduler
        kept = given and {name: value for name, value in given.items() if name not in LOSSY}
        return self.moved("CPU", {}).serving_with(scheduler=kept)

    def serving_with(self, **changes: Any) -> "Runner":
        return replace(self, serving=replace(self.serving, **changes))

    def moved(self, device: str, ov_config: Mapping[str, Any], strict: bool = True) -> "Runner":
        """On that device. `ov_config` lies over the strict settings, or else over the device's own defaults."""
        base = STRICT if strict and "NPU" not in device else {}  # an NPU has none of the strict settings
        return replace(self, device=device, properties={**base, **ov_config}) if self.kind.runs_ir else self

    def setup(self, scratch: Path) -> Setup:
        return Setup(
            self.kind.adapter,
            self.kind.paged,
            self.folder.absolute(),
            scratch,
            self.device,
            dict(self.properties),
            self.family_file and self.family_file.absolute(),
            self.trust_remote_code,
            self.taps,
            self.logits_only,
            self.float64,
            cut=self.cut,
            serving=replace(self.serving, scheduler=self.scheduler),
        )

    def environment(self) -> dict[str, str]:
        if self.kind.uses_genai_build:
            return self.build.environment()
        # As for an export, so that both share a fork server. Only a model's own code has a reason to fetch anything.
        offline = self.kind.uses_transformers and not self.trust_remote_code
        return child_environment(self.python_path, {"HF_HUB_OFFLINE": "1"} if offline else {})

    def identity(self) -> dict[str, Any]:
        """Everything, besides the probe, that its traces depend on. Read afresh each time, so that edits count."""
        return {**self.software(), "model": folder_digest(self.folder)}

    def software(self) -> dict[str, Any]:
        kind = self.kind
        identity = software_identity(kind, self.python_path) | {"trust_remote_code": self.trust_remote_code}
        if kind.runs_ir:
            identity |= {"device": self.device, "properties": dict(self.properties), "taps": self.taps}
            identity |= host_identity(self.device)
        if self.cut != Cut():
            identity["cut"] = asdict(self.cut)
        if self.tensor_rules:
            identity["tensor_rules"] = list(map(vars, self.tensor_rules))
        identity |= {name: True for name in ("logits_only", "float64") if getattr(self, name)}
        if kind.uses_genai_build:
            identity |= self.build.identity() | {"build variables": variables_named_in(self.build.module_folder)}
        if self.scheduler is not None:
            identity["scheduler_config"] = self.scheduler
        if (adapter := self.serving.adapter) and not kind.remote:
            identity["adapter"] = files_digest([adapter / ADAPTER_CONFIG, adapter / ADAPTER_WEIGHTS])
            identity |= (
                {"adapter_alpha": self.serving.alpha}
                if kind.runs_ir
                else {"peft": library_state("peft", self.python_path)}
            )
        if kind.remote:
            identity["server"] = [self.device, self.serving.served_model, self.serving.model_id]
        if kind.uses_family_file and self.family_file:
            identity["family_file"] = family_digest(self.family_file)
        return identity

    def fingerprint(self) -> str:
        return digest(self.identity())
