"""Everything that a step's result depends on. Reading it runs no model and changes nothing."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.core.storage import Corrupt, digest, file_digest, read_record
from enabler_utils.core.store.code import package_code
from enabler_utils.errors import BadInput
from enabler_utils.families.fitting.files import FITTED_FILE
from enabler_utils.playbook.checkpoints import STEPS, Checkpoint, checkpoint_path, load_checkpoint
from enabler_utils.playbook.session import Session
from enabler_utils.port.analysis.document import has_design_section
from enabler_utils.port.checkout import Checkout
from enabler_utils.probes.asked import conversation_probes
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.identity import folder_digest
from enabler_utils.runners.kind import Kind
from enabler_utils.runners.kinds import GENAI, OPTIMUM, PROTOTYPE
from enabler_utils.runners.runner import Runner

_FIRST_USED_BY = {
    **dict.fromkeys(("task", "weight_format", "exporter", "trust_remote_code", "twin", "ignore_gates", "device"), 1),
    **dict.fromkeys(("images", "image_prompts", "probes", "full_suite_on", "deployment_defaults"), 3),
    **dict.fromkeys(("videos", "max_video_frames", "conversation"), 3),
    **dict.fromkeys(("tiny_model_id", "require_hosted_tiny_model"), 4),
    # These count by the content that they lead to, or not at all.
    **dict.fromkeys(("model_id", "revision", "subfolder", "analysis_file"), 6),
    **dict.fromkeys(("output_dir", "probe_timeout", "side_environment"), 6),
}  # every other parameter counts from step 2 on


@dataclass(frozen=True)
class Standing:
    """A step as it stands now."""

    step: int
    checkpoint: Checkpoint | None
    changed: list[str]

    @property
    def state(self) -> str:
        return "not run" if self.checkpoint is None else "stale" if self.changed else self.checkpoint.status

    @property
    def current(self) -> Checkpoint | None:
        """A stale result is not shown as if it held."""
        return None if self.changed else self.checkpoint

    @property
    def comparisons(self) -> list[Any]:
        return self.current.comparisons if self.current else []

    @property
    def reasons(self) -> list[str]:
        if self.changed:
            return [f"Changed since it ran: {', '.join(self.changed)}."]
        return self.checkpoint.reasons if self.checkpoint else []

    def __str__(self) -> str:
        state = {"failed": "failed", "not run": "has not run", "passed": "passed"}.get(self.state, f"is {self.state}")
        more = [f"(And {len(self.reasons) - 1} more.)"] if len(self.reasons) > 1 else []
        return " ".join([f"Step {self.step} ({STEPS[self.step][1]}) {state}.", *self.reasons[:1], *more])


def standing(session: Session, step: int) -> Standing:
    checkpoint = load_checkpoint(session.folder, step)
    return Standing(step, checkpoint, checkpoint.changed_inputs(inputs_of(session, step)) if checkpoint else [])


def inputs_of(session: Session, step: int) -> dict[str, str]:
    parameters, folder, environment = session.parameters, session.folder, session.environment
    checkout = Checkout.open(parameters.genai_checkout) if parameters.genai_checkout else None
    values, is_replaced = parameters.model_dump(), session.has_checkpoint and not session.makes_export
    inputs: dict[str, Any] = {
        f"parameter {name}": values[name] for name in values if _FIRST_USED_BY.get(name, 2) <= step
    }
    inputs |= {
        "model files": _content(session.checkpoint_folder),
        "export": _content(parameters.candidate_model if is_replaced else session.export_folder),
        "libraries": _identity(session, OPTIMUM) | {"side": environment.versions() if environment.python_path else {}},
        "installed GenAI": _identity(session, GENAI),
        "vlm-enabler's code": package_code(),
    }
    if parameters.twin:
        inputs["model description"] = [file_digest(path) for path in session.original.description()]
    if step == 1:
        inputs["analysis_file"] = _content(parameters.analysis_file)
        inputs["design section"] = has_design_section(folder / "analysis.md")
        inputs["checkout"] = checkout and checkout.commit
    if step >= 2:
        inputs["prototype"] = _identity(session, PROTOTYPE)
        inputs["fitted family"] = _edited(folder / FITTED_FILE)
        inputs["GenAI build"] = _built_genai(parameters.genai_build)
        inputs["candidate_model"] = _content(parameters.candidate_model)
        inputs["checkout"] = checkout and checkout.fingerprint("src" if step < 4 else ".")
    if step >= 3:
        inputs["images"] = [_content(path) for path in parameters.images]
        inputs["videos"] = [_content(path) for path in parameters.videos]
        inputs["conversation"] = _conversation(parameters.conversation)
    if step >= 4:
        inputs["tests"] = [_content(path) for path in sorted(folder.glob("test_*.py"))]
    if step == 5:
        inputs["earlier checkpoints"] = [_content(checkpoint_path(folder, earlier)) for earlier in range(1, 5)]
        inputs["analysis.md"] = _content(folder / "analysis.md")
    return {name: digest(value) for name, value in inputs.items()}


def _content(path: Path | None) -> str | None:
    if path is None or not path.exists():
        return None
    return folder_digest(path) if path.is_dir() else file_digest(path)


def _edited(fitted: Path) -> str | None:
    """As it was worked out, it follows from the model and our code. So a try that writes it outdates no step."""
    with suppress(Corrupt, OSError):
        if read_record(fitted.with_suffix(".json")).get("file") == _content(fitted):
            return None
    return _content(fitted)


def _conversation(path: Path | None) -> Any:
    """With the content of the media that it names."""
    try:
        return [[probe.content(), probe.notes] for probe in conversation_probes(path, 1)]
    except BadInput as error:
        return str(error)


def _identity(session: Session, kind: Kind) -> dict[str, Any]:
    """A runner's identity apart from the model, which may not be exported yet."""
    return Runner(kind.name, session.original.folder, family_file=session.parameters.family_file).software()


def _built_genai(path: Path | None) -> dict[str, str] | None:
    try:
        return GenAIBuild.locate(path).identity() if path else None
    except BadInput:  # step 2 has yet to build it
        return None
