"""`compare`: one prompt on two runners, without steps or gates."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from enabler_utils.core.storage import digest
from enabler_utils.diagnosis.defaults import explain_deployment
from enabler_utils.errors import BadInput
from enabler_utils.playbook.parameters import Parameters, parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.users_probes import for_model
from enabler_utils.playbook.workbench import Arrays, arrays
from enabler_utils.probes.asked import VIDEO_PROMPT, with_system
from enabler_utils.probes.conversation import load_conversation
from enabler_utils.probes.defaults import IMAGE_PROMPTS, TEXT_PROMPTS
from enabler_utils.probes.images import load_picture
from enabler_utils.probes.limits import MAX_BEAMS
from enabler_utils.probes.probe import Part, Probe
from enabler_utils.probes.video import load_video
from enabler_utils.runners.kinds import TRANSFORMERS
from enabler_utils.verdict.precision.audit import cast_warnings
from enabler_utils.verdict.results import Comparison


@dataclass(frozen=True)
class Result:
    comparison: Comparison
    session: Session = field(repr=False)
    extra: dict[str, Any]

    @property
    def folder(self) -> Path:
        return self.session.folder

    @property
    def verdict(self) -> str:
        return self.comparison.verdict.value

    def as_dict(self) -> dict[str, Any]:
        """What `enabler compare --json` prints. That names the report, so it is written too."""
        return {**self.comparison.as_dict(), **self.extra, "report": str(self.write_report())}

    def arrays(self, name: str, *, isolated: bool = False) -> Arrays:
        """Both sides' arrays as they were compared: of a stage, of one of its tensors, or of a layer."""
        return arrays(self.comparison, name, isolated=isolated)

    def write_reproduction(self, folder: str | Path, include_my_files: bool = False) -> Path:
        """A small folder with which the makers of a library see the divergence."""
        from enabler_utils.playbook.reproducing import write_reproduction

        return write_reproduction(self.session, self.comparison, folder, include_my_files)

    def write_report(self) -> Path:
        """An HTML page with the plots. One that shows these very results is not drawn again."""
        path = self.folder / "comparisons" / f"{digest(self.comparison.as_dict())}.html"
        if not path.is_file():
            from enabler_utils.report.comparison_page import write_comparison_page  # with matplotlib

            write_comparison_page(self.comparison, path)
        return path


def _has_second_reference(session: Session) -> bool:
    return session.parameters.reference == "auto" and session.can_check_export and session.candidate.kind.runs_ir


def _probe(checked: Parameters, num_beams: int) -> Probe:
    tokens = checked.max_new_tokens
    if checked.conversation is None:
        media: list[Part] = [*map(load_picture, checked.images), *map(load_video, checked.videos)]
        usual = VIDEO_PROMPT if checked.videos else (IMAGE_PROMPTS if media else TEXT_PROMPTS)[0]
        return Probe.ask(
            "prompt", *media, next(iter(checked.text_prompts), usual), max_new_tokens=tokens, num_beams=num_beams
        )
    if checked.text_prompts or checked.images or checked.videos:
        raise BadInput("A conversation holds its own text, images and videos. Put them into it, or leave it out.")
    read = load_conversation(checked.conversation)
    tokens = tokens if "max_new_tokens" in checked.model_fields_set else read.max_new_tokens or tokens
    return replace(read.as_probe("conversation", tokens), num_beams=num_beams if num_beams > 1 else read.num_beams)


def compare(
    model: str | Path,
    *,
    prompt: str | None = None,
    images: Sequence[str | Path] = (),
    videos: Sequence[str | Path] = (),
    system_prompt: str | None = None,
    conversation: str | Path | None = None,
    num_beams: int = 1,
    **parameters: Any,
) -> Result:
    """Compare the reference and the candidate on one prompt, which the images and then the videos lead.

    `conversation` names a JSON file of messages, which takes the place of all three.
    """
    if not 1 <= num_beams <= MAX_BEAMS:
        raise BadInput(f"num_beams cannot be {num_beams}: it must be from 1 to {MAX_BEAMS}.")
    asked = {"images": images, "videos": videos, "system_prompt": system_prompt, "conversation": conversation}
    checked = parse_parameters(
        {**parameters, **asked, "model_id": model, "text_prompts": [] if prompt is None else [prompt]}
    )
    probe = with_system(_probe(checked, num_beams), checked.system_prompt)
    if "IPython" in sys.modules:  # so that the results show themselves in a notebook
        from enabler_utils.report.display import enable_display

        enable_display()
    session = Session(checked)
    (probe,) = for_model([probe], checked, session.original.files)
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
    return Result(comparison, session, extra)
