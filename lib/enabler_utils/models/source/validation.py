"""Refuse a model folder that cannot be used, with the cause and the fix, before any heavy work."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import safetensors

from enabler_utils.errors import BadInput
from enabler_utils.models.declarations import read_declaration
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.quantized import check_method, check_tensors
from enabler_utils.models.support import optimum_families, transformers_knows
from enabler_utils.models.traits import STANDARD_PARTS

WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
_DESCRIPTION_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "*.model", "*.tiktoken")
_VISION_WORDS = {"vision", "visual", "image", "img", "vit", "vq"}
_GENERATIVE = re.compile(r"(ForConditionalGeneration|ForCausalLM|LMHeadModel|ForVisionText2Text)$")
_NAMES_ITS_TASK = re.compile(r"For[A-Z]|Model")  # as a class of transformers does, though not every one
_OPTIONAL_PART = re.compile(r"mtp|audio|talker|code")  # drafting and speech, which an image prompt does not use
_LFS_POINTER = b"version https://git-lfs"


class StoredTensor(NamedTuple):
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def describes_model(name: str) -> bool:
    """Whether a file is configuration, tokenizer or code, as opposed to weights or documentation."""
    return name.endswith(_DESCRIPTION_SUFFIXES) and not name.startswith(".")


def is_ir_file(name: str) -> bool:
    return name.startswith("openvino_") and name.endswith((".xml", ".bin"))


def holds_ir(folder: Path) -> bool:
    return any(is_ir_file(path.name) and "tokenizer" not in path.name for path in folder.iterdir())


def missing_config(given: str, names: list[str], root: str) -> BadInput:
    """The error for a model without config.json. `names` are its files, and those in the sub-folders of `root`."""
    if ADAPTER_CONFIG in names:
        return _unmerged_adapter(given)
    inner = sorted(name.removesuffix("/config.json") for name in names if name.endswith("/config.json"))
    return BadInput(
        f"{given} has no config.json, so it is not a model. "
        + (
            f"Did you mean {root}/{inner[0]}? Set subfolder to {' or '.join(inner[:5])}."
            if inner
            else "Give a transformers checkpoint or an exported IR folder."
        )
    )


def _unmerged_adapter(given: str) -> BadInput:
    return BadInput(
        f"{given} is a LoRA or other PEFT adapter, not a whole model. Merge it into the base model that its "
        f"{ADAPTER_CONFIG} names: PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(folder). "
        "Save the base model's processor there too, and give that folder. "
        "To check it as GenAI applies it at run time, give the base model, and this folder as adapter."
    )


def check_config(files: ModelFiles, given: str, trust_remote_code: bool) -> None:
    path = files.folder / "config.json"
    if not path.is_file():
        found = [*files.folder.glob("*.json"), *files.folder.glob("*/config.json")]
        raise missing_config(given, [file.relative_to(files.folder).as_posix() for file in found], str(files.folder))
    check_pulled([path])
    if not files.model_type:
        raise BadInput(f"{path} has no model_type, so the architecture is unknown. Restore it from the model's source.")
    if files.model_type not in optimum_families() and not _looks_like_vlm(files.config):
        raise BadInput(
            f"{given} is not a vision-language model: its config.json (model_type {files.model_type!r}) does not "
            "describe a model that reads images and generates text. Choose an image-text-to-text model."
        )
    if files.config.get("auto_map") and not trust_remote_code and not transformers_knows(files.model_type):
        raise BadInput(
            f"{given} (model_type {files.model_type!r}) can only be loaded by running its own Python code. "
            "Read that code and, if you trust it, set trust_remote_code to true."
        )


def _looks_like_vlm(config: dict[str, Any]) -> bool:
    nested = [key for value in config.values() if isinstance(value, dict) for key in value]
    sees = any(_VISION_WORDS & set(key.split("_")) for key in [*config, *nested] if not key.endswith("token_id"))
    classes = str(config.get("architectures")).rstrip("']")
    writes = "auto_map" in config or _GENERATIVE.search(classes) or not _NAMES_ITS_TASK.search(classes)
    return sees and bool(writes)


def check_description(files: ModelFiles) -> None:
    check_pulled([path for path in files.folder.iterdir() if describes_model(path.name)])
    if not any(any(files.folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise BadInput(f"{files.folder} has no tokenizer files, such as tokenizer.json. Copy them from the model.")
    # Reading each of these refuses damaged JSON now, and not in the middle of a run.
    _ = files.generation_config, files.added_tokens, files.chat_template
    if not files.preprocessor_config and "auto_map" not in files.config:
        raise BadInput(
            f"{files.folder} has no preprocessor_config.json or processor_config.json, so images cannot be prepared. "
            "Copy it from the model."
        )


def check_pulled(paths: list[Path]) -> None:
    for path in paths:
        try:
            with path.open("rb") as file:
                start = file.read(len(_LFS_POINTER))
        except OSError as error:
            raise BadInput(f"{path} cannot be read ({error.strerror}). Download or copy the model again.") from error
        if start == _LFS_POINTER:
            raise BadInput(
                f"{path} is a Git LFS pointer: its content was never downloaded. Run `git lfs pull` in {path.parent}."
            )


def weight_names(files: ModelFiles) -> list[str]:
    """The safetensors files that a checkpoint's weights should be in."""
    shards = files.json(WEIGHTS_INDEX).get("weight_map")
    if (files.folder / WEIGHTS).is_file() or not isinstance(shards, dict):
        return [WEIGHTS]
    names = sorted(set(map(str, shards.values())))
    if odd := [name for name in names if not re.fullmatch(r"[^/\\]+\.safetensors", name)]:
        raise BadInput(f"{files.folder / WEIGHTS_INDEX} names {odd[0]!r}, which is no safetensors file beside it.")
    return names


