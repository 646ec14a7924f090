"""The runners. Each file in `simple/` adds one."""

import pkgutil
from dataclasses import replace
from importlib import import_module

from enabler_utils.runners import simple
from enabler_utils.runners.kind import Ability, Kind

_HUGGING_FACE = ("torch", "torchvision", "transformers", "tokenizers", "pillow", "numpy", "timm", "optimum-intel")

TRANSFORMERS = Kind(
    "transformers",
    "enabler_utils.runners.worker.transformers_adapter:TransformersAdapter",
    _HUGGING_FACE,
    runs_ir=False,
    uses_transformers=True,
    takes_substitutes=False,
    can=Ability.REQUEST_SETTINGS | Ability.ADAPTER,
)
OPTIMUM = Kind(
    "optimum",
    "enabler_utils.runners.worker.optimum_adapter:OptimumAdapter",
    (*_HUGGING_FACE, "openvino", "optimum"),
    uses_transformers=True,
    uses_optimum=True,
    can=Ability.REQUEST_SETTINGS,
)
GENAI = Kind(
    "genai",
    "enabler_utils.runners.worker.genai_adapter:GenAIAdapter",
    ("openvino", "openvino-tokenizers"),
    uses_genai_build=True,
    paged=True,
    other_back_end="genai-sdpa",
    port="genai",
    can=~Ability.NONE,
)
GENAI_SERVER = replace(
    GENAI,
    name="genai-server",
    adapter="enabler_utils.runners.worker.model_server:ModelServerAdapter",
    other_back_end=None,
    can=Ability.REQUEST_SETTINGS | Ability.SCHEDULER,
    imitates="OpenVINO Model Server",
    scheduler=(("max_num_batched_tokens", 256), ("enable_prefix_caching", True)),
)
PROTOTYPE = Kind(
    "prototype",
    "enabler_utils.runners.worker.prototype_adapter:PrototypeAdapter",
    ("openvino", "openvino-genai", "openvino-tokenizers", "pillow", "numpy", "jinja2"),
    uses_family_file=True,
    other_back_end="prototype-paged",
    port="prototype",
    can=Ability.TAGS,
)


def _on_other_back_end(kind: Kind) -> Kind:
    can = kind.can & ~(Ability.SCHEDULER | Ability.LOOKUP)  # which GenAI has only with paged attention
    return replace(kind, name=kind.other_back_end or "", paged=not kind.paged, other_back_end=kind.name, can=can)


_SIMPLE = [import_module(one.name).KIND for one in pkgutil.iter_modules(simple.__path__, f"{simple.__name__}.")]
KINDS = {
    kind.name: kind
    for kind in (
        TRANSFORMERS,
        OPTIMUM,
        GENAI,
        _on_other_back_end(GENAI),
        GENAI_SERVER,
        PROTOTYPE,
        _on_other_back_end(PROTOTYPE),
        *_SIMPLE,
    )
}
SERVER = KINDS["server"]
