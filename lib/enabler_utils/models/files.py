"""The small files beside a model's weights, read without any heavy library."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.models.registry import family_of


def state_of(path: Path) -> tuple[int, int, int]:
    """It changes with the file's content, also where a copy keeps the size and the time of modification."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class ModelFiles:
    """A checkpoint folder or an IR folder. It is only ever read."""

    folder: Path

    def json(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one when the model has no such file."""
        path = self.folder / name
        if not path.is_file():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path} is not valid JSON ({error}). Restore it from the model's source.") from error
        if not isinstance(content, dict):
            raise BadInput(f"{path} must hold a JSON object. Restore it from the model's source.")
        return content

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json("config.json")

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))

    @property
    def _main_config(self) -> dict[str, Any]:
        """Of the part that reads images and writes text, in a model that also speaks."""
        return self.config.get("thinker_config") or self.config

    @property
    def text_config(self) -> dict[str, Any]:
        return self._main_config.get("text_config") or self.config.get("llm_config") or self.config

    @property
    def vision_config(self) -> dict[str, Any]:
        return self._main_config.get("vision_config") or {}

    @cached_property
    def processor_config(self) -> dict[str, Any]:
        return self.json("processor_config.json")

    @cached_property
    def preprocessor_config(self) -> dict[str, Any]:
        """The image processor's settings. From version 5, transformers nests them in processor_config.json."""
        return self.processor_config.get("image_processor") or self.json("preprocessor_config.json")

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        return self.json("generation_config.json")

    @cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        return self.json("tokenizer_config.json")

    @cached_property
    def added_tokens(self) -> dict[str, int]:
        """Every token that the tokenizer must keep whole, with its id."""
        declared, path = self.tokenizer_config.get("added_tokens_decoder", {}), self.folder / "tokenizer.json"
        return {
            **self.json("added_tokens.json"),
            **{token["content"]: int(token_id) for token_id, token in declared.items()},
            **(_added_in_tokenizer(self, state_of(path)) if path.is_file() else {}),
        }

    @property
    def image_token_id(self) -> int | None:
        """The id of the placeholder that stands for image content in a prompt."""
        for key in ("image_token_id", "image_token_index", "img_context_token_id"):
            if isinstance(value := self._main_config.get(key), int):
                return value
        if isinstance(token := family_of(self.model_type).placeholder, int):
            return token
        token = token or self.processor_config.get("image_token") or self.tokenizer_config.get("image_token")
        return self.added_tokens.get(token) if isinstance(token, str) else None

    @property
    def image_token(self) -> str | None:
        wanted = self.image_token_id
        return next((token for token, token_id in self.added_tokens.items() if token_id == wanted), None)

    @property
    def stop_ids(self) -> list[int]:
        for source in (self.generation_config, self.config, self.text_config):
            if (ids := source.get("eos_token_id")) is not None:
                return list(ids) if isinstance(ids, list) else [ids]
        return []

    @property
    def chat_template(self) -> str | None:
        """The template that the transformers processor applies."""
        path, legacy = self.folder / "chat_template.jinja", self.json("chat_template.json")
        if path.is_file() and not legacy:  # where both exist, the older form wins
            try:
                return path.read_text(encoding="utf-8")
            except UnicodeDecodeError as error:
                raise BadInput(f"{path} cannot be read: {error}") from error
        sources = (legacy, self.processor_config, self.tokenizer_config)
        return next(
            (source["chat_template"] for source in sources if isinstance(source.get("chat_template"), str)), None
        )

    @property
    def ir_parts(self) -> dict[str, Path]:
        """Each sub-model's XML file by part name: `openvino_language_model.xml` is `language`."""
        paths = sorted(self.folder.glob("openvino_*_model.xml"))
        return {path.stem.removeprefix("openvino_").removesuffix("_model"): path for path in paths}


@lru_cache(maxsize=8)  # the file has up to 30 MB, and each measurement of a turn asks for these
def _added_in_tokenizer(files: ModelFiles, _state: object) -> dict[str, int]:
    return {token["content"]: token["id"] for token in files.json("tokenizer.json").get("added_tokens", [])}
