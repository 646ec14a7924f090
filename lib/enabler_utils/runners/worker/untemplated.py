"""Inputs for references whose processor has no chat template."""

from typing import Any

from enabler_utils.models.prompts import token_for_a_picture
from enabler_utils.models.registry import family_of
from enabler_utils.models.tagged import Messages, tokenizer_of
from enabler_utils.runners.worker.adapter import Question, overridden
from enabler_utils.runners.worker.failures import Unsupported

_NO_CHAT = "The processor has no chat template, so it takes one message. Add a chat_template.jinja for more."


def _as_optimum_does(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    try:
        from optimum.intel.openvino.modeling_visual_language import MODEL_TYPE_TO_CLS_MAPPING as classes
    except ImportError:  # beside a transformers that is newer than optimum-intel takes
        classes = {}
    if len(messages) > 1 or (len(images) > 1 and config.model_type in classes):
        raise Unsupported(_NO_CHAT)
    if config.model_type not in classes:
        return _in_plain_text(processor, messages[0][1], images)
    return classes[config.model_type].preprocess_inputs(
        text="".join(part for part in messages[0][1] if isinstance(part, str)),
        image=images[0] if images else None,
        processor=processor,
        tokenizer=tokenizer_of(processor),
        config=config,
    )


def _in_plain_text(processor: Any, parts: list[Any], images: list[Any]) -> Any:
    token = token_for_a_picture(processor)
    if not token and not all(isinstance(part, str) for part in parts[len(images) :]):
        raise Unsupported(_NO_CHAT)
    text = "".join(part if isinstance(part, str) else token for part in parts)
    return processor(images=images or None, text=text, return_tensors="pt")


def takes_chats(processor: Any, config: Any) -> bool:
    """A family with a prompt of its own may have a template too, but one for plain text."""
    has_template = getattr(processor, "chat_template", None) and hasattr(processor, "image_processor")
    return bool(has_template) and not family_of(config.model_type).has("prompt")


def process_without_template(processor: Any, config: Any, request: Question, images: list[Any]) -> Any:
    family, tokenizer = family_of(config.model_type), tokenizer_of(processor)
    process = family.load("prompt").process if family.has("prompt") else _as_optimum_does
    apply = tokenizer.apply_chat_template

    def with_the_rest(chat: list[dict[str, Any]], **options: Any) -> Any:
        """A family lays out text and images. Tools, their calls and switches go to the template unchanged."""
        whole = [{**laid_out, **given.fields} for laid_out, given in zip(chat, request.messages, strict=True)]
        return apply(whole, **{**request.probe.template_arguments, **options})

    with overridden(vars(tokenizer), apply_chat_template=with_the_rest):
        return process(processor, config, [(message.role, list(message.parts)) for message in request.messages], images)
