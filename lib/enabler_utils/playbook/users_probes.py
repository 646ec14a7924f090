"""From the parameters to the probes that run on the real weights."""

from collections.abc import Sequence

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook.parameters import Parameters
from enabler_utils.probes.asked import conversation_probes, fitted, video_probes, with_system
from enabler_utils.probes.defaults import image_probes, refuse_literal_placeholders, text_probes
from enabler_utils.probes.probe import Probe


def text_step_probes(parameters: Parameters) -> list[Probe]:
    probes = text_probes(parameters.text_prompts, parameters.max_new_tokens)
    return [with_system(probe, parameters.system_prompt) for probe in probes]


def image_step_probes(parameters: Parameters) -> list[Probe]:
    tokens = parameters.max_new_tokens
    probes = [
        *image_probes(parameters.images, parameters.image_prompts, tokens),
        *video_probes(parameters.videos, tokens),
        *conversation_probes(parameters.conversation, tokens),
    ]
    return [with_system(probe, parameters.system_prompt) for probe in probes]


def step_probes(parameters: Parameters) -> list[Probe]:
    return [*text_step_probes(parameters), *image_step_probes(parameters)]


def for_model(probes: Sequence[Probe], parameters: Parameters, files: ModelFiles) -> list[Probe]:
    """Raises `BadInput` for a probe that this model cannot take."""
    refuse_literal_placeholders(probes, files)
    return [fitted(probe, files, parameters.max_video_frames) for probe in probes]


def dataset_prompt(parameters: Parameters) -> str | None:
    """For a dataset that has pictures and no questions."""
    if parameters.image_prompts and (parameters.image_prompts[1:] or not parameters.dataset):
        raise BadInput("Here image_prompts is the one prompt for a dataset of pictures. Give one, with a dataset.")
    return next(iter(parameters.image_prompts), None)
