"""A try in a notebook's cell: `compare` under the notebook's parameters, which records nothing in a step."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.playbook.one_comparison import compare
from enabler_utils.playbook.parameters import NOT_FOR_A_TRY, Parameters, as_list, parse_parameters
from enabler_utils.playbook.result import Result
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.samples import Sample

_MEDIA = {"images", "videos", "conversation", "dataset"}
_PROMPTS = {"prompt", "text_prompts", "image_prompts"}
_OF_A_REQUEST = {*_MEDIA, *_PROMPTS, "sample", "num_beams"}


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
    if wrong := [type(one).__name__ for one in asked if not isinstance(one, str | Probe | Sample)]:
        raise BadInput(f"try_out takes prompts and probes, and no {wrong[0]}. Give pictures as images=[...].")
    given = parameters.chosen_but(NOT_FOR_A_TRY) | changes
    probes = [one for one in asked if isinstance(one, Probe)]
    if samples := [one.expected.probe.with_beams() for one in asked if isinstance(one, Sample)]:
        probes += samples
        given["system_prompt"] = changes.get("system_prompt")  # they have the notebook's already
    if prompts := [one for one in asked if isinstance(one, str)]:
        given["text_prompts"] = [*prompts, *as_list(given.get("text_prompts"))]
    if not names_a_request(asked, changes):
        own = {name: value for name, value in parameters if name in _OF_A_REQUEST}
        probes = own_probes(parse_parameters(given | own | {"system_prompt": ""}))  # compare adds it
    elif not probes:
        given |= {"images": [own_picture]} if own_picture and not _MEDIA & set(given) else {}
        if "images" in given and not _PROMPTS & set(given):
            given["image_prompts"] = parameters.image_prompts[:1]
    return compare(given.pop("model_id"), requests=probes, **given)
