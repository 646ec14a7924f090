"""The runners, and what each can do. Other code asks for an ability, and never for a name."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Kind:
    name: str
    adapter: str  # "module:Class" in runners/worker
    libraries: tuple[str, ...]  # whose versions its traces depend on
    runs_ir: bool = True  # or else the checkpoint; only an IR takes a device and runtime settings
    uses_transformers: bool = False  # and so the side environment, if the model needs one
    uses_optimum: bool = False  # and so runs only the families that optimum-intel has
    uses_genai_build: bool = False  # is the real VLMPipeline, seen through taps in its graphs
    uses_family_file: bool = False
    takes_substitutes: bool = True  # can be fed another trace's tensors at any stage
    paged: bool = False
    other_back_end: str | None = None
    port: Literal["genai", "prototype"] | None = None  # which port it runs; None for an independent reference


_HUGGING_FACE = ("torch", "torchvision", "transformers", "tokenizers", "pillow", "numpy", "timm", "optimum-intel")

TRANSFORMERS = Kind(
    "transformers",
    "transformers_adapter:TransformersAdapter",
    _HUGGING_FACE,
    runs_ir=False,
    uses_transformers=True,
    takes_substitutes=False,
)
OPTIMUM = Kind(
    "optimum",
    "optimum_adapter:OptimumAdapter",
    (*_HUGGING_FACE, "openvino", "optimum"),
    uses_transformers=True,
    uses_optimum=True,
)
GENAI = Kind(
    "genai",
    "genai_adapter:GenAIAdapter",
    ("openvino", "openvino-tokenizers"),
    uses_genai_build=True,
    paged=True,
    other_back_end="genai-sdpa",
    port="genai",
)
PROTOTYPE = Kind(
    "prototype",
    "prototype_adapter:PrototypeAdapter",
    ("openvino", "openvino-genai", "openvino-tokenizers", "pillow", "numpy", "jinja2"),
    uses_family_file=True,
    other_back_end="prototype-paged",
    port="prototype",
)


def _on_other_back_end(kind: Kind) -> Kind:
    return replace(kind, name=kind.other_back_end or "", paged=not kind.paged, other_back_end=kind.name)


KINDS = {
    kind.name: kind
    for kind in (TRANSFORMERS, OPTIMUM, GENAI, _on_other_back_end(GENAI), PROTOTYPE, _on_other_back_end(PROTOTYPE))
}
