"""Where an export falls short of its checkpoint. optimum-cli only logs a file that it fails to write."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import ADAPTER_CONFIG

_SETTINGS = ("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json")
_SCOPE = "so the verdict holds only for an export that has it."


@dataclass(frozen=True)
class Repair:
    finding: str
    command: Sequence[str] = ()  # does the same to the user's own export


def complete(checkpoint: ModelFiles, folder: Path, shown: str, trust_remote_code: bool) -> Iterator[Repair]:
    """Add what is missing from `folder`, which commands call `shown`. Nothing that the exporter wrote is replaced."""
    source = checkpoint.folder
    # A file that only names its class holds no setting, and transformers does not save it.
    wanted = [source / name for name in _SETTINGS if checkpoint.json(name).keys() - {"processor_class"}]
    for path in [*wanted, *(sorted(source.glob("*.py")) if trust_remote_code else ())]:
        if not (folder / path.name).exists():
            shutil.copyfile(path, folder / path.name)
            yield Repair(_copied(checkpoint, path.name), ["cp", str(path), f"{shown}/"])
    if not (folder / "tokenizer_config.json").exists() or not (folder / "openvino_detokenizer.xml").exists():
        convert_tokenizer(checkpoint, folder, trust_remote_code)
        flags = ["--with-detokenizer", "--left-padding", *["--trust-remote-code"] * trust_remote_code]
        yield Repair(
            f"optimum-cli leaves out this checkpoint's tokenizer, which GenAI needs. We converted it, {_SCOPE}",
            ["convert_tokenizer", str(source), *flags, "-o", shown],
        )


def _copied(checkpoint: ModelFiles, name: str) -> str:
    if name != "generation_config.json":
        return f"optimum-cli leaves {name} out of the export. We copied it from the checkpoint, {_SCOPE}"
    stops = checkpoint.stop_ids
    loss = f"{'stop ids' if len(stops) > 1 else 'settings'}" + (f" {stops}" if len(stops) > 1 else "")
    effect = ": GenAI then stops only at the tokenizer's end token, and can run past the answer" * (len(stops) > 1)
    flags = _invalid_settings(checkpoint)
    return (
        "optimum-cli writes no generation_config.json for this checkpoint"
        + (f", since transformers rejects its {', '.join(flags)}" if flags else "")
        + f". Such an export loses the {loss}{effect}. We copied the file from the checkpoint, {_SCOPE} "
        "Copy it into yours too, or make it valid: sampling settings such as temperature need do_sample: true."
    )


def _invalid_settings(checkpoint: ModelFiles) -> list[str]:
    from transformers import GenerationConfig

    try:
        GenerationConfig.from_dict(dict(checkpoint.generation_config)).validate(strict=True)
    except (ValueError, TypeError) as error:  # old versions have no `strict`
        return re.findall(r"^- `(\w+)`", str(error), re.MULTILINE)
    return []


def convert_tokenizer(checkpoint: ModelFiles, folder: Path, trust_remote_code: bool) -> None:
    import openvino_tokenizers
    from openvino import save_model
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)
    tokenizer.chat_template = checkpoint.chat_template
    if not (folder / "tokenizer_config.json").exists():
        tokenizer.save_pretrained(folder)
    tokenizer.padding_side = "left"
    converted = openvino_tokenizers.convert_tokenizer(tokenizer, with_detokenizer=True)
    for name, model in zip(("tokenizer", "detokenizer"), converted, strict=True):
        save_model(model, folder / f"openvino_{name}.xml")


def losses(checkpoint: ModelFiles, export: ModelFiles) -> Iterator[str]:
    """What the checkpoint holds and the finished export does not."""
    template, jinja = checkpoint.chat_template, checkpoint.folder / "chat_template.jinja"
    if template and export.chat_template != template:
        yield (
            "The export lacks the chat template of the checkpoint's processor: optimum-cli could not load or save that "
            "processor. Install what the processor needs (see the export's log), and export again."
        )
    elif jinja.is_file() and jinja.read_text(encoding="utf-8", errors="replace") != template:
        yield (
            "The checkpoint's chat_template.json and chat_template.jinja differ. transformers uses the .json, and so "
            "does the export. If the .jinja is the one that you meant, delete the .json."
        )
    kept = export.generation_config.get("eos_token_id")
    if len(checkpoint.stop_ids) > 1 and (not isinstance(kept, list) or set(kept) != set(checkpoint.stop_ids)):
        yield (
            f"The export lacks the checkpoint's stop ids {checkpoint.stop_ids}, so GenAI can run past the answer. "
            "Set them as eos_token_id in the checkpoint's generation_config.json."
        )
    if (checkpoint.folder / ADAPTER_CONFIG).is_file():
        yield (
            f"The checkpoint has an {ADAPTER_CONFIG} beside its full weights. transformers applies that adapter only "
            "where peft is installed. Merge it if you have not, and then remove its files."
        )
