"""The child process that builds a checkpoint from a recipe."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from enabler_utils.models.example.recipe import Recipe
from enabler_utils.models.example.vocabulary import MERGES, VOCABULARY
from enabler_utils.models.random_weights import random_model


def build(recipe: Recipe, target: Path) -> None:
    inputs = ["input_ids", "attention_mask"]
    bos = recipe.tokenizer[1]["bos_token"] if recipe.adds_bos else None
    tokenizer = _create(
        recipe.tokenizer,
        tokenizer_object=byte_level_tokenizer(list(recipe.special_tokens), bos),
        model_input_names=inputs,
    )
    components = {"image_processor": recipe.image_processor, **recipe.other_components}
    parts = {name: _create(component) for name, component in components.items()}
    _create(recipe.processor, tokenizer=tokenizer, chat_template=recipe.chat_template, **parts).save_pretrained(target)

    model = random_model(transformers.AutoConfig.for_model(**recipe.config), tokenizer)
    model.generation_config = transformers.GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=[recipe.special_tokens[token] for token in recipe.stop_tokens],
    )
    model.to(getattr(torch, recipe.dtype)).save_pretrained(target)


def _create(component: tuple[str, dict[str, Any]], **more: Any) -> Any:
    class_name, arguments = component
    return getattr(transformers, class_name)(**arguments, **more)


def byte_level_tokenizer(special_tokens: list[str], bos: str | None = None) -> tokenizers.Tokenizer:
    """It begins each text with `bos`, if that is given."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(VOCABULARY, MERGES))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(special_tokens)
    if bos:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A {bos} $B", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    else:
        tokenizer.post_processor = tokenizers.processors.ByteLevel(trim_offsets=False)
    return tokenizer
