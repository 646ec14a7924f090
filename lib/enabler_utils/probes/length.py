"""How long a prompt is for a model, and what limits its files set."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from enabler_utils.errors import BadInput
from enabler_utils.models.context import context_length, too_long
from enabler_utils.models.files import ModelFiles, state_of


@lru_cache(maxsize=2)
def _load(path: Path, _state: object) -> tuple[Tokenizer | None, dict[str, Any]]:
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except MemoryError:
        raise
    except Exception:  # the library raises nothing narrower
        return None, {}
    limits = {
        "truncation.max_length in tokenizer.json": (tokenizer.truncation or {}).get("max_length"),
        "padding.strategy.Fixed in tokenizer.json": (tokenizer.padding or {}).get("length"),
    }
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, limits


def _described(files: ModelFiles) -> tuple[Tokenizer | None, dict[str, Any]]:
    path = files.folder / "tokenizer.json"
    return _load(path, state_of(path)) if path.is_file() else (None, {})


def whole_text_tokenizer(files: ModelFiles) -> Tokenizer | None:
    """tokenizer.json, without the truncation and padding that a training run may have left in it."""
    return _described(files)[0]


def length_limits(files: ModelFiles) -> dict[str, int]:
    """The settings that make a tokenizer cut or pad every text, by their place in the files."""
    limits = {**_described(files)[1], "max_length in tokenizer_config.json": files.tokenizer_config.get("max_length")}
    return {place: limit for place, limit in limits.items() if isinstance(limit, int)}


def refuse_long_texts(texts: Iterable[str], files: ModelFiles) -> None:
    """Before anything is exported or loaded. A runner counts again, with the template and the images."""
    context = context_length(files.text_config)
    for text in texts:
        may_be_too_long = context and len(text.encode(errors="replace")) > context  # a token has a byte at least
        tokenizer = whole_text_tokenizer(files) if may_be_too_long else None
        if context and tokenizer and (count := len(tokenizer.encode(text, add_special_tokens=False))) > context:
            raise BadInput(too_long(f"The prompt {text[:40]!r}...", count, context))
