"""A model type's own processor, with its default geometry and a made-up tokenizer. For child processes."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import feature_extraction_auto, image_processing_auto, processing_auto
from transformers.models.auto import video_processing_auto as video_auto
from transformers.models.auto.configuration_auto import model_type_to_module_name

from enabler_utils.models.example.hints import Hints
from enabler_utils.models.example.templates import chat_ml
from enabler_utils.models.example.vocabulary import byte_level_tokenizer

Config = dict[str, Any]

TEXT_TOKENS = {"pad_token": "<|endoftext|>", "bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
_TABLES = {
    "processor": processing_auto.PROCESSOR_MAPPING_NAMES,
    "image_processor": image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES,
    "video_processor": video_auto.VIDEO_PROCESSOR_MAPPING_NAMES,
    "feature_extractor": feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES,
}
_TOKEN = re.compile(r"<[^<>\s{}()\\?]+>|\|[A-Z]+\|")
_TOKEN_NAME = re.compile(r"\b([a-z_]+_token)(?:_id)?\b")
_ATTRIBUTE = re.compile(r"tokenizer\.(?!add_)([a-z_]+_token)(?:_id)?\b")  # add_bos_token is a switch
# A processor's setting, and the names under which a config holds the same number.
_SHARED = {"patch_size": ("patch_size",), "merge_size": ("spatial_merge_size", "merge_size")}
_SHARED |= {"temporal_patch_size": ("temporal_patch_size",)}
_TILES, _MOST_TILES = ("max_patches", "max_num_tiles", "max_slice_nums"), 6  # more would only take longer
_MOST_NAMED_TOKENS = 40
_LAST_RESORTS = {"feature_extractor": "whisper", "video_processor": "qwen2_vl"}


def derive_processor(model_type: str, config: Config, hints: Hints) -> Any:
    """The tokenizer gets each named token, such as `boi_token`, that the processor turns out to ask for."""
    try:
        kind = _class_of("processor", [hints.like, model_type, *_relatives(config)])
    except ValueError:
        kind = _class_of("processor", [_commonest_like(config)])
    source = inspect.getsource(kind)
    needed = [name for name in _ATTRIBUTE.findall(source) if name not in TEXT_TOKENS and f'"{name}' not in source]
    named, special = (
        {name: _made_up(name) for name in needed} | hints.tokens,
        [*TEXT_TOKENS.values(), *_tokens_in(kind)],
    )
    for _ in range(_MOST_NAMED_TOKENS):
        try:
            processor = _assemble(kind, model_type, config, hints, _tokenizer(hints, special, named))
        except (AttributeError, ValueError) as error:
            if not (asked := [name for name in _TOKEN_NAME.findall(str(error)) if name not in named]):
                raise
            named[asked[0]] = _made_up(asked[0])
            continue
        if not (more := [token for token in named_tokens(processor).values() if token not in special]):
            if '"mm_token_type_ids"' in source and "mm_token_type_ids" in model_code(model_type):
                processor.tokenizer.init_kwargs["return_mm_token_type_ids"] = True
            return processor
        special += dict.fromkeys(more)
    raise ValueError(f"{kind.__name__} asks for more than {_MOST_NAMED_TOKENS} tokens")


def _made_up(name: str) -> str:
    return f"<|{name.removesuffix('_token')}|>"


def model_code(model_type: str) -> str:
    home = Path(inspect.getfile(transformers.CONFIG_MAPPING[model_type])).parent
    return "".join(path.read_text(encoding="utf-8") for path in home.glob("modeling_*.py"))


def named_tokens(processor: Any) -> dict[str, str]:
    """By names such as `image_token`. Plain words, which some processors keep there too, are no tokens."""
    holders = (processor.tokenizer.special_tokens_map, vars(processor))
    found = {name: str(value) for holder in holders for name, value in holder.items() if name.endswith("_token")}
    return {name: token for name, token in found.items() if re.search(r"[<\[|]", token)}


def give_template(processor: Any, frames: dict[str, list[str]] | None = None) -> None:
    """`frames` are the tokens before and after an image or a video. Without them, it stands on a line of its own."""
    tokens = named_tokens(processor)

    def tag(kind: str) -> str:
        token = tokens.get(f"{kind}_placeholder_token") or tokens.get(f"{kind}_token", "")
        return token and token.join((frames or {}).get(kind, ["", "\n"]))

    processor.chat_template = chat_ml(tag("image"), tag("video"))


def is_own(part: Any, config: Config) -> bool:
    """Whether the class was written for this type, and not borrowed from another."""
    return bool(type(part).__module__.split(".")[-2] == model_type_to_module_name(config["model_type"]))


def _relatives(config: Config) -> Iterator[str]:
    """For a type that the library's tables leave out: those that its name extends, and its vision tower's."""
    for name in (config["model_type"], (config.get("vision_config") or {}).get("model_type") or ""):
        words = name.split("_")
        yield from ("_".join(words[:count]) for count in range(len(words), 0, -1))


def _commonest_like(config: Config) -> str:
    """The last resort, by the settings that it has."""
    if "spatial_merge_size" not in (config.get("vision_config") or {}):
        return "llava"
    return "glm4v" if "image_start_token_id" in config else "qwen2_vl"


def _class_of(part: str, types: list[str | None], declared: Any = None) -> Any:
    """Before version 5, a processor declares the classes that it takes."""
    for entry in filter(None, [declared, *map(_TABLES[part].get, types)]):
        names = entry.values() if isinstance(entry, dict) else [entry] if isinstance(entry, str) else entry
        usable = [name for name in names if name and hasattr(transformers, name) and not name.startswith("Auto")]
        if name := min(usable, key=len, default=None):  # the default back end has no suffix
            return getattr(transformers, name)
    for package in (getattr(transformers.models, model_type_to_module_name(one), None) for one in types if one):
        names = [name for name in dir(package) if re.fullmatch(r"\w+(?<!Image)(?<!Video)Processor", name)]
        if names and part == "processor":
            return getattr(package, names[0])
    raise ValueError(f"transformers names no {part.replace('_', ' ')} for this type")


def _tokens_in(kind: Any) -> list[str]:
    """What looks like a token in the strings of the processor's code."""
    tree = ast.parse(Path(inspect.getfile(kind)).read_text(encoding="utf-8"))
    texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return sorted({token for text in texts if " " not in text and "]<" not in text for token in _TOKEN.findall(text)})


