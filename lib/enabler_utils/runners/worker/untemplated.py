"""Inputs for references whose processor has no chat template."""

from itertools import groupby
from typing import Any

from enabler_utils.runners.worker.adapter import Message


def _got_ocr2(processor: Any, config: Any, messages: list[Message], images: list[Any]) -> Any:
    """Its processor knows one fixed question. This is the same frame around any text."""
    start, end = processor.message_start_token, processor.message_end_token
    text = start + processor.system_query + end
    for role, parts in messages:
        text += f"{start}{role}\n"
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                text += "".join(run)
            else:
                placeholders = processor.img_pad_token * config.image_seq_length * len(list(run))
                text += f"{processor.img_start_token}{placeholders}{processor.img_end_token}\n"
        text += end
    text += f"{start}assistant\n"
    if images:
        return processor(images, text=text, return_tensors="pt")
    return processor.tokenizer(text, return_tensors="pt", return_token_type_ids=False)


def _as_optimum_does(processor: Any, config: Any, messages: list[Message], images: list[Any]) -> Any:
    from optimum.intel.openvino.modeling_visual_language import MODEL_TYPE_TO_CLS_MAPPING

    if len(messages) > 1 or len(images) > 1 or config.model_type not in MODEL_TYPE_TO_CLS_MAPPING:
        raise ValueError("The processor has no chat template. Add a chat_template.jinja to the model's folder.")
    return MODEL_TYPE_TO_CLS_MAPPING[config.model_type].preprocess_inputs(
        text="".join(part for part in messages[0].parts if isinstance(part, str)),
        image=images[0] if images else None,
        processor=processor,
        tokenizer=getattr(processor, "tokenizer", processor),
        config=config,
    )


_FAMILIES = {"got_ocr2": _got_ocr2}


def process_without_template(processor: Any, config: Any, messages: list[Message], images: list[Any]) -> Any:
    return _FAMILIES.get(config.model_type, _as_optimum_does)(processor, config, messages, images)
