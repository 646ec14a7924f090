"""The `prototype` and `prototype-paged` runners."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.prototype import GenerationConfig, VLMPipeline
from enabler_utils.prototype.vision_encoder import NoVideo
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question, overridden
from enabler_utils.runners.worker.failures import Unsupported
from enabler_utils.runners.worker.genai_adapter import chat_history, new_media, refusal_of_settings
from enabler_utils.runners.worker.tap import Tap

_REMEMBERED_BYTES = 64 << 20


class _Remembering:
    """A vision IR has no state, so a call that it has seen is not computed again. All code around it still runs."""

    def __init__(self, infer: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]) -> None:
        self._infer = infer
        self._known: dict[tuple[Any, ...], dict[str, np.ndarray]] = {}
        self.shapes_only = False  # for geometry, to which the values of pixels do not matter

    def __call__(self, fed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        key = tuple(
            (name, a.shape, None if self.shapes_only and a.dtype.kind == "f" else hashlib.sha256(a.data).digest())
            for name, a in fed.items()
        )
        self._known[key] = outputs = self._known.pop(key, None) or self._infer(fed)
        while sum(a.nbytes for known in self._known.values() for a in known.values()) > _REMEMBERED_BYTES:
            del self._known[next(iter(self._known))]
        return {name: value.copy() for name, value in outputs.items()}


class PrototypeAdapter(Adapter):
    @cached_property
    def pipeline(self) -> VLMPipeline:
        paged = self.setup.paged
        self.info |= {"openvino": ov.get_version(), "backend": "paged" if paged else "stateful"}
        pipeline = VLMPipeline(
            self.setup.folder,
            self.setup.device,
            backend="paged" if paged else "stateful",
            family_file=self.setup.family_file,
            tap=self.recorder.see,
            engine_hook=self._tap_engine,
            **self.setup.properties,
        )
        if refusal := refusal_of_settings(self.setup.folder):  # the port will have to live with it
            self.note_refusal("GenAI", refusal)
        try:
            pipeline.get_generation_config().resolved(self.files, {})
        except BadInput as error:
            self.note_refusal("The prototype", str(error))
        self._vision = []
        for name, part in pipeline.inputs_embedder.parts.items():
            if name.startswith("vision"):
                part.infer = remembering = _Remembering(part.infer)  # type: ignore[method-assign]
                self._vision.append(remembering)
        return pipeline

    def _tap_engine(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        Tap.recorder = self.recorder
        return self.tapped_view(folder, paged=True), {"extensions": [Tap]}

    def begin_probe(self, keep_pipeline: bool = False) -> None:
        self.pipeline.finish_chat()

    def observe_geometry(self, request: Question) -> None:
        settings = self.pipeline.inputs_embedder.vision_encoder.settings
        with ExitStack() as shortcuts:
            shortcuts.enter_context(overridden(settings, resample=Image.Resampling.NEAREST))
            for part in self._vision:
                shortcuts.enter_context(overridden(vars(part), shapes_only=True))
            self.generate(request)

    def generate(self, request: Question) -> Answer:
        settings = {name: value for name, value in request.neutral.items() if name in GenerationConfig.model_fields}
        settings |= {"max_new_tokens": request.max_new_tokens, "num_beams": request.num_beams}
        if request.forced:
            settings["ignore_eos"] = True
        if request.repetition_penalty is not None:
            settings["repetition_penalty"] = request.repetition_penalty
        if request.stop_ids:
            own = self.pipeline.get_generation_config().stop_token_ids or ()
            settings["stop_token_ids"] = {*own, *request.stop_ids}
        prompt = request.tagged_history()[0]["content"] if request.is_plain else chat_history(request)
        if not (request.chat or request.is_plain):
            self.pipeline.finish_chat()  # or a history that begins as the last one did would count as its sequel
        settings |= new_media(request)
        try:
            result = self.pipeline.generate(prompt, **settings)
        except NoVideo as error:
            raise Unsupported(str(error)) from error
        return Answer(result.token_ids[0], result.texts[0])
