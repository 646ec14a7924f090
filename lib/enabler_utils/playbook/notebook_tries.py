"""A try in a notebook's cell: `compare` under the notebook's parameters, which records nothing in a step."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.playbook.one_comparison import compare
from enabler_utils.playbook.parameters import NOT_FOR_A_TRY, Parameters, parse_parameters
from enabler_utils.playbook.result import Result
from enabler_utils.probes.defaults import IMAGE_PROMPTS, placed
from enabler_utils.probes.images import as_rgb, load_picture
from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.quality.samples import Sample

_MEDIA = {"images", "videos", "conversation", "dataset"}
_OF_A_REQUEST = {*_MEDIA, "prompt", "text_prompts", "image_prompts", "sample", "num_beams"}


def names_a_request(asked: Sequence[object], changes: dict[str, Any]) -> bool:
    return bool(asked or _OF_A_REQUEST & set(changes) - {"dataset"})


def try_out(
    parameters: Parameters,
    asked: Sequence[object],
    changes: dict[str, Any],
    own_probes: Callable[[Parameters], list[Probe]] = lambda _: [],
    own_picture: Path | None = None,
) -> Result:
    """Without a request, `own_probes` run. A prompt without media is about `own_picture`, if there is one."""
    given = {name: getattr(parameters, name) for name in parameters.chosen if name not in NOT_FOR_A_TRY} | changes
    probes: list[Any] = [
        one.expected.probe if isinstance(one, Sample) else one for one in asked if not isinstance(one, str)
    ]
    if wrong := [type(one).__name__ for one in probes if not isinstance(one, Probe)]:
        raise BadInput(f"try_out takes prompts and probes, and no {wrong[0]}. Give pictures as images=[...].")
    if prompts := [one for one in asked if isinstance(one, str)]:
        given["text_prompts"] = [*prompts, *given.get("text_prompts", [])]
    if any(isinstance(one, Sample) for one in asked):  # which has the notebook's system prompt already
        given["system_prompt"] = changes.get("system_prompt")
    if not names_a_request(asked, changes):
        own = {name: value for name, value in parameters if name in _OF_A_REQUEST}
        probes = own_probes(parse_parameters(given | own | {"system_prompt": ""}))  # compare adds it
    elif not probes:
        given |= {"images": [own_picture]} if own_picture and not _MEDIA & set(given) else {}
        if _is_in_memory(images := given.get("images")):
            probes = _about_pictures(images if isinstance(images, list | tuple) else [images], given, parameters)
        elif images and not {"prompt", "text_prompts", "image_prompts"} & set(given):
            given["image_prompts"] = parameters.image_prompts[:1]
    return compare(given.pop("model_id"), requests=probes, **given)


def _is_in_memory(images: object) -> bool:
    listed = images if isinstance(images, list | tuple) else [images]
    return any(isinstance(one, Image.Image | np.ndarray | Picture) for one in listed)


def _about_pictures(images: Sequence[Any], given: dict[str, Any], parameters: Parameters) -> list[Probe]:
    """Takes the pictures and the prompts out of `given`."""
    pictures = [_picture(image, f"picture-{number}") for number, image in enumerate(images, 1)]
    texts = [given.pop("prompt", None), *given.pop("text_prompts", []), *given.pop("image_prompts", [])]
    del given["images"]
    tokens = parse_parameters({"model_id": "any", "max_new_tokens": given.get("max_new_tokens")}).max_new_tokens
    prompts = [text for text in texts if text is not None] or [*parameters.image_prompts, *IMAGE_PROMPTS][:1]
    return [
        Probe.ask("prompt" + f"-{n}" * (len(prompts) > 1), *placed(pictures, text), max_new_tokens=tokens)
        for n, text in enumerate(prompts, 1)
    ]


def _picture(image: Any, name: str) -> Picture:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise BadInput(f"A picture is [height, width, 3] in uint8, and not {list(image.shape)} in {image.dtype}.")
        return Picture.of(image.copy(), name)
    if isinstance(image, Image.Image):
        pixels, notes = as_rgb(image.copy())
        return Picture(name, lambda: pixels, tuple(f"The image {name} {note}" for note in notes))
    return image if isinstance(image, Picture) else load_picture(Path(image))
