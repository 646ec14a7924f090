"""The model's code asks the cache for its size by a name that transformers 4.49 dropped."""

from typing import Any

import transformers


def prepare(model: Any, tokenizer: Any) -> None:
    cache: Any = transformers.DynamicCache
    if not hasattr(cache, "get_max_length"):
        cache.get_max_length = lambda _: None  # it has no limit
