"""The `prototype` and `prototype-paged` runners."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import openvino as ov
from PIL import Image

from enabler_utils.prototype import VLMPipeline
from enabler_utils.prototype.submodel import SubModel
from enabler_utils.runners.worker.adapter import Adapter, Answer, Request
from enabler_utils.runners.worker.tap import Tap
from enabler_utils.runners.worker.tapped_ir import write_tapped_view

_REMEMBERED_SHAPES = 32


class _OncePerShape(SubModel):
    """For geometry alone: the values of pixels do not change the shapes that a vision model gives."""

    def __init__(self, original: SubModel) -> None:
        vars(self).update(vars(original))
        self._known: dict[tuple[Any, ...], dict[str, np.ndarray]] = {}

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        key = tuple((name, a.shape, a.dtype.kind == "f" or a.tobytes()) for name, a in arrays.items())
        if outputs := self._known.pop(key, None):
            for name, value in arrays.items():
                self._tapped("in", name, value)
        self._known[key] = outputs = outputs or super().__call__(inputs)
        if len(self._known) > _REMEMBERED_SHAPES:
            del self._known[next(iter(self._known))]
        return {name: value.copy() for name, value in outputs.items()}


class PrototypeAdapter(Adapter):
    @cached_property
    def pipeline(self) -> VLMPipeline:
        paged = self.job.runner == "prototype-paged"
        self.info |= {"openvino": ov.get_version(), "backend": "paged" if paged else "stateful"}
        return VLMPipeline(
            self.job.folder,
            self.job.device,
            backend="paged" if paged else "stateful",
            family_file=self.job.family_file,
            tap=self.recorder.see,
            engine_hook=self._tap_engine,
            **self.job.properties,
        )

    def _tap_engine(self, folder: Path) -> tuple[Path, dict[str, Any]]:
        Tap.recorder = self.recorder
        return write_tapped_view(folder, self.job.scratch / "tapped"), {"extensions": [Tap]}

    def begin_probe(self) -> None:
        self.pipeline.finish_chat()

    @cached_property
    def _quick_vision(self) -> dict[str, SubModel]:
        parts = self.pipeline.inputs_embedder.parts
        return {name: _OncePerShape(part) for name, part in parts.items() if name.startswith("vision")}

    def observe_geometry(self, request: Request) -> None:
        embedder = self.pipeline.inputs_embedder
        with (
            mock.patch.dict(embedder.parts, self._quick_vision),
            mock.patch.dict(embedder.vision_encoder.settings, resample=Image.Resampling.NEAREST),
        ):
            self.generate(request)

    def generate(self, request: Request) -> Answer:
        history = request.tagged_history()
        settings: dict[str, Any] = {"max_new_tokens": request.max_new_tokens, "num_beams": request.num_beams}
        if request.repetition_penalty is not None:
            settings["repetition_penalty"] = request.repetition_penalty
        if request.stop_ids:
            own = self.pipeline.get_generation_config().stop_token_ids or ()
            settings["stop_token_ids"] = {*own, *request.stop_ids}
        result = self.pipeline.generate(
            history if request.chat else history[0]["content"],
            images=request.pictures(slice(-1, None)),
            do_sample=False,
            ignore_eos=request.forced,
            **settings,
        )
        return Answer(result.token_ids[0], result.texts[0])
