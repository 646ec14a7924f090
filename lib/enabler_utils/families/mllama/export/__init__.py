"""The export of Llama 3.2 Vision, which optimum-intel does not support."""

from pathlib import Path


def export(checkpoint: Path, target: Path, weight_format: str) -> None:
    """Write the IRs, the tokenizer and the model's small files to `target`. It loads torch, so call it in a child."""
    from enabler_utils.families.mllama.export.convert import convert_checkpoint

    convert_checkpoint(checkpoint, target, weight_format)
