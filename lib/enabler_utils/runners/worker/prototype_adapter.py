"""The `prototype` and `prototype-paged` runners."""

import gc
import hashlib
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from PIL import Image

from enabler_utils.blocks import Unwritten
from enabler_utils.core.ir.graph import Graph
from enabler_utils.errors import BadInput
from enabler_utils.prototype import GenerationConfig, VLMPipeline
from enabler_utils.prototype.described import DescribedEncoder
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question, overridden
from enabler_utils.runners.worker.failures import Unsupported
from enabler_utils.runners.worker.genai_adapter import chat_history, new_media, refusal_of_settings
from enabler_utils.runners.worker.messages import Setup
from enabler_utils.runners.worker.tap import Tap

_REMEMBERED_BYTES = 64 << 20


class _Remembering:
    """A call that a stateless vision IR has seen is not computed again. All code around it still runs."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], dict[str, np.ndarray]] = {}
        self.shapes_only = False  # for geometry, to which the values of pixels do not matter

    def __call__(self, part: str, infer: Callable[..., Any], fed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        key = (
            part,
            *(
                (name, a.shape, None if self.shapes_only and a.dtype.kind == "f" else hashlib.sha256(a.data).digest())
                for name, a in fed.items()
            ),
        )
        self._known[key] = outputs = self._known.pop(key, None) or infer(fed)
        while sum(a.nbytes for known in self._known.values() for a in known.values()) > _REMEMBERED_BYTES:
            del self._known[next(iter(self._known))]
        return {name: value.copy() for name, value in outputs.items()}


class PrototypeAdapter(Adapter):
    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        super().__init__(setup, recorder)
        self._remembering, self._view = _Remembering(), cache(self.tapped_view)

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
        for name, part in pipeline.inputs_embedder.parts.items():
            if name.startswith("vision") and not Graph(self.files.ir_parts[name]).of_kind("ReadValue"):
                part.infer = partial(self._remembering, name, part.infer)  # type: ignore[method-assign]
        return pipeline

    def _tap_engine(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        Tap.recorder = self.recorder
        return self._view(folder, paged=True), {"extensions": [Tap]}

    def renew(self) -> None:
        """A family may keep anything on `self`, so nothing less than a new pipeline will do."""
        vars(self).pop("pipeline", None)
        gc.collect()
        _ = self.pipeline

    def observe_geometry(self, request: Question) -> None:
        encoder = self.pipeline.inputs_embedder.vision_encoder
        with (
            overridden(encoder.settings, resample=Image.Resampling.NEAREST),
            overridden(vars(encoder.viewer) if isinstance(encoder, DescribedEncoder) else {}, nearest=True),
            overridden(vars(self._remembering), shapes_only=True),
        ):
            self.generate(request)

    def generate(self, request: Question) -> Answer:
        settings = {name: value for name, value in request.settings.items() if name in GenerationConfig.model_fields}
        if request.forced:
            settings["ignore_eos"] = True
        if request.probe.stop_ids:
            own = self.pipeline.get_generation_config().stop_token_ids or ()
            settings["stop_token_ids"] = {*own, *request.probe.stop_ids}
        prompt = request.tagged_history()[0]["content"] if request.is_plain else chat_history(request)
        if not request.continues:
            self.pipeline.finish_chat()  # or a history that begins as the last one did would count as its sequel
        settings |= new_media(request)
        try:
            result = self.pipeline.generate(prompt, **settings)
        except Unwritten as error:
            raise Unsupported(str(error)) from error
        return Answer(result.token_ids[0], result.texts[0])
