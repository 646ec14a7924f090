"""The reference's processor without its model. It is asked as the reference runners ask it."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import transformers

from enabler_utils.probes.probe import Message, Picture
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Question, overridden
from enabler_utils.runners.worker.failures import Refused
from enabler_utils.runners.worker.huggingface import HuggingFaceAdapter, as_array
from enabler_utils.runners.worker.messages import Setup
from enabler_utils.runners.worker.untemplated import takes_chats

QUESTION = "Alpha"
_QUICK = {"resample": 0, "do_rescale": False, "do_normalize": False}


@dataclass(frozen=True)
class Seen:
    text: str  # as the tokenizer got it
    ids: list[int]
    pixels: np.ndarray | None  # [tiles, 3, height, width] or [patches, values]


class Observer(HuggingFaceAdapter):
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        super().__init__(Setup("", False, folder, folder, "CPU", {}, None, trust_remote_code, False), Recorder())
        self._texts: list[Any] = []
        texts, kind = self._texts, type(self.tokenizer)

        def listening(tokenizer: Any, text: Any = None, *arguments: Any, **options: Any) -> Any:
            texts.append(text)
            return kind.__call__(tokenizer, text, *arguments, **options)

        self.tokenizer.__class__ = type(kind.__name__, (kind,), {"__call__": listening})

    def load_model(self) -> Any:
        trusted = self.setup.trust_remote_code
        return SimpleNamespace(
            config=transformers.AutoConfig.from_pretrained(self.setup.folder, trust_remote_code=trusted)
        )

    @property
    def has_template(self) -> bool:
        return takes_chats(self.processor, self.model.config)

    @property
    def image_settings(self) -> dict[str, Any]:
        """With the defaults that no file states."""
        processor = self._image_processor
        return processor.to_dict() if hasattr(processor, "to_dict") else {}

    def ask(self, *messages: Message) -> Seen:
        self._texts.clear()
        inputs = self._prepare(Question.of(*messages))
        ids, pixels = inputs["input_ids"][0].tolist(), inputs.get("pixel_values")
        text = self._texts[0] if len(self._texts) == 1 else self.tokenizer.decode(ids)
        if hasattr(pixels, "shape"):
            pixels = as_array(pixels)
            pixels = pixels.reshape(-1, *pixels.shape[-3:]) if pixels.ndim > 3 else pixels
        return Seen(text if isinstance(text, str) else text[0], ids, pixels if hasattr(pixels, "shape") else None)

    def show(self, picture: np.ndarray, shapes_only: bool = False) -> Seen | None:
        """None if it refuses the picture."""
        settings = vars(self._image_processor)
        quick = {name: value for name, value in _QUICK.items() if name in settings}
        with overridden(settings, **quick) if shapes_only else nullcontext():
            try:
                return self.ask(Message("user", (Picture.of(picture), QUESTION)))
            except Refused:
                return None
