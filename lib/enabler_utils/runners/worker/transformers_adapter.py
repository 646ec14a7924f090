"""The `transformers` runner: PyTorch in float32, observed through module hooks."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from enabler_utils.blocks.views import VIDEO
from enabler_utils.core.ir.modules import match_paths
from enabler_utils.core.ir.parts import HIDDEN, LOGITS
from enabler_utils.models.anatomy import decoder_of, load_model, named_arguments, widen
from enabler_utils.models.float64 import in_float64
from enabler_utils.models.generating import make_generating
from enabler_utils.models.layout import as_pictures, calls_of
from enabler_utils.models.registry import family_of
from enabler_utils.models.video import video_token_id
from enabler_utils.models.widening import in_float32
from enabler_utils.runners.worker.adapter import Answer, Question
from enabler_utils.runners.worker.failures import MODEL, Unsupported, arose_in_transformers
from enabler_utils.runners.worker.huggingface import HuggingFaceAdapter, as_array, remembering_last
from enabler_utils.runners.worker.messages import MENDED_BEAMS, TIES
from enabler_utils.runners.worker.ties import Ties


def _main_output(output: Any, *fields: str) -> Any:
    for name in fields:
        if getattr(output, name, None) is not None:
            return getattr(output, name)
    return output if isinstance(output, torch.Tensor) else output[0]


class TransformersAdapter(HuggingFaceAdapter):
    def load_model(self) -> Any:
        model = in_float32(load_model(self.files, self.setup.trust_remote_code, self.usable_generation_config()))
        if adapter := self.setup.serving.adapter:
            from enabler_utils.runners.worker.with_peft import apply_adapter

            self.info |= apply_adapter(model, adapter)
        self.modules = family_of(model.config.model_type).torch_modules
        self._fed: set[str] = set()
        self._given: dict[str, Any] = {}  # to the model and its decoder in this step
        self._projected: list[torch.Tensor] = []
        self._hidden: Any = None
        self._ties = Ties()
        self._keeps_one = False  # row of the logits
        self._before_start: list[torch.Tensor] = []  # what enters and what leaves the cut's `language_start`
        if self.setup.cut.layout:
            merges = hasattr(decoder_of(model), "get_image_features")
            self.modules = replace(
                self.modules, language_inputs=(), model_inputs=("attention_mask",), merges_in_decoder=merges
            )
        else:
            self._hook_vision(model)
        generator = make_generating(model, self.tokenizer, self.files.generation_config)
        generator._expand_inputs_for_generation = partial(self._for_each_beam, generator._expand_inputs_for_generation)
        self._hook_language(generator)
        if self.setup.cut.layout:
            model.generate = partial(self._generate_observed, model.generate)
        if self.setup.float64:
            model.generate = in_float64()(model.generate)
        self.info |= {"torch": torch.__version__, "backend": "pytorch", "model_class": type(model).__name__}
        return model

    def renew(self) -> None:
        super().renew()
        self.info.pop(MENDED_BEAMS, None)
        self._ties = Ties(self.pipeline_settings.get(TIES, ()))
        self.info[TIES] = self._ties.noted

    def generate(self, request: Question) -> Answer:
        with self._ties.watched():
            return super().generate(request)

    def origin_of(self, error: Exception, request: Question) -> str | None:
        return super().origin_of(error, request) or (MODEL if arose_in_transformers(error) else None)

    def _prepare(self, request: Question) -> Any:
        """The model is in float32, and a processor may give bf16, as Llama 4's does."""
        if request.videos() and (layout := self.setup.cut.layout) and layout.video_note:
            raise Unsupported(
                f"The export has no path for video, whose frames are not its pictures: {layout.video_note}."
            )
        inputs = super()._prepare(request)
        self._prompt = inputs["input_ids"]
        self._processed = {name for name, value in inputs.items() if torch.is_tensor(value)} - {"input_ids"}
        is_float = {name for name, value in inputs.items() if torch.is_tensor(value) and value.is_floating_point()}
        return {name: value.float() if name in is_float else value for name, value in inputs.items()}

    def _for_each_beam(self, expand: Any, **arguments: Any) -> Any:
        """transformers repeats each row by itself, which deals the tiles of one picture out among the beams."""
        ids, expanded = expand(**arguments)
        for name in (name for name in self._processed if torch.is_tensor(arguments.get(name))):
            copies = torch.cat([arguments[name]] * arguments["expand_size"])
            if copies.shape == expanded[name].shape and not torch.equal(copies, expanded[name]):
                expanded[name], self.info[MENDED_BEAMS] = copies, name
        return ids, expanded

    def _generate_observed(self, generate: Any, **inputs: Any) -> Any:
        """Not at `forward`: newer versions encode the pictures before they call it."""
        self._see_processor_outputs(inputs)
        return generate(**inputs)

    def _see_processor_outputs(self, inputs: dict[str, Any]) -> None:
        cut = self.setup.cut
        visual = {name: inputs[name] for name in cut.vision_inputs if torch.is_tensor(inputs.get(name))}
        groups = as_pictures(inputs, cut.vision_inputs) if cut.layout else {}
        frames = {name: torch.from_numpy(one) for name, one in groups.items()}
        self._shows_pictures = bool(visual or frames) or torch.is_tensor(inputs.get("pixel_values"))
        self._kinds = inputs.get("mm_token_type_ids") if frames else None
        media = [one for one in (visual, frames) if one]
        for call in [call for one in media for call in calls_of(one, cut.layout)] if cut.layout else ():
            for name, value in call.items():
                self._see(f"vision_embeddings.in.{name}", value)

    def observe_geometry(self, request: Question) -> None:
        if not self.setup.cut.layout:
            return super().observe_geometry(request)
        with self._geometry_only():
            inputs = self._prepare(request)
        self._see("text_embeddings.in.input", inputs["input_ids"])
        return self._see_processor_outputs(inputs)

    def _as_exported(self, embeds: torch.Tensor) -> torch.Tensor:
        """The rows that the export's language model takes in the place of the decoder's."""
        ids = self._given["input_ids"]
        if layout := self.setup.cut.layout:
            rows = widen(embeds, self._given, layout) if layout.deepstack or layout.token_types else embeds
            if self._shows_pictures and ids.shape == rows.shape[:2] and not self.recorder.step:
                places = torch.isin(ids, torch.tensor(layout.placeholder_ids))
                video = ids == (-1 if (token := video_token_id(self.files)) is None else token)
                video |= places & (self._kinds == VIDEO) if self._kinds is not None else False
                seen = torch.cat([rows[places & ~video], rows[video]])  # as a trace orders them
                self._see("vision_embeddings.out.last_hidden_state", seen[None])
            return rows
        if not self._before_start:
            return embeds
        text, after = self._before_start
        rows, places = text.clone(), (embeds != after).any(-1)
        if places.any():
            rows[places] = torch.cat(self._projected).flatten(0, -2)
        return rows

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
            self._see(f"language.in.{name}", self._as_exported(value) if name == "inputs_embeds" else value)

    def _hook_vision(self, model: torch.nn.Module) -> None:
        cut = self.setup.cut
        by_depth = sorted(model.named_modules(), key=lambda item: item[0].count("."))

        def find(names: tuple[str, ...]) -> Any:
            return next((module for name in names for path, module in by_depth if path.split(".")[-1] == name), None)

        def before_encoder(module: Any, args: Any, kwargs: Any) -> None:
            arguments = named_arguments(module, args, kwargs)
            tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
            pixels = next((one for one in tensors if one.is_floating_point()), None)
            fitting = (part for part, size in cut.encoders if pixels is not None and pixels.shape[2:] == size)
            self._encoder = next(fitting, "vision_embeddings")
            self._see(f"{self._encoder}.in.pixel_values", pixels)
            for name in self.modules.encoder_inputs:
                self._see(f"vision_embeddings.in.{name}", arguments.get(name))

        def after_projector(module: Any, args: Any, kwargs: Any, output: Any) -> None:
            if kwargs.get("input_ids") is None:  # Gemma 3n's projector also embeds some text tokens
                self._projected.append(_main_output(output, "pooler_output"))
                label = f"{self._encoder}.out.last_hidden_state" if cut.encoders else "projector.out.embeds"
                self._see(label, self._projected[-1])

        def after_start(module: Any, args: Any, output: torch.Tensor) -> None:
            self._before_start = [args[0], output]

        def hand_over(name: str, module: Any, args: Any, output: torch.Tensor) -> None:
            states = (
                output if output.ndim == 4 else output.flatten(0, -2)
            )  # [1, heads, tokens, size] or [tokens, width]
            self._see(f"vision_embeddings.out.{name}", states)
            self._feed(name, states)

        theirs = match_paths(filter(None, (cut.vision_end, cut.language_start)), [path for path, _ in by_depth])
        is_cut = cut.vision_end in theirs
        projector = model.get_submodule(theirs[str(cut.vision_end)]) if is_cut else find(self.modules.projector)
        if projector is not None:
            if cut.language_start in theirs:
                model.get_submodule(theirs[cut.language_start]).register_forward_hook(after_start)
            projector.register_forward_hook(after_projector, with_kwargs=True)
        observed = {projector}
        for path, module in by_depth:
            for pattern, name in self.modules.handed_over.items():
                if match := re.fullmatch(pattern, path):
                    module.register_forward_hook(partial(hand_over, match.expand(name)))
                    observed.add(module)
        if (encoder := find(self.modules.encoder)) is not None:
            if (observed - {encoder}).isdisjoint(encoder.modules()):  # a skipped call would skip the hooks inside it
                encoder.forward = remembering_last(encoder.forward)
            encoder.register_forward_pre_hook(before_encoder, with_kwargs=True)

    def _hook_language(self, model: Any) -> None:
        embedding, decoder, head = model.get_input_embeddings(), decoder_of(model), model.get_output_embeddings()

        def before_model(module: Any, args: Any, kwargs: Any) -> Any:
            self._fed.clear()
            ids = self._prompt if kwargs.get("input_ids") is None else kwargs["input_ids"]  # or it gets embeddings
            self._see("text_embeddings.in.input", ids)
            self._given = kwargs | {"input_ids": ids}
            for name in self.modules.model_inputs:
                if isinstance(value := kwargs.get(name), torch.Tensor):
                    tokens = ids.shape[1]  # transformers passes all earlier positions too
                    self._feed(name, value if name == "attention_mask" else value[:, -tokens:])
            self._keeps_one = head is not None and kwargs.get("logits_to_keep") == 1
            return args, kwargs | ({"logits_to_keep": 0} if self._keeps_one else {})  # until they reach the head

        def before_decoder(module: Any, args: Any, kwargs: Any) -> None:
            arguments = named_arguments(module, args, kwargs)
            self._given = arguments | self._given
            end = self._prompt.shape[1] + self.recorder.step
            self._ties.enter_decoder(range(end - 1 if self.recorder.step else 0, end))
            for name in ("inputs_embeds", *self.modules.language_inputs):
                self._feed(name, arguments.get(name))
            if not self.modules.merges_in_decoder:
                self._fed.add("in decoder")

        def before_first_layer(module: Any, args: Any, kwargs: Any) -> None:
            """For what the decoder made itself, and no earlier hook has seen."""
            arguments = named_arguments(module, args, kwargs)
            self._feed("inputs_embeds", arguments.get("hidden_states"))
            self._feed("position_ids", arguments.get("position_ids"))

        def after_embedding(module: Any, args: Any, output: Any) -> None:
            if "in decoder" in self._fed:  # the decoder was given ids, and embeds them itself
                self._feed("inputs_embeds", output)

        def before_rotary(module: Any, args: Any, kwargs: Any) -> None:
            self._feed("position_ids", named_arguments(module, args, kwargs).get("position_ids"))

        def after_decoder(module: Any, args: Any, output: Any) -> None:
            self._hidden = _main_output(output, "last_hidden_state")
            self._ties.leave_decoder()

        def before_head(module: Any, args: Any) -> Any:
            """An export is tapped here, and a model may scale its decoder's rows on the way."""
            if self._hidden is not None and args[0].shape[:2] == self._hidden.shape[:2]:
                self._hidden = args[0]
            return args[0][:, -1:] if self._keeps_one else args[0]

        def after_model(module: Any, args: Any, output: Any) -> None:
            self._see(HIDDEN, self._hidden)
            self._given, self._projected, self._hidden = {}, [], None
            output.logits = torch.from_numpy(self.recorder.see(LOGITS, output.logits.numpy()))

        model.register_forward_pre_hook(before_model, with_kwargs=True)
        decoder.register_forward_pre_hook(before_decoder, with_kwargs=True)
        embedding.register_forward_hook(after_embedding)
        if hasattr(decoder, "rotary_emb"):
            decoder.rotary_emb.register_forward_pre_hook(before_rotary, with_kwargs=True)
        if layers := getattr(decoder, "layers", None):
            layers[0].register_forward_pre_hook(before_first_layer, with_kwargs=True)
        decoder.register_forward_hook(after_decoder)
        if head is not None:
            head.register_forward_pre_hook(before_head)
        model.register_forward_hook(after_model)
