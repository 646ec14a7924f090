"""A scheduler, an adapter and a server's address as users give them. Parameters are checked with this."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.runners.properties import as_mapping
from enabler_utils.runners.serving import ADAPTER_CONFIG, ADAPTER_WEIGHTS, KEY_VARIABLE

_EXAMPLE = '{"max_num_batched_tokens": 256, "enable_prefix_caching": true}'


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


_Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0, lt=2**64)]
_Positive = Annotated[_Count, Field(ge=1)]


class _Fields(BaseModel):
    """Only the fields that are given reach GenAI, so the defaults here have no effect."""

    model_config = ConfigDict(extra="forbid")


class _Eviction(_Fields):
    start_size: _Positive
    recent_size: _Positive
    max_cache_size: _Positive
    aggregation_mode: Literal["SUM", "NORM_SUM", "ADAPTIVE_RKV"]
    apply_rotation: bool = False
    snapkv_window_size: _Count = 0


class _Sparse(_Fields):
    mode: Literal["TRISHAPE", "XATTENTION"] = "TRISHAPE"
    num_last_dense_tokens_in_prefill: _Count = 0
    num_retained_start_tokens_in_cache: _Count = 0
    num_retained_recent_tokens_in_cache: _Count = 0
    xattention_threshold: float = 0
    xattention_block_size: _Positive = 1
    xattention_stride: _Positive = 1


class _Scheduler(_Fields):
    max_num_batched_tokens: _Positive = 1
    max_num_seqs: _Positive = 1
    num_kv_blocks: _Count = 0
    cache_size: _Count = 0
    num_linear_attention_blocks: _Count = 0
    cache_interval_multiplier: _Count | None = None
    dynamic_split_fuse: bool = False
    enable_prefix_caching: bool = False
    use_cache_eviction: bool = False
    cache_eviction_config: _Eviction | None = None
    use_sparse_attention: bool = False
    sparse_attention_config: _Sparse | None = None


def parse_scheduler(given: Any) -> dict[str, Any]:
    """An empty one stands for `SchedulerConfig()`, which is not what a pipeline takes without any."""
    given = as_mapping(given, "the fields of GenAI's SchedulerConfig", _EXAMPLE)
    try:
        return _Scheduler.model_validate(given).model_dump(exclude_unset=True, exclude_none=True)
    except ValidationError as error:
        first = error.errors()[0]
        *within, name = map(str, first["loc"])
        if first["type"] != "extra_forbidden":
            raise ValueError(f"its field {name} is wrong: {first['msg'].removeprefix('Value error, ')}") from None
        known = _Scheduler if not within else _Eviction if "eviction" in within[0] else _Sparse
        raise ValueError(f"it has no field {name}. {suggestion(name, known.model_fields).rstrip('.')}") from None


def checked_adapter(path: Path) -> Path:
    """The folder, also when one of its two files is named."""
    folder = path.parent if path.name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS) else path
    if not (folder / ADAPTER_CONFIG).is_file():
        raise BadInput(f"The adapter {path} is no folder with an {ADAPTER_CONFIG}. Give the one that PEFT saved.")
    try:
        kind = json.loads((folder / ADAPTER_CONFIG).read_bytes())["peft_type"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(
            f"{folder / ADAPTER_CONFIG} is damaged, or names no peft_type. Save the adapter again."
        ) from None
    if kind != "LORA":
        raise BadInput(f"The adapter {folder} is of the type {kind!r:.40}, and GenAI applies only LoRA. Merge it.")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(folder / ADAPTER_WEIGHTS, "np") as file:
            is_empty = not file.keys()
    except (OSError, SafetensorError) as error:
        raise BadInput(
            f"{folder / ADAPTER_WEIGHTS}, which is all that GenAI reads, cannot be read ({error}). Copy it again, or "
            "save the adapter with safe_serialization=True."
        ) from None
    if is_empty:
        raise BadInput(f"{folder / ADAPTER_WEIGHTS} holds no tensor. Save the adapter again.")
    return folder


def is_address(candidate: str) -> bool:
    return candidate.lower().startswith(("http://", "https://"))


def checked_address(given: str) -> str:
    """The messages never repeat it, since it may hold a key."""
    form = "Give it as http://HOST:PORT/v1"
    try:
        parts = urlsplit(given)
        _ = parts.port
    except ValueError:
        raise BadInput(f"The candidate's address has no valid host or port. {form}.") from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise BadInput(f"The candidate's address cannot hold a login or a query. {form}, and a key in {KEY_VARIABLE}.")
    if not parts.hostname or any(char.isspace() or not char.isprintable() for char in given):
        raise BadInput(f"The candidate's address has no valid host or port. {form}.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"
