"""What can be seen in a model's folder without loading anything."""

from collections.abc import Iterator

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.length import length_limits
from enabler_utils.verdict.audit.findings import Audit, Finding, some

MERGE_ADVICE = "Merge the adapter with PEFT's merge_and_unload(), and save the result into an empty folder."
ADAPTER_FILES = "adapter_model."  # how PEFT's begin
# What fine-tuning scripts save beside a model. They are pickles, which are never opened.
_TRAINED_APART = ("non_lora_trainables.bin", "mm_projector.bin")


def audit_folder(files: ModelFiles) -> Audit:
    return Audit((*_unapplied_weights(files), *_length_limits(files)))


def _unapplied_weights(files: ModelFiles) -> Iterator[Finding]:
    names = sorted(path.name for path in files.folder.iterdir())
    if adapters := [name for name in names if name.startswith(ADAPTER_FILES)]:
        yield Finding(
            "ignored_weights",
            f"The folder holds an adapter ({some(adapters)}) beside the model's own weights. GenAI ignores it, and so "
            f"does an export unless PEFT is installed. {MERGE_ADVICE} If it is merged already, move its files away.",
        )
    if apart := [name for name in names if name in _TRAINED_APART]:
        yield Finding(
            "ignored_weights",
            f"The folder holds weights that nothing loads: {some(apart)}. Load them into the model and save it again "
            "or, if it has them already, move them away.",
        )


def _length_limits(files: ModelFiles) -> Iterator[Finding]:
    for place, limit in length_limits(files).items():
        yield Finding(
            "ignored_setting",
            f"{place} is {limit}, as a training run leaves it. A transformers processor may cut every prompt to that "
            "many tokens, and GenAI neither cuts nor pads. Remove it.",
            blocks=False,
        )
