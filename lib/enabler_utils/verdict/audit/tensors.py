"""Accounts for every tensor in a checkpoint's folder, and for every weight of the model. For the child process.

Only headers are read, and the values of two tensors where one may be a copy of the other.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from packaging.version import Version
from safetensors import SafetensorError, safe_open

from enabler_utils.core.words import counted
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import WEIGHTS, WEIGHTS_INDEX, weight_names
from enabler_utils.verdict.audit.findings import Audit, Finding, some
from enabler_utils.verdict.audit.folder import ADAPTER_FILES, MERGE_ADVICE
from enabler_utils.verdict.audit.hollow import Loading, load_hollow

# Older versions saved these tables, which are computed from the settings. The rest is of a vision tower's own training.
_HARMLESS = re.compile(
    r"(^|\.)(position_ids|inv_freq|masked_bias|num_batches_tracked|relative_position_index|_extra_state)$"
    r"|(^|\.)vision_model\.head\.|vision.*\.(mask_token|pooler\..*)$"
)
# Heads for training or for drafting tokens, through which no answer passes.
_SIDE_HEAD = re.compile(r"(^|\.)(v_head|value_head|reward_head|score|mtp|medusa_head)\.")
_ADAPTER = re.compile(r"lora_|\.base_layer\.|modules_to_save|\.original_module\.|ia3_")
# The whole model again: in Mistral's own layout, or as a variant that is loaded only on request.
_OTHER_EDITION = re.compile(r"consolidated.*|model\.(fp|bf)\d+.*")


@dataclass(frozen=True)
class Stored:
    file: Path
    name: str
    shape: tuple[int, ...]

    def equals(self, other: "Stored") -> bool:
        """In the coarser of their two types."""
        if self == other or self.shape != other.shape:
            return self == other
        with safe_open(self.file, "pt") as ours, safe_open(other.file, "pt") as theirs:
            coarse, fine = sorted(
                (ours.get_tensor(self.name), theirs.get_tensor(other.name)), key=torch.Tensor.element_size
            )
            return torch.equal(coarse, fine.to(coarse.dtype))


def _stored_in(path: Path) -> list[Stored]:
    with safe_open(path, "pt") as file:
        names = file.keys()
        return [Stored(path, name, tuple(file.get_slice(name).get_shape())) for name in names]


def audit_tensors(files: ModelFiles, config: Any, trust_remote_code: bool) -> Audit:
    opened = weight_names(files)
    stored = [tensor for name in opened for tensor in _stored_in(files.folder / name)]
    # Before version 5, a shard's tensor is loaded only if the index lists it.
    by_index = opened != [WEIGHTS] and Version(transformers.__version__).major < 5
    listed = files.json(WEIGHTS_INDEX)["weight_map"] if by_index else {tensor.name for tensor in stored}
    given = {tensor.name: tensor for tensor in stored if tensor.name in listed}  # of two, the later wins
    shapes = {name: list(tensor.shape) for name, tensor in given.items()}
    loading = load_hollow(config, shapes, lambda a, b: given[a].equals(given[b]), trust_remote_code)
    used = {name: given[name] for sources in loading.sources.values() for name in sources}
    findings = [
        *_made_up(loading),
        *_unused([tensor for tensor in stored if used.get(tensor.name) != tensor], used, given, loading),
        *_unopened(files, opened, used),
    ]
    return Audit(tuple(findings), tensors=len(stored))


def _declared(model: Any, rule: str, name: str) -> bool:
    """Whether the model's own code lists the name as one that may be missing, or unexpected."""
    patterns = {pattern for kind in {type(m) for m in model.modules()} for pattern in getattr(kind, rule, None) or ()}
    return any(re.search(pattern, name) for pattern in patterns)


