"""What the installed optimum-intel and transformers know of a family. A child asks, once for each state of theirs."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from enabler_utils.core.jobs.preloads import WITH_OPTIMUM
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import cache_dir
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import FACTS, in_child, place_of, remembered
from enabler_utils.models.libraries import library_state

# The image-text types that came after the transformers that we install. They need a side environment.
LATER_VERSION = "5.27"
LATER_TYPES = """
apertus1p5 cohere_compass dots3_note glm5_next granite_docling hy_v4_vl hyperclovax_vision_v2 inkling2 inkling2_loop
lfm3_vl llava_onevision1_5 minicpm_ocr minicpmv4_7 mistral_large4 molmo2 molmo3 muse_spark nemotron_h_omni ovis2_5
qwen4 qwen4_exp qwen4_moe step3p7 unlimited_ocr
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class OptimumFamily:
    min_transformers: str | None
    max_transformers: str | None
    additional_parts: list[str]


@dataclass(frozen=True)
class Support:
    optimum: dict[str, OptimumFamily]
    transformers: list[str]
    image_text: list[str]  # those of its types that read pictures and write text


@dataclass(frozen=True)
class AskLibraries(Request[Support]):
    preloads = WITH_OPTIMUM

    def perform(self) -> Support:
        import optimum.exporters.openvino.model_configs  # noqa: F401 (it registers the families)
        from optimum.exporters.tasks import TasksManager
        from optimum.intel.openvino.modeling_visual_language import MODEL_TYPE_TO_CLS_MAPPING
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
        from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

        families = {}
        for name, runtime in MODEL_TYPE_TO_CLS_MAPPING.items():
            exporters = TasksManager._SUPPORTED_MODEL_TYPE.get(name, {}).get("openvino")
            if exporters and not name.endswith("_text"):  # the language half of a family
                config = next(iter(exporters.values())).func
                bounds = (getattr(config, f"{end}_TRANSFORMERS_VERSION", None) for end in ("MIN", "MAX"))
                least, most = (str(bound) if bound else None for bound in bounds)
                families[name] = OptimumFamily(least, most, list(runtime.additional_parts))
        return Support(families, list(CONFIG_MAPPING_NAMES), list(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES))


def optimum_families() -> dict[str, OptimumFamily]:
    """The vision-language families that optimum-intel exports and runs, by `model_type`."""
    return _support().optimum


def optimum_family(model_type: str, saved_by: str | None = None, own_code: bool = False) -> OptimumFamily | None:
    """None too for a type that transformers took in after the last version that optimum-intel allows for it.

    optimum-intel then exports the makers' own code, which such a checkpoint does not have.
    """
    family = optimum_families().get(model_type)
    if family and family.max_transformers and not own_code and not transformers_knows(model_type):
        with suppress(InvalidVersion):
            return None if Version(str(saved_by)).release[:2] > Version(family.max_transformers).release[:2] else family
    return family


def image_text_types() -> list[str]:
    """Of the installed transformers."""
    return _support().image_text


def transformers_knows(model_type: str) -> bool:
    """Whether the installed transformers has its own code for the family."""
    return model_type in _support().transformers


def _support() -> Support:
    key = [library_state("optimum-intel"), library_state("transformers"), os.environ.get("PYTHONPATH")]
    return _support_at(place_of(cache_dir(), FACTS, "families", key))


@cache  # or each call would ask again where the cache cannot be written to
def _support_at(place: Path) -> Support:
    def ask() -> Made[Support]:
        variables = child_environment(extra={"HF_HUB_OFFLINE": "1"})  # as for an export, whose fork server it shares
        with tempfile.TemporaryDirectory(prefix="enabler-") as scratch:
            return in_child(AskLibraries(), Path(scratch, "log"), "Asking optimum-intel for its families", variables)

    return remembered(place, Support, ask)
