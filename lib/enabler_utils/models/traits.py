"""What a family declares about itself. Workers use this: standard library only."""

import importlib
import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args

from enabler_utils.errors import BadInput, suggestion

HOMES = Path(__file__).parents[1] / "families"

FIXED = "one image of fixed size"
TILES = "tiles of fixed size"
SLICES = "a picture and its slices, of variable size"
VARIABLE = "images of variable size"
PATCHES = "a sequence of patches"

NEGATIVE_ID = -1  # any placeholder outside the vocabulary, as a trace shows it

STANDARD_PARTS = ("language", "text_embeddings", "vision_embeddings")
STANDARD_INPUTS = ("inputs_embeds", "attention_mask", "position_ids", "beam_idx")

# The modules that a family's folder may hold, and what each defines.
Module = Literal[
    "prototype",  # a subclass of InputsEmbedder
    "export",  # export(checkpoint, target, weight_format), where optimum-intel has no exporter
    "prompt",  # process(processor, config, messages, images), where the reference's processor takes no chat
    "pytorch",  # prepare(model, tokenizer), for what the model's own code needs before it can generate
]


@dataclass(frozen=True)
class InGenAI:
    """How the family looks in GenAI 2026.4, to rank a new model against. Only GenAI itself says what it runs."""

    folder: str  # in src/cpp/src/visual_language
    preprocessing: str
    image_tokens: tuple[str, ...]
    extra_parts: tuple[str, ...] = ()
    extra_language_inputs: tuple[str, ...] = ()
    vision_inputs: tuple[str, ...] = ("pixel_values",)
    position_axes: int = 1
    # Its C++ functions, by the method of a family file that does the same job. One elsewhere is `file:function`.
    functions: dict[str, str] = field(default_factory=dict)
    derives_from: "InGenAI | None" = None


IMAGE_JOBS = ("target_size", "resize", "normalize", "preprocess")
LLAVA_MERGE = "../utils.cpp:merge_text_and_image_embeddings_llava"  # which several families call


def preprocessed_in(function: str, **others: str) -> dict[str, str]:
    """The `functions` of a family whose preprocessing lies mostly in one."""
    return dict.fromkeys(IMAGE_JOBS, function) | others


@dataclass(frozen=True)
class TorchModules:
    """The PyTorch modules that stand for an export's sub-models, most likely first. The default fits most families."""

    encoder: tuple[str, ...] = ("vision_tower", "vision_model", "visual", "vision_encoder", "vpm")
    projector: tuple[str, ...] = ("multi_modal_projector", "connector", "embed_vision", "mlp1", "resampler", "visual")
    encoder_inputs: tuple[str, ...] = ("patch_attention_mask", "aspect_ratio_ids", "aspect_ratio_mask")
    language_inputs: tuple[str, ...] = ("visual_pos_masks", "deepstack_visual_embeds", "per_layer_inputs")
    model_inputs: tuple[str, ...] = ("attention_mask", "token_type_ids")  # read before the model turns them into masks
    # Modules whose output leaves the export's vision model and enters its language model, and its name there.
    handed_over: dict[str, str] = field(default_factory=dict)
    generator: str = ""  # the module to which the model's own `generate` leaves the decoding, if not itself
    merges_in_decoder: bool = False  # the decoder is given ids and pixels, and not embeddings


RowForm = Literal[
    "as_is", "last_axis", "first_axis", "tokens", "flat", "tiles", "patches", "positions", "ids",
    "mask_length", "square_mask", "zero_count", "unpadded", "indices", "ignored",
]  # fmt: skip


@dataclass(frozen=True)
class TensorRule:
    """How to line up a tensor that two runners lay out differently. See docs/adding-a-family.md."""

    label: str  # `<part>.<in|out>.<name>`, where `*` stands for any text
    rows: RowForm | None = None
    axis: int = 0  # is moved to the front before the rows are taken
    handed_over_as: str | None = None  # the stage's name for a vision output that the language model gets
    placed_by: str | None = None  # the language input that marks the tokens to which these rows go
    videos_first: bool | None = None  # where one call takes both videos and pictures

    def __post_init__(self) -> None:
        if not isinstance(self.label, str) or not isinstance(self.axis, int) or (self.axis and not self.rows):
            raise BadInput(f"{self} needs a text as its label, and takes a whole number as `axis` only with `rows`.")
        if self.rows not in (None, *get_args(RowForm)):
            advice = suggestion(str(self.rows), get_args(RowForm))
            raise BadInput(f"The rule for {self.label} has rows={self.rows!r}. {advice}")
        part = self.label.partition(".")[0]
        if self.rows == "ignored" and (not part.isidentifier() or part in ("language", "text_embeddings")):
            raise BadInput(f"{self.label} cannot be ignored. The label must start with the name of a vision part.")


@dataclass(frozen=True)
class TwinSizes:
    """Sizes that the model's own code fixes, and that a twin must respect."""

    width: int = 64
    kept: tuple[str, ...] = ()  # keys of config.json


@dataclass(frozen=True)
class Family:
    model_type: str
    genai: InGenAI | None = None
    torch_modules: TorchModules = field(default_factory=TorchModules)
    placeholder: str | int | None = None  # the token or id that stands for image content, where no file names it
    twin: TwinSizes = field(default_factory=TwinSizes)
    max_transformers: str | None = None  # where optimum-intel declares none, and breaks with later ones
    tensors: tuple[TensorRule, ...] = ()
    pixel_scheme: str | None = None  # how its prototype cuts a picture, if the diagnosis should try that on any model
    port: str | None = None  # the family whose blocks, or whose folder `port/`, give its C++
    home: str | None = None  # its package, which the registry fills in for a family that has a folder

    @property
    def folder(self) -> Path:
        return HOMES / str(self.home).rpartition(".")[2]

    def has(self, module: Module) -> bool:
        return bool(self.home and importlib.util.find_spec(f"{self.home}.{module}"))

    def load(self, module: Module) -> ModuleType:
        return importlib.import_module(f"{self.home}.{module}")