def _made_up(loading: Loading) -> Iterator[Finding]:
    model, consequence = loading.model, "What is missing is filled at random on load, and an export keeps it"
    if loading.mismatched:
        shapes = [
            f"{name} (config.json asks for {list(model.state_dict()[name].shape)})" for name in loading.mismatched
        ]
        yield Finding(
            "made_up_weights",
            f"The checkpoint has another shape than config.json gives for {counted(len(shapes), 'weight')}: "
            f"{some(shapes, 2)}. Correct the sizes in config.json.",
        )
    # The loader's report leaves out a weight that is tied to a stored one, even where the tie goes the other way.
    unfilled = {name for name, _ in model.named_parameters() if not loading.sources.get(name, True)}
    unfilled = {name for name in unfilled if not _declared(model, "_keys_to_ignore_on_load_missing", name)}
    if missing := sorted({*loading.missing, *unfilled} - {*loading.mismatched}):
        yield Finding(
            "made_up_weights",
            f"The checkpoint lacks {counted(len(missing), 'weight')} of the model: {some(missing)}. {consequence}. "
            "Save the whole model again, or correct config.json.",
        )


def _is_copy(tensor: Stored, used: dict[str, Stored]) -> bool:
    """Whether the model has these values, under this name or an older form of it."""
    ending = tensor.name.split(".")[-2:]
    return any(other.name.split(".")[-2:] == ending and tensor.equals(other) for other in used.values())


def _unused(
    tensors: list[Stored], used: dict[str, Stored], given: dict[str, Stored], loading: Loading
) -> Iterator[Finding]:
    mismatched = {".".join(name.split(".")[-3:]) for name in loading.mismatched}  # reported as such
    kinds: dict[str, list[str]] = defaultdict(list)
    for tensor in tensors:
        name = tensor.name
        if winners := loading.replaced.get(name):
            if not all(tensor.equals(given[winner]) for winner in winners):
                yield Finding(
                    "overwritten_weights",
                    f"The checkpoint's {name} is replaced on load by {some(sorted(winners))}, which has other values, "
                    "since config.json ties the two. If it was trained on its own, set tie_word_embeddings to false, "
                    "in text_config too.",
                )
        elif _HARMLESS.search(name) or name.endswith(tuple(mismatched)) or _is_copy(tensor, used):
            continue
        elif not _declared(loading.model, "_keys_to_ignore_on_load_unexpected", name):
            kind = "twice" if name in used else "unlisted" if name not in given else "other"
            kinds["adapter" if _ADAPTER.search(name) else "head" if _SIDE_HEAD.search(name) else kind].append(name)
    advice = {
        "adapter": f"They belong to an adapter that was never merged, so the fine-tuning is lost. {MERGE_ADVICE}",
        "head": "They belong to a head that takes no part in an answer.",
        "twice": "Another shard holds other values under the same name, and wins. Save the model again.",
        "unlisted": f"{WEIGHTS_INDEX} does not list them. Add them to it, or save the model again.",
        "other": f"{type(loading.model).__name__}, as config.json describes it, has no place for them. Correct their "
        "names or config.json, or remove them.",
    }
    for kind, names in kinds.items():
        text = f"The loaded model ignores {counted(len(names), 'tensor')} of the checkpoint: {some(names)}."
        yield Finding("ignored_weights", f"{text} {advice[kind]}", blocks=kind != "head")


def _unopened(files: ModelFiles, opened: list[str], used: dict[str, Stored]) -> Iterator[Finding]:
    for path in sorted(files.folder.glob("[!.]*.safetensors")):
        if path.name in opened or path.name.startswith(ADAPTER_FILES) or _OTHER_EDITION.fullmatch(path.name):
            continue
        try:
            lost = [t.name for t in _stored_in(path) if not _HARMLESS.search(t.name) and not _is_copy(t, used)]
        except (SafetensorError, OSError):  # such as a Git LFS pointer, which holds no tensor
            continue
        if lost:
            reason = f"{WEIGHTS} is loaded instead" if opened == [WEIGHTS] else f"{WEIGHTS_INDEX} does not list it"
            yield Finding(
                "ignored_weights",
                f"{path.name} is never opened, since {reason}, and it holds {counted(len(lost), 'tensor')} that the "
                f"loaded model lacks: {some(lost)}. Save the model again into an empty folder, or move the file away.",
                blocks=not all(map(_SIDE_HEAD.search, lost)),
            )
