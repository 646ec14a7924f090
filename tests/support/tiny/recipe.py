"""The weightless description of a tiny checkpoint, and the request that builds it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.models.example.vocabulary import VOCABULARY, byte_level_tokenizer


@dataclass(frozen=True)
class Recipe:
    """Each component is the name of a transformers class, with its arguments."""

    config: dict[str, Any]
    special_tokens: dict[str, int]
    stop_tokens: list[str]
    chat_template: str | None
    tokenizer: tuple[str, dict[str, Any]]
    image_processor: tuple[str, dict[str, Any]]
    processor: tuple[str, dict[str, Any]]
    other_components: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    adds_bos: bool = False
    dtype: str = "float32"


def decoder_config(special_tokens: dict[str, int], **settings: Any) -> dict[str, Any]:
    return {
        "vocab_size": max(special_tokens.values()) + 1,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,  # a head of 16 is the smallest that paged attention takes
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": False,
        **settings,
    }


def special_ids(*tokens: str) -> dict[str, int]:
    """Ids for a family's special tokens, which follow the ordinary ones."""
    return {token: index for index, token in enumerate(tokens, len(VOCABULARY))}


@dataclass(frozen=True)
class Build(Request[None]):
    preloads = WITH_TRANSFORMERS

    recipe: Recipe
    target: Path

    def perform(self):
        import torch
        import transformers

        from enabler_utils.models.random_weights import random_model

        def create(component, **more):
            class_name, arguments = component
            return getattr(transformers, class_name)(**arguments, **more)

        recipe, target = self.recipe, self.target
        inputs = ["input_ids", "attention_mask"]
        bos = recipe.tokenizer[1]["bos_token"] if recipe.adds_bos else None
        tokenizer = create(
            recipe.tokenizer,
            tokenizer_object=byte_level_tokenizer(list(recipe.special_tokens), bos),
            model_input_names=inputs,
        )
        components = {"image_processor": recipe.image_processor, **recipe.other_components}
        parts = {name: create(component) for name, component in components.items()}
        create(recipe.processor, tokenizer=tokenizer, chat_template=recipe.chat_template, **parts).save_pretrained(
            target
        )

        model = random_model(transformers.AutoConfig.for_model(**recipe.config), tokenizer)
        model.generation_config = transformers.GenerationConfig(
            bos_token_id=tokenizer.bos_token_id,
            pad_token_id=tokenizer.pad_token_id,
            eos_token_id=[recipe.special_tokens[token] for token in recipe.stop_tokens],
        )
        shards = {} if recipe.dtype == "float32" else {"max_shard_size": "20MB"}  # as a real model's are stored
        model.to(getattr(torch, recipe.dtype)).save_pretrained(target, **shards)
