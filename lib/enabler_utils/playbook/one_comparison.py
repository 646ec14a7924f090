"""`compare`: one prompt on two runners, without steps or gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.comparison.results import Comparison
from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.precision.audit import cast_warnings
from enabler_utils.precision.deployment import explain_deployment
from enabler_utils.probes.defaults import IMAGE_PROMPTS, TEXT_PROMPTS, refuse_literal_placeholders
from enabler_utils.probes.images import load_picture
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.kinds import TRANSFORMERS
from enabler_utils.storage import digest
from enabler_utils.workbench import Arrays, arrays

MAX_BEAMS = 64


@dataclass(frozen=True)
class Result:
    comparison: Comparison
    folder: Path
    extra: dict[str, Any]

    @property
    def verdict(self) -> str:
        return self.comparison.verdict.value

    def as_dict(self) -> dict[str, Any]:
        """What `enabler compare --json` prints."""
        return {**self.comparison.as_dict(), **self.extra}

    def arrays(self, name: str, *, isolated: bool = False) -> Arrays:
        """Both sides' arrays as they were compared: of a stage, of one of its tensors, or of a layer."""
        return arrays(self.comparison, name, isolated=isolated)

    def write_report(self) -> Path:
        """An HTML page with the plots. One that shows these very results is not drawn again."""
        path = self.folder / "comparisons" / f"{digest(self.comparison.as_dict())}.html"
        if not path.is_file():
            from enabler_utils.report.comparison_page import write_comparison_page  # with matplotlib

            write_comparison_page(self.comparison, path)
        return path


def _has_second_reference(session: Session) -> bool:
    return session.parameters.reference == "auto" and session.can_check_export and session.candidate.kind.runs_ir


def compare(
    model: str | Path,
    *,
    prompt: str | None = None,
    images: Sequence[str | Path] = (),
    num_beams: int = 1,
    **parameters: Any,
) -> Result:
    """Compare the reference and the candidate on one prompt. The images come before the text, in their order."""
    if not 1 <= num_beams <= MAX_BEAMS:
        raise BadInput(f"num_beams cannot be {num_beams}: it must be from 1 to {MAX_BEAMS}.")
    checked = parse_parameters(
        {**parameters, "model_id": model, "images": images, "text_prompts": [] if prompt is None else [prompt]}
    )
    pictures = [load_picture(path) for path in checked.images]
    text = checked.text_prompts[0] if checked.text_prompts else (IMAGE_PROMPTS if pictures else TEXT_PROMPTS)[0]
    probe = Probe.ask("prompt", *pictures, text, max_new_tokens=checked.max_new_tokens, num_beams=num_beams)
    session = Session(checked)
    refuse_literal_placeholders([probe], session.original.files)
    extra: dict[str, Any] = {"twin": session.is_twin}
    with session.bench:
        comparison = session.compare(session.reference, session.candidate, [probe])
        failure = comparison.probes[0].reference.failure
        if failure and failure.kind == "raised" and _has_second_reference(session):
            comparison = session.compare(session.runner(TRANSFORMERS.name), session.candidate, [probe])
            comparison = comparison.with_warnings(
                f"transformers is the reference, since optimum raised {failure.message}"
            )
        if comparison.verdict.passes:
            comparison = comparison.with_warnings(*cast_warnings(comparison))
        if checked.deployment_defaults:
            extra["deployment"] = explain_deployment(session.bench, comparison).as_dict()
    return Result(comparison, session.folder, extra)
