"""Gives every PyTorch model the `generate` of transformers, whatever its own code made of it. For child processes."""

import inspect
from typing import Any

import torch
import transformers

from enabler_utils.models.random_weights import generator_of
from enabler_utils.models.registry import family_of


class _Decoded(Exception):
    """Ends a model's own `generate` with the ids, before it turns them into text or speech."""


def make_generating(model: Any, tokenizer: Any, stored_settings: dict[str, Any]) -> Any:
    """Returns the module that is called once for each token.

    Afterwards `model.generate` takes any setting, leaves its inputs alone, and returns the prompt with the answer.
    """
    family = family_of(model.config.model_type)
    if family.has("pytorch"):
        family.load("pytorch").prepare(model, tokenizer)
    generator, own_generate = generator_of(model), model.generate
    generation_config = transformers.GenerationConfig()
    if generator is not model:  # transformers reads generation_config.json for neither of the two
        vars(generation_config).update({"eos_token_id": tokenizer.eos_token_id} | stored_settings)
        model.generation_config = generator.generation_config = generation_config

    def delegated(prompt: torch.Tensor, inputs: dict[str, Any]) -> Any:
        """The model's own `generate` fixes some settings and reshapes the result, so both go around it."""
        names = [name for name in inputs if name == "tokenizer" or hasattr(generation_config, name)]
        settings = {"eos_token_id": generation_config.eos_token_id} | {name: inputs.pop(name) for name in names}
        decode = generator.generate

        def with_settings(**given: Any) -> Any:
            output = decode(**given | settings)
            ids = getattr(output, "sequences", output)
            raise _Decoded(ids if "input_ids" in given else torch.cat([prompt, ids], dim=1))

        needs_tokenizer = "tokenizer" in inspect.signature(own_generate).parameters
        generator.generate = with_settings
        try:
            own_generate(**inputs, **({"tokenizer": tokenizer} if needs_tokenizer else {}))
        except _Decoded as decoded:
            return decoded.args[0]
        finally:
            del generator.generate
        raise ValueError(f"The model's `generate` did not call that of its {family.torch_modules.generator}.")

    def generate(input_ids: torch.Tensor, **others: Any) -> Any:
        inputs = {"input_ids": input_ids.clone(), **others}  # Phi-3 Vision overwrites its placeholders
        return own_generate(**inputs) if generator is model else delegated(input_ids, inputs)

    model.generate = generate
    return generator
