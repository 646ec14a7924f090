"""The public class, shaped like `openvino_genai.VLMPipeline`."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.traits import STANDARD_PARTS
from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.conversation import (
    Frames,
    History,
    Message,
    placed_images,
    read_history,
    read_videos,
    shared_start,
    template_arguments_of,
    with_media,
)
from enabler_utils.prototype.decoding import Backend
from enabler_utils.prototype.engine import EngineBackend, EngineHook, fits_engine
from enabler_utils.prototype.family_files import blaming, load_family
from enabler_utils.prototype.inputs import LanguageInput, NamedInputs
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.paged import PagedBackend
from enabler_utils.prototype.results import DecodedResults, PerfMetrics
from enabler_utils.prototype.stateful import StatefulBackend
from enabler_utils.prototype.streaming import Stream, Streamer
from enabler_utils.prototype.submodel import Runtime, Tap, check_names
from enabler_utils.prototype.tokenizer import Tokenizer
from enabler_utils.prototype.vision_encoder import EncodedImage

BACKENDS = ("stateful", "paged")


class VLMPipeline:
    """Generates text from prompts and images on an exported model. One call runs at a time.

    `family_file` is a Python file with a family of your own. `tap(label, array)` sees every tensor that enters or
    leaves a sub-model, and returns the one to use. `engine_hook(folder)` may give GenAI's engine another folder and
    more properties. Other keywords are OpenVINO properties.
    """

    def __init__(
        self,
        folder: str | Path,
        device: str = "CPU",
        *,
        backend: str = "stateful",
        family_file: str | Path | None = None,
        tap: Tap | None = None,
        engine_hook: EngineHook | None = None,
        **ov_properties: Any,
    ) -> None:
        if backend not in BACKENDS:
            raise BadInput(f"{backend!r} is not a backend. {suggestion(backend, BACKENDS)}")
        self.files = ModelFiles(Path(folder))
        runtime = Runtime(self.files, device, ov_properties, tap, ov.Core())
        for part in STANDARD_PARTS:
            runtime.path(part)  # a missing part is named before anything is compiled
        self._family_file = Path(family_file) if family_file else None
        family = load_family(self.files.model_type, self._family_file)
        self._config = GenerationConfig.of_model(self.files)
        self.tokenizer = Tokenizer(self.files)
        parts = {part: runtime.compile(part) for part in self.files.ir_parts if part != "language"}
        with blaming(self._family_file):
            self.inputs_embedder = family(self.files, parts, self.tokenizer)

        language = runtime.read("language")
        self.backend: Backend
        if backend == "stateful":
            self.backend = StatefulBackend(runtime, language)
        elif fits_engine(language, family):
            self.backend = EngineBackend(runtime, engine_hook)
        else:
            self.backend = PagedBackend(runtime, language)
        self.finish_chat()

    def get_generation_config(self) -> GenerationConfig:
        return self._config.model_copy(deep=True)

    def set_generation_config(self, config: GenerationConfig) -> None:
        self._config = config.resolved(self.files, {})

    def start_chat(self, system_message: str = "") -> None:
        """From now on, each string prompt continues one conversation."""
        self.finish_chat()
        self._in_chat = True
        self._messages = [Message("system", system_message)] if system_message else []

    def finish_chat(self) -> None:
        """Forget the conversation and its images, whether `start_chat` or a history began it."""
        self._in_chat = False
        self._messages = []
        self._cached_images: list[EncodedImage] | None = None  # those behind the language model's cache

    def generate(
        self,
        prompt: str | History | Sequence[str | History],
        images: Sequence[Any] = (),
        generation_config: GenerationConfig | None = None,
        streamer: Streamer | None = None,
        *,
        videos: Sequence[Any] = (),
        videos_metadata: Sequence[Any] = (),
        **config_overrides: Any,
    ) -> DecodedResults:
        """Answer a prompt, a history of messages, or a list of either with a list of images for each.

        `images` are the new ones of this call, as uint8 [height, width, 3]. `<ov_genai_image_N>` places image N of the
        conversation. Without tags, images go before the text of the last user message. `videos` are uint8
        [frames, height, width, 3], each with a `VideoMetadata` for its `fps`, and their tag is `<ov_genai_video_N>`.
        """
        started = time.perf_counter()
        if not isinstance(generation_config, GenerationConfig | None):
            raise BadInput(f"generation_config must be this package's GenerationConfig, not {type(generation_config)}.")
        config = (generation_config or self._config).resolved(self.files, config_overrides)
        is_batch = isinstance(prompt, list | tuple) and bool(prompt) and not isinstance(prompt[0], Mapping)
        if streamer and (config.num_beams > 1 or (is_batch and len(prompt) > 1)):
            raise BadInput("A streamer follows one answer, so it takes neither beams nor a batch.")
        images = () if images is None else images
        if (films := read_videos(videos, videos_metadata)) and is_batch:
            raise BadInput("A batch takes no videos. Pass one prompt at a time.")
        with blaming(self._family_file):
            prompts, messages = (self._batch(prompt, images), []) if is_batch else self._turn(prompt, images, films)
            inputs = [self._language_inputs(row) for row in prompts]
            self._cached_images = prompts[0].images
            answers, clock = self._decode(prompts, inputs, config, streamer)
        texts = [self.tokenizer.decode(answer) for answer in answers]
        self._messages = [*messages, Message("assistant", texts[0])] if messages else []
        counts = sum(len(row.ids) for row in prompts), sum(map(len, answers))
        return DecodedResults(texts, answers, PerfMetrics.from_clock(started, clock, *counts))

    def _batch(self, prompts: Sequence[Any], images: Sequence[Any]) -> list[Prompt]:
        if self._in_chat:
            raise BadInput("A chat takes one prompt at a time. Call finish_chat() before a batch.")
        images = images if len(images) else [()] * len(prompts)
        if len(images) != len(prompts) or not all(isinstance(row, list | tuple) for row in images):
            raise BadInput(f"A batch of {len(prompts)} prompts needs one list of images for each, such as [[a], []].")
        encoder = self.inputs_embedder.vision_encoder
        rows = zip(prompts, [read_history(prompt) for prompt in prompts], images, strict=True)
        return [self._prompt(given, with_media(messages, encoder, pictures)) for given, messages, pictures in rows]

    def _turn(self, given: Any, images: Sequence[Any], videos: list[Frames]) -> tuple[list[Prompt], list[Message]]:
        messages = read_history(given)
        if self._in_chat and isinstance(given, str):
            messages = self._messages + messages
        shared = shared_start(self._messages, messages)
        messages = with_media(shared + messages[len(shared) :], self.inputs_embedder.vision_encoder, images, videos)
        prompt = self._prompt(given, messages)
        if shared and self._cache_fits(prompt.images):
            prompt = replace(prompt, cached=self._reusable_tokens(prompt.ids))
        return [prompt], messages

    def _reusable_tokens(self, ids: np.ndarray) -> int:
        cached = self.backend.reuse(ids)
        # An export may index token types from the chat's start, and would then mask an image after a cache wrongly.
        if "token_type_ids" in self.backend.input_names and self.inputs_embedder.image_token_id in ids[cached:]:
            return 0
        return cached

    def _cache_fits(self, images: list[EncodedImage]) -> bool:
        """Equal ids are not enough to reuse the cache, since all images have the same placeholders."""
        if (before := self._cached_images) is None:
            return False
        return before == (images if self.inputs_embedder.images_affect_earlier_tokens else images[: len(before)])

    def _prompt(self, given: str | History, messages: list[Message]) -> Prompt:
        embedder, images = self.inputs_embedder, placed_images(messages)
        embedder.template_arguments = template_arguments_of(given)
        text = embedder.apply_chat_template([message.for_template() for message in messages])
        return Prompt(np.array(embedder.tokenize(embedder.normalize_prompt(text, images)), np.int64), images)

    def _language_inputs(self, prompt: Prompt) -> NamedInputs:
        inputs = self.inputs_embedder.get_language_model_inputs(prompt)
        if not isinstance(inputs, dict):
            raise BadInput(f"get_language_model_inputs must return a dict, not {type(inputs).__name__}.")
        for name, tensor in inputs.items():
            if not isinstance(tensor, LanguageInput):
                raise BadInput(
                    f"The input {name!r} declares no rule for the steps after the first. "
                    "Wrap it in a class of enabler_utils.prototype.inputs, such as SetOnce."
                )
        check_names("language", inputs, self.backend.input_names)
        return inputs

    def _decode(
        self, prompts: list[Prompt], inputs: list[NamedInputs], config: GenerationConfig, streamer: Streamer | None
    ) -> tuple[list[list[int]], list[float]]:
        """The answers, and the time at which each step ended."""
        stream = Stream(streamer, self.tokenizer) if streamer else None
        clock = []
        with closing(self.backend.generate(prompts, inputs, config, self.inputs_embedder.embed_tokens)) as steps:
            for answers in steps:
                clock.append(time.perf_counter())
                if stream and not stream.update(answers[0]):
                    break
        if stream:
            stream.end()
        return answers, clock
