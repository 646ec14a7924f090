"""The reference's processor without its model. It is asked as the reference runners ask it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from enabler_utils.families.lifting.canvases import TooLarge
from enabler_utils.families.lifting.catalogue import Catalogue
from enabler_utils.families.lifting.values import Opaque, Stored, is_plain
from enabler_utils.models.random_weights import weightless
from enabler_utils.probes.probe import Message, Picture, Video
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.huggingface import HuggingFaceAdapter, as_array
from enabler_utils.runners.worker.messages import Setup
from enabler_utils.runners.worker.untemplated import takes_chats

QUESTION = "Alpha"
_MARKER = 123456


@dataclass(frozen=True)
class Seen:
    text: str  # as the tokenizer got it
    ids: list[int]
    inputs: dict[str, Any]  # all that the model gets

    @property
    def for_vision(self) -> dict[str, np.ndarray]:
        """Without the tensors that have a value for each token."""
        tensors = {name: one for name, one in self.inputs.items() if torch.is_tensor(one)}
        return {name: as_array(one) for name, one in tensors.items() if one.shape != (1, len(self.ids))}


class Observer(HuggingFaceAdapter):
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        super().__init__(Setup("", False, folder, folder, "CPU", {}, None, trust_remote_code, False), Recorder())
        self._texts: list[Any] = []
        self.refusal: Exception | None = None  # the last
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

    @cached_property
    def rope_index(self) -> Any:
        """The model's method for positions on several axes, or None if it has none."""
        model = weightless(self.model.config, self.setup.trust_remote_code)
        return next((one.get_rope_index for one in model.modules() if hasattr(one, "get_rope_index")), None)

    def part(self, prefix: str) -> Any:
        """The processor of pictures, or of `video`."""
        return getattr(self.processor, "video_processor", None) if prefix else self._image_processor

    def ask(self, *messages: Message) -> Seen:
        """Unlike a runner, it does not try the bare image processor after an error, as that call would be recorded."""
        self._texts.clear()
        question = Question.of(*messages)
        images = [Image.fromarray(picture.decode()) for picture in question.pictures()]
        with self._channels_last(images):
            inputs = self._process(question, images)
        ids = inputs["input_ids"][0].tolist()
        text = self._texts[0] if len(self._texts) == 1 else self.tokenizer.decode(ids)
        return Seen(text if isinstance(text, str) else text[0], ids, dict(inputs))

    def show(self, medium: np.ndarray | Picture | Video) -> Seen | None:
        """None if it refuses it."""
        medium = Picture.of(medium) if isinstance(medium, np.ndarray) else medium
        try:
            return self.ask(Message("user", (medium, QUESTION)))
        except (TooLarge, MemoryError):
            raise
        except Exception as error:  # a processor refuses a size with whatever its libraries raise
            self.refusal = error
            return None

    def catalogue(self) -> Catalogue:
        catalogue = Catalogue(self.files)
        for prefix, holder in {"": self.part(""), "video": self.part("video"), "processor": self.processor}.items():
            if holder is None or Opaque(holder) in catalogue.owners:
                continue
            catalogue.owners[Opaque(holder)] = Stored(prefix, _settings_of(holder))
            parameters = inspect.signature(type(holder)).parameters.items()
            catalogue.defaults[prefix] = {name: one.default for name, one in parameters if is_plain(one.default)}
            with suppress(Exception):  # the whole processor cannot be built without its parts
                catalogue.defaults[prefix] = _settings_of(type(holder)())
                catalogue.aliases |= _aliases(type(holder), prefix)
        catalogue.defaults["config"] = self.model.config.to_dict()
        return catalogue


def _settings_of(holder: Any) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        if isinstance(value, dict) or type(value).__name__ == "SizeDict":
            named = value if isinstance(value, dict) else vars(value)
            return {key: as_json(one) for key, one in named.items() if one is not None and isinstance(key, str)}
        if isinstance(value, list | tuple):
            return list(map(as_json, value))
        return int(value) if isinstance(value, int) and not isinstance(value, bool) else value

    found = {name: as_json(inspect.getattr_static(holder, name)) for name in dir(holder) if not name.startswith("_")}
    return {name: value for name, value in found.items() if is_plain(value) or isinstance(value, dict)}


def _aliases(kind: Callable[..., Any], prefix: str) -> dict[str, list[str]]:
    """Such as `min_pixels`, which older files have in place of `size.shortest_edge`."""
    found: dict[str, list[str]] = {}
    # Each has a marker of its own, since some constructors leave it in their class's default.
    for marker, name in enumerate(("min_pixels", "max_pixels"), _MARKER):
        size = _settings_of(kind(**{name: marker})).get("size") or {}
        found |= {f"{prefix}.size.{k}".lstrip("."): [f"{prefix}.{name}".lstrip(".")] for k in size if size[k] == marker}
    return found
