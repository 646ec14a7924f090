"""The inputs for the reference. InternVL ships no processor, so optimum-intel's helper cuts each image into tiles."""

from typing import Any

import torch

from enabler_utils.families.internvl_chat import END, PLACEHOLDER, START
from enabler_utils.models.tagged import Messages, tagged_prompt, tokenizer_of

_TAG = "<image>"


def process(processor: Any, config: Any, messages: Messages, images: list[Any]) -> Any:
    from optimum.intel.openvino.modeling_visual_language import MODEL_TYPE_TO_CLS_MAPPING

    tokenizer, helper = tokenizer_of(processor), MODEL_TYPE_TO_CLS_MAPPING[config.model_type].preprocess_inputs
    text, tiles = tagged_prompt(processor, messages, f"{_TAG}\n"), []
    for image in images:
        alone = helper(text="", image=image, tokenizer=tokenizer, config=config)
        rows = int((alone["input_ids"] == tokenizer.convert_tokens_to_ids(PLACEHOLDER)).sum())
        text = text.replace(_TAG, START + PLACEHOLDER * rows + END, 1)
        tiles.append(alone["pixel_values"])
    inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
    return {**inputs, "pixel_values": torch.cat(tiles)} if tiles else inputs
