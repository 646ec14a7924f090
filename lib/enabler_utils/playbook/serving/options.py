"""Whether the parameters of serving go together, and what they make of a runner. Each acts or is refused."""

from dataclasses import replace
from typing import TYPE_CHECKING

from enabler_utils.errors import BadInput
from enabler_utils.runners.kind import Ability
from enabler_utils.runners.kinds import GENAI, KINDS, TRANSFORMERS
from enabler_utils.runners.serving import DEFAULT_ALPHA, Serving

if TYPE_CHECKING:
    from enabler_utils.playbook.parameters import Parameters
    from enabler_utils.runners.runner import Runner

_OF_A_LOCAL_CANDIDATE = (
    *("candidate_model", "family_file", "genai_build", "device", "ov_config", "both_back_ends", "weight_format"),
    *("scheduler_config", "adapter_alpha", "conditions", "deployment_defaults", "explain_loss", "try_remedy"),
    *("twin", "repair", "genai_checkout"),
)


def check_serving(parameters: "Parameters") -> None:
    kind, chosen = KINDS.get(parameters.candidate_name, GENAI), parameters.chosen
    if kind.remote and (unread := [name for name in chosen if name in _OF_A_LOCAL_CANDIDATE]):
        raise BadInput(f"The candidate is a server, which has its own files and settings. Drop {', '.join(unread)}.")
    if parameters.served_model and not kind.remote:
        raise BadInput("served_model is a model's name on a server. Give http://HOST:PORT/v1 as candidate, or drop it.")
    if parameters.scheduler_config is not None and Ability.SCHEDULER not in kind.can:
        raise BadInput(f"{kind.name} has no scheduler. Drop scheduler_config, or make genai the candidate.")
    if parameters.adapter_alpha is not None and not parameters.adapter:
        raise BadInput("adapter_alpha scales an adapter. Give its folder as adapter, or drop it.")
    is_prototype = parameters.family_file and parameters.candidate == "auto" and not parameters.genai_build
    if is_prototype and parameters.needs_genai:
        raise BadInput("family_file is for the prototype, which has neither a scheduler nor adapters. Drop one.")
    if not parameters.adapter:
        return
    if Ability.ADAPTER not in kind.can or kind is TRANSFORMERS:
        raise BadInput(
            f"{kind.name} applies no adapter at run time. Choose genai, genai-sdpa or a server, or merge it."
        )
    if parameters.reference not in ("auto", TRANSFORMERS.name):
        raise BadInput("An adapter is held against PEFT, which needs transformers as the reference. Drop reference.")
    if unread := [name for name in ("twin", "explain_loss", "try_remedy") if getattr(parameters, name)]:
        raise BadInput(f"{unread[0]} runs other weights than those that the adapter was made for. Drop one of them.")


def serving_of(parameters: "Parameters") -> Serving:
    """For both sides."""
    alpha = DEFAULT_ALPHA if parameters.adapter_alpha is None else parameters.adapter_alpha
    return Serving(adapter=parameters.adapter, alpha=alpha)


def as_served(candidate: "Runner", parameters: "Parameters") -> "Runner":
    if not candidate.kind.remote:
        return candidate.serving_with(scheduler=parameters.scheduler_config)
    names = {"served_model": parameters.served_model, "model_id": parameters.model_id}
    return replace(candidate, device=parameters.candidate, properties={}).serving_with(
        **names, timeout=parameters.probe_timeout
    )
