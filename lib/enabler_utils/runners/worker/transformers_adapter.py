"""The `transformers` runner: PyTorch in float32, observed through module hooks."""

import inspect
import re
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from enabler_utils.core.ir.parts import HIDDEN, LOGITS
from enabler_utils.models.float64 import in_float64
from enabler_utils.models.generating import make_generating
from enabler_utils.models.random_weights import for_cpu, loader_for
from enabler_utils.models.registry import family_of
from enabler_utils.models.widening import in_float32, matrices_as_stored
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.huggingface import HuggingFaceAdapter, as_array, remembering_last


def _named_arguments(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _main_output(output: Any, *fields: str) -> Any:
    for name in fields:
        if getattr(output, name, None) is not None:
            return getattr(output, name)
    return output if isinstance(output, torch.Tensor) else output[0]


class TransformersAdapter(HuggingFaceAdapter):
    def load_model(self) -> Any:
        options = {"trust_remote_code": self.setup.trust_remote_code}
        config = transformers.AutoConfig.from_pretrained(self.setup.folder, **options)
        loader = loader_for(config, self.setup.trust_remote_code)
        dtype_keyword = "dtype" if hasattr(config, "dtype") else "torch_dtype"  # renamed in 4.56
        with matrices_as_stored(self.files):
            model, loading = loader.from_pretrained(
                self.setup.folder,
                config=for_cpu(config),
                use_safetensors=True,
                output_loading_info=True,
                generation_config=self.usable_generation_config(),
                **{dtype_keyword: torch.float32},
                **options,
            )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(
                f"The checkpoint lacks {len(missing)} weights, such as {missing[0]}, which would be random."
            )
        self.modules = family_of(config.model_type).torch_modules
        self._fed: set[str] = set()
        self._hook_vision(in_float32(model).eval())
        self._hook_language(make_generating(model, self.tokenizer, self.files.generation_config))
        if self.setup.float64:
            model.generate = in_float64()(model.generate)
        self.info |= {"torch": torch.__version__, "backend": "pytorch", "model_class": type(model).__name__}
        return model

    def _prepare(self, request: Question) -> Any:
        """The model is in float32, and a processor may give bf16, as Llama 4's does."""
        inputs = super()._prepare(request)
        self._prompt = inputs["input_ids"]
        is_float = {name for name, value in inputs.items() if torch.is_tensor(value) and value.is_floating_point()}
        return {name: value.float() if name in is_float else value for name, value in inputs.items()}

    def _see(self, label: str, value: Any) -> None:
        if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
            value = torch.stack(list(value))
        if isinstance(value, torch.Tensor):
            seen = as_array(value)
            if (passed := self.recorder.see(label, seen)) is not seen:
                np.copyto(seen, passed)  # through the tensor's own memory

    def _feed(self, name: str, value: Any) -> None:
        """Each language input once per step, though several modules may get it."""
        if value is not None and name not in self._fed:
            self._fed.add(name)
            self._see(f"language.in.{name}", value)

    def _hook_vision(self, model: torch.nn.Module) -> None:
        by_depth = sorted(model.named_modules(), key=lambda item: item[0].count("."))

        def find(names: tuple[str, ...]) -> Any:
            return next((module for name in names for path, module in by_depth if path.split(".")[-1] == name), None)

        def before_encoder(module: Any, args: Any, kwargs: Any) -> None:
            arguments = _named_arguments(module, args, kwargs)
            tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
            self._see("vision_embeddings.in.pixel_values", next((t for t in tensors if t.is_floating_point()), None))
            for name in self.modules.encoder_inputs:
                self._see(f"vision_embeddings.in.{name}", arguments.get(name))

        def after_projector(module: Any, args: Any, kwargs: Any, output: Any) -> None:
            if kwargs.get("input_ids") is None:  # Gemma 3n's projector also embeds some text tokens
                self._see("projector.out.embeds", _main_output(output, "pooler_output"))

        def hand_over(name: str, module: Any, args: Any, output: torch.Tensor) -> None:
            states = (
                output if output.ndim == 4 else output.flatten(0, -2)
            )  # [1, heads, tokens, size] or [tokens, width]
            self._see(f"vision_embeddings.out.{name}", states)
            self._feed(name, states)

        if (encoder := find(self.modules.encoder)) is not None:
            encoder.forward = remembering_last(encoder.forward)
            encoder.register_forward_pre_hook(before_encoder, with_kwargs=True)
        if (projector := find(self.modules.projector)) is not None:
            projector.register_forward_hook(after_projector, with_kwargs=True)
        for path, module in by_depth:
            for pattern, name in self.modules.handed_over.items():
                if match := re.fullmatch(pattern, path):
                    module.register_forward_hook(partial(hand_over, match.expand(name)))

    def _hook_language(self, model: Any) -> None:
        embedding = model.get_input_embeddings()
        decoder = next(module for module in model.modules() if any(child is embedding for child in module.children()))

        def before_model(module: Any, args: Any, kwargs: Any) -> None:
            self._fed.clear()
            ids = self._prompt if kwargs.get("input_ids") is None else kwargs["input_ids"]  # or it gets embeddings
            self._see("text_embeddings.in.input", ids)
            for name in self.modules.model_inputs:
                if isinstance(value := kwargs.get(name), torch.Tensor):
                    tokens = ids.shape[1]  # transformers passes all earlier positions too
                    self._feed(name, value if name == "attention_mask" else value[:, -tokens:])

        def before_decoder(module: Any, args: Any, kwargs: Any) -> None:
            arguments = _named_arguments(module, args, kwargs)
            for name in ("inputs_embeds", *self.modules.language_inputs):
                self._feed(name, arguments.get(name))
            if not self.modules.merges_in_decoder:
                self._fed.add("in decoder")

        def before_first_layer(module: Any, args: Any, kwargs: Any) -> None:
            """For what the decoder made itself, and no earlier hook has seen."""
            arguments = _named_arguments(module, args, kwargs)
            self._feed("inputs_embeds", arguments.get("hidden_states"))
            self._feed("position_ids", arguments.get("position_ids"))

        def after_embedding(module: Any, args: Any, output: Any) -> None:
            if "in decoder" in self._fed:  # the decoder was given ids, and embeds them itself
                self._feed("inputs_embeds", output)

        def before_rotary(module: Any, args: Any, kwargs: Any) -> None:
            self._feed("position_ids", _named_arguments(module, args, kwargs).get("position_ids"))

        def after_decoder(module: Any, args: Any, output: Any) -> None:
            self._see(HIDDEN, _main_output(output, "last_hidden_state"))

        def after_model(module: Any, args: Any, output: Any) -> None:
            output.logits = torch.from_numpy(self.recorder.see(LOGITS, output.logits.numpy()))

        model.register_forward_pre_hook(before_model, with_kwargs=True)
        decoder.register_forward_pre_hook(before_decoder, with_kwargs=True)
        embedding.register_forward_hook(after_embedding)
        if hasattr(decoder, "rotary_emb"):
            decoder.rotary_emb.register_forward_pre_hook(before_rotary, with_kwargs=True)
        if layers := getattr(decoder, "layers", None):
            layers[0].register_forward_pre_hook(before_first_layer, with_kwargs=True)
        decoder.register_forward_hook(after_decoder)
        model.register_forward_hook(after_model)
