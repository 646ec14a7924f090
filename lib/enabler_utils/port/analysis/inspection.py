"""What a model is made of, as found in its IR, in transformers and in optimum-intel."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.values import FACTS, in_child, place_of, remembered
from enabler_utils.models.declarations import Declaration, inspect_ir
from enabler_utils.models.environment import Environment
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import ModelSource
from enabler_utils.models.traits import FIXED, PATCHES, SLICES, STANDARD_INPUTS, TILES, VARIABLE
from enabler_utils.models.twin import twin_origin


@dataclass(frozen=True)
class Analysis:
    source: ModelSource
    ir: ModelFiles
    versions: dict[str, str]
    sub_models: dict[str, Declaration]
    # What the child saw of each side; empty where it could not look, and `notes` says why.
    model: dict[str, Any]
    processor: dict[str, Any]
    optimum: dict[str, Any]
    notes: list[str]

    @property
    def model_type(self) -> str:
        return self.source.files.model_type

    @property
    def extra_language_inputs(self) -> list[str]:
        """Inputs beyond those that GenAI feeds every model. Those numbered by layer are named once."""
        names = (port.name.partition(".")[0] for port in self.sub_models["language"].inputs)
        return [name for name in dict.fromkeys(names) if name not in STANDARD_INPUTS]

    @property
    def position_axes(self) -> int:
        """How many numbers make one position; 0 when the language model takes none."""
        shapes = [port.shape for port in self.sub_models["language"].inputs if port.name == "position_ids"]
        return next((shape[0] if len(shape) == 3 else 1 for shape in shapes), 0)

    @property
    def cross_attention_layers(self) -> list[int]:
        return list(self.source.files.text_config.get("cross_attention_layers") or [])

    @property
    def image_tokens(self) -> list[str]:
        """The added tokens that an image brings into a prompt."""
        return list(self.processor.get("image_tokens") or filter(None, [self.ir.image_token]))

    @property
    def prompt_warnings(self) -> list[str]:
        """Tokens that the tokenizer adds to a prompt which its template has already made complete."""
        outer, warnings = self.processor.get("outer_tokens", {}), []
        if (count := outer.get("bos_by_call", 0)) > 1:
            by_chat = outer["bos_by_chat"]
            warnings.append(
                f"The prompt starts with {count} BOS tokens {outer['bos']} when the processor is called on the "
                "template's text: the template writes one, and the tokenizer adds another. "
                + (
                    "apply_chat_template(tokenize=True) gives one, and the reference is run that way. "
                    "A port must add no special tokens to this template's text."
                    if by_chat == 1
                    else "Check on the model's card which it was trained with."
                )
            )
        if eos := outer.get("added_eos"):
            warnings.append(
                f"The tokenizer ends the prompt with the EOS token {eos}, so the model may take its answer for "
                "finished. A tokenizer that was saved for training does so: turn add_eos_token off."
            )
        return warnings

    @property
    def preprocessing(self) -> str | None:
        """The kind of preprocessing, judged by what the processor made of images of several sizes."""
        samples = [sample["shapes"] for sample in self.processor.get("samples", [])]
        if any(shape[1:] == [2] and shape[0] > 1 for sample in samples for shape in sample.values()):
            return SLICES  # each view of one picture comes with a size of its own
        shapes = [sample.get("pixel_values") for sample in samples]
        if not shapes or not all(shapes):
            return None
        if len(shapes[0]) < 4 or shapes[0][-3] != 3:
            return PATCHES
        if len({tuple(shape[-2:]) for shape in shapes}) > 1:
            return VARIABLE
        return TILES if any(math.prod(shape[:-3]) > 1 for shape in shapes) else FIXED


@dataclass(frozen=True)
class InspectSides(Request[dict[str, Any]]):
    folder: Path
    trust_remote_code: bool
    by_optimum: bool  # if not, it may not even import under the model's transformers

    @property
    def preloads(self) -> tuple[str, ...]:  # type: ignore[override]
        return WITH_OPTIMUM if self.by_optimum else WITH_TRANSFORMERS

    def perform(self) -> dict[str, Any]:
        from enabler_utils.port.analysis.child import inspect_sides

        return inspect_sides(str(self.folder), self.trust_remote_code, self.by_optimum)


def inspect_model(
    source: ModelSource, ir: ModelFiles, environment: Environment, trust_remote_code: bool, log: Path
) -> Analysis:
    """Inspect a model without loading its weights."""
    key = [storage.files_digest(source.description()), environment.versions(), trust_remote_code]
    request = InspectSides(source.folder, trust_remote_code, exported_by_optimum(source.files))
    facts = remembered(
        place_of(storage.cache_dir(), FACTS, "inspection", key),
        dict[str, Any],
        lambda: in_child(request, log, f"Inspecting {source.name}", environment.variables(trust_remote_code)),
        lasts=lambda facts: not facts["failures"],  # a missing package may since have been installed
    )
    return Analysis(
        source=source,
        ir=ir,
        versions=environment.versions(),
        sub_models=inspect_ir(ir),
        model=facts["model"],
        processor=facts["processor"],
        optimum=facts["optimum"],
        notes=[*facts["failures"], *_notes(source, ir, environment)],
    )


def _notes(source: ModelSource, ir: ModelFiles, environment: Environment) -> list[str]:
    notes = []
    if origin := twin_origin(source.folder):
        notes.append(
            f"This is a twin of {origin}: its weights are random, and its widths and depth are not the real ones."
        )
    if source.kind == "ir":
        notes.append("Only an IR folder was given, so the export cannot be compared with transformers.")
    if environment.python_path:
        notes.append(f"transformers {environment.transformers_version} comes from a side environment.")
    saved_by = str(source.files.config.get("transformers_version", ""))
    if saved_by.partition(".")[0] > environment.transformers_version.partition(".")[0]:
        notes.append(
            f"config.json was saved by transformers {saved_by}, and is read by {environment.transformers_version}, "
            "which ignores newer settings. Check the position scheme above against it."
        )
    if not ir.chat_template:
        notes.append("The model has no chat template, so the prompt format must come from the port.")
    if ir.generation_config.get("do_sample"):
        notes.append("generation_config.json turns sampling on; comparisons override it with greedy decoding.")
    if (penalty := ir.generation_config.get("repetition_penalty")) not in (None, 1):
        notes.append(f"generation_config.json sets a repetition penalty of {penalty}, which both sides must apply.")
    if len(ir.stop_ids) != 1:
        notes.append(f"Generation stops at {len(ir.stop_ids)} ids {ir.stop_ids}, not at the usual one.")
    return notes