def _tokenizer(hints: Hints, special: list[str], named: dict[str, str]) -> Any:
    own = {name: token for name, token in named.items() if name in TEXT_TOKENS or name in ("sep_token", "unk_token")}
    return getattr(transformers, hints.tokenizer)(
        tokenizer_object=byte_level_tokenizer([*special, *named.values()]),
        model_input_names=["input_ids", "attention_mask"],
        extra_special_tokens={name: token for name, token in named.items() if name not in own},
        **TEXT_TOKENS | own,
    )


def _assemble(kind: Any, model_type: str, config: Config, hints: Hints, tokenizer: Any) -> Any:
    home = kind.__module__.split(".")[-2]
    types, known = [model_type, hints.like, home, *_relatives(config)], (config.get("vision_config") or {}) | config
    if isinstance(side := known.get("image_size"), int) and isinstance(known.get("patch_size"), int):
        known = {"num_image_tokens": (side // known["patch_size"]) ** 2} | known
    arguments: dict[str, Any] = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name.endswith("tokenizer"):
            arguments[name] = tokenizer
        elif name in _TABLES:
            part = _class_of(name, [*types, _LAST_RESORTS.get(name)], getattr(kind, f"{name}_class", None))
            default = part()
            settings = {key: _MOST_TILES for key in _TILES if getattr(default, key, None) in range(_MOST_TILES, 65)}
            settings |= _shared_settings(default, known) | hints.parts.get(name, {})
            arguments[name] = part(**settings)
        elif known.get(name) is not None and (parameter.default is None or name.endswith(("_size", "_factor"))):
            arguments[name] = known[name]
    return kind(**arguments | hints.processor)


def _shared_settings(part: Any, known: Config) -> Config:
    """Only a processor that cuts patches itself must agree with the model on them."""
    if not hasattr(part, "merge_size"):
        return {}
    known = {"temporal_patch_size": known.get("patch_temporal", None if is_own(part, known) else 1)} | known
    pairs = ((name, known.get(key)) for name, keys in _SHARED.items() for key in keys)
    return {name: value for name, value in pairs if isinstance(value, int) and hasattr(part, name)}
