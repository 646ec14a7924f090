"""The `prototype` and `prototype-paged` runners."""

from functools import cached_property
from pathlib import Path
from typing import Any

import openvino as ov

from enabler_utils.prototype import VLMPipeline
from enabler_utils.runners.worker.adapter import Adapter, Answer, Request
from enabler_utils.runners.worker.tap import Tap
from enabler_utils.runners.worker.tapped_ir import write_tapped_view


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

    def generate(self, request: Request) -> Answer:
        history = request.tagged_history()
        settings: dict[str, Any] = {"max_new_tokens": request.max_new_tokens, "num_beams": request.num_beams}
        if request.repetition_penalty is not None:
            settings["repetition_penalty"] = request.repetition_penalty
        if request.stop_ids:
            settings["stop_token_ids"] = {*self.pipeline.get_generation_config().stop_token_ids, *request.stop_ids}
        result = self.pipeline.generate(
            history if request.chat else history[0]["content"],
            images=request.pictures(slice(-1, None)),
            do_sample=False,
            ignore_eos=request.forced,
            **settings,
        )
        return Answer(result.token_ids[0], result.texts[0])
