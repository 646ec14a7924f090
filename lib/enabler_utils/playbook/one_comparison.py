"""`compare`: a request on two runners, without steps or gates."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from enabler_utils.diagnosis.defaults import explain_deployment
from enabler_utils.errors import BadInput
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.parameters import Parameters, as_list, parse_parameters, refuse_unread
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.repair.after import check_before_comparing, with_repairs
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.serving.conditions import chosen_conditions
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.users_probes import dataset_prompt, for_model
from enabler_utils.probes.asked import VIDEO_PROMPT, with_system
from enabler_utils.probes.conversation import load_conversation
from enabler_utils.probes.defaults import IMAGE_PROMPTS, TEXT_PROMPTS, placed
from enabler_utils.probes.images import as_rgb, load_picture
from enabler_utils.probes.limits import MAX_BEAMS
from enabler_utils.probes.probe import Part, Picture, Probe
from enabler_utils.probes.video import load_video
from enabler_utils.quality.dataset import load_dataset
from enabler_utils.report.display import enable_display
from enabler_utils.verdict.results import PORT

_OF_A_REQUEST = ("images", "videos", "image_prompts", "conversation", "dataset", "sample")


def _in_memory(images: object) -> list[Picture]:
    """Empty if all are paths, which are the parameter `images`."""
    listed = images if isinstance(images, list | tuple) else [images]
    if not any(isinstance(one, Image.Image | np.ndarray | Picture) for one in listed):
        return []
    return [_picture(image, f"picture-{number}") for number, image in enumerate(listed, 1)]


def _picture(image: Any, name: str) -> Picture:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise BadInput(f"A picture is [height, width, 3] in uint8, and not {list(image.shape)} in {image.dtype}.")
        return Picture.of(image.copy(), name)
    if isinstance(image, Image.Image):
        pixels, notes = as_rgb(image.copy())
        return Picture(name, lambda: pixels, tuple(f"The image {name} {note}" for note in notes))
    return image if isinstance(image, Picture) else load_picture(Path(image))


def _requests(checked: Parameters, pictures: list[Picture], num_beams: int) -> list[Probe]:
    tokens, is_fixed = checked.max_new_tokens, "max_new_tokens" in checked.model_fields_set
    media: list[Part] = [*pictures, *map(load_picture, checked.images), *map(load_video, checked.videos)]
    if checked.dataset or checked.sample:
        if not (checked.dataset and checked.sample) or media or checked.text_prompts or checked.conversation:
            raise BadInput(
                "compare takes one sample of a dataset, and nothing beside it: give both dataset and sample."
            )
        dataset = load_dataset(checked.dataset, tokens, is_fixed, dataset_prompt(checked))
        sample = dataset.sample(checked.sample).with_beams()
        return [replace(sample, num_beams=num_beams) if num_beams > 1 else sample]
    prompts = [*checked.text_prompts, *checked.image_prompts]
    if checked.conversation:
        if prompts or media:
            raise BadInput("A conversation holds its own text, images and videos. Put them into it, or leave it out.")
        read = load_conversation(checked.conversation)
        probe = read.as_probe("conversation", tokens if is_fixed else read.max_new_tokens or tokens)
        return [replace(probe, num_beams=num_beams if num_beams > 1 else read.num_beams)]
    if checked.image_prompts and not media:
        raise BadInput("image_prompts is for images or videos, and none is given. Give an image, or use prompt.")
    prompts = prompts or [VIDEO_PROMPT if checked.videos else (IMAGE_PROMPTS if media else TEXT_PROMPTS)[0]]
    return [
        Probe.ask(
            "prompt" + f"-{n}" * (len(prompts) > 1), *placed(media, text), max_new_tokens=tokens, num_beams=num_beams
        )
        for n, text in enumerate(prompts, 1)
    ]


def compare(
    model: str | Path,
    *,
    prompt: str | None = None,
    images: Sequence[str | Path | Image.Image | np.ndarray] = (),
    videos: Sequence[str | Path] = (),
    system_prompt: str | None = None,
    conversation: str | Path | None = None,
    num_beams: int = 1,
    requests: Sequence[Probe] = (),
    **parameters: Any,
) -> Result:
    """Compare the reference and the candidate on one prompt, which the images and then the videos lead.

    `conversation` names a JSON file of messages, which takes the place of all three. So do `requests`.
    """
    if not 1 <= num_beams <= MAX_BEAMS:
        raise BadInput(f"num_beams cannot be {num_beams}: it must be from 1 to {MAX_BEAMS}.")
    pictures = _in_memory(images)
    media = {"images": () if pictures else images, "videos": videos, "conversation": conversation}
    prompts = [*[prompt] * (prompt is not None), *as_list(parameters.get("text_prompts"))]
    checked = parse_parameters(
        parameters | media | {"model_id": model, "text_prompts": prompts, "system_prompt": system_prompt}
    )
    refuse_unread(checked, "compare")
    if requests and (prompts or pictures or num_beams > 1 or any(getattr(checked, name) for name in _OF_A_REQUEST)):
        raise BadInput("A probe holds its own text, media and settings. Put them into it, or leave it out.")
    if len({probe.name for probe in requests}) < len(requests):
        raise BadInput("Two probes have the same name. Give each its own.")
    asked = requests or _requests(checked, pictures, num_beams)
    probes = [with_system(probe, checked.system_prompt) for probe in asked]
    enable_display()
    conditions, session = chosen_conditions(checked.conditions), Session(checked)
    check_before_comparing(session)
    further = also(Also.EXPORT, OTHER_BACK_END=checked.both_back_ends, FULL_SUITE=checked.probes == "full")
    with session.bench:
        fitted = tuple(for_model(probes, checked, session.original.files))
        result = run(Plan(session, fitted, further, conditions=conditions))
        if checked.deployment_defaults:
            port = next(one for one in result.judgement.comparisons if one.role == PORT)
            result = replace(result, defaults=explain_deployment(session.bench, port))
    return with_repairs(result)