def missing_weights(given: str, names: list[str]) -> BadInput:
    """The error for a model whose files, `names`, hold no safetensors weights."""
    if ADAPTER_CONFIG in names:
        return _unmerged_adapter(given)
    if pickled := [name for name in names if re.search(r"(model.*\.bin|\.pth?|\.ckpt)$", name)]:
        return BadInput(
            f"{given} has only pickled weights ({pickled[0]}), and loading a pickle can run any code. If you trust "
            "them, load the model once with transformers and call save_pretrained, which writes safetensors."
        )
    return BadInput(
        f"{given} has no weights: neither {WEIGHTS} nor an exported IR. Download them, or run on the model's twin, "
        "which needs none."
    )


def check_checkpoint(files: ModelFiles, given: str) -> None:
    check_method(files, given)
    paths = [files.folder / name for name in weight_names(files)]
    if paths[0].name == WEIGHTS and not paths[0].exists():
        raise missing_weights(given, sorted(path.name for path in files.folder.iterdir()))
    if absent := [path.name for path in paths if not path.exists()]:
        raise BadInput(f"{given} lacks {len(absent)} of its weight files, first {absent[0]}. Download it again.")
    check_pulled(paths)
    for path in paths:
        check_tensors(files, given, {name: tensor.dtype for name, tensor in tensors_in(path).items()})


def tensors_in(path: Path) -> dict[str, StoredTensor]:
    """What the header of a safetensors file says, if the file has the size that it needs."""
    try:
        with safetensors.safe_open(path, "np") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
            return {name: StoredTensor(one.get_dtype(), tuple(one.get_shape())) for name, one in slices.items()}
    except safetensors.SafetensorError as error:
        raise BadInput(f"{path} is truncated or damaged. Download it again.") from error


def check_ir(files: ModelFiles) -> None:
    family = None if files.json("layout.json") else optimum_families().get(files.model_type)
    extra = [part for part in family.additional_parts if not _OPTIONAL_PART.search(part)] if family else []
    parts = {*STANDARD_PARTS, *extra, *files.ir_parts}
    parts |= {path.name[len("openvino_") : -len("_model.bin")] for path in files.folder.glob("openvino_*_model.bin")}
    stems = [*(f"openvino_{part}_model" for part in sorted(parts)), "openvino_tokenizer", "openvino_detokenizer"]
    paths = [files.folder / f"{stem}{suffix}" for stem in stems for suffix in (".xml", ".bin")]
    if absent := [path.name for path in paths if not path.is_file()]:
        only_tokenizer = all("tokenizer" in name for name in absent)
        fix = (
            "Add them with `convert_tokenizer FOLDER --with-detokenizer -o FOLDER`, or export"
            if only_tokenizer
            else "Export"
        )
        raise BadInput(
            f"The IR folder {files.folder} is incomplete: it lacks {', '.join(absent)}. {fix} the model again with "
            "`enabler export` or `optimum-cli export openvino --task image-text-to-text`."
        )
    check_pulled(paths)
    for xml, weights in zip(paths[::2], paths[1::2], strict=True):
        if (size := weights.stat().st_size) < (needed := read_declaration(xml).bin_bytes):
            raise BadInput(
                f"{weights} is truncated: it has {size:,} bytes, and {xml.name} needs {needed:,}. "
                "Export or copy the model again."
            )
