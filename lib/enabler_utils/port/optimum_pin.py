"""Whether the optimum-intel that GenAI's CI installs can export a family. Nothing is downloaded to find out."""

import json
import re
from importlib.metadata import distribution

from packaging.version import Version

from enabler_utils.models.support import optimum_families

_PIN = re.compile(
    r"optimum[-_]intel(?:\[[\w,-]+\])?==(?P<release>\d+(?:\.\d+)*)(?![\w.])|optimum-intel(?:\.git)?@(?P<ref>[\w./-]+)"
)
_PUBLIC_REPOSITORY = re.compile(r"https://github\.com/[\w.-]+/optimum-intel(\.git)?")
# Both tables are read from MODEL_TYPE_TO_CLS_MAPPING in the history of optimum-intel.
_ADDED_BY_RELEASE = {
    "1.22.0": "llava llava_next minicpmv llava-qwen2 phi3_v internvl_chat qwen2_vl",
    "1.23.0": "llava_next_video maira2 qwen2_5_vl got_ocr2 gemma3 idefics3 smolvlm phi4mm phi4_multimodal llama4",
    "1.26.0": "minicpmo",
    "2.0.0": "gemma4 qwen3_vl qwen3_5 qwen3_5_moe videochat_flash_qwen",
    "2.1.0": "gemma3n gemma4_unified qwen3_omni_moe",
    "2.2.0": "deepseek_ocr2 mistral3 muse_glimmer",
    "2.4.0": "lfm3_vl lfm3_omni minicpmv4_7 minicpm_ocr",
}
_SAME_FAMILIES_AS = {"140e49a68718ab0025a3b5f02864b9ca9f009558": "2.0.0"}  # the commit that GenAI 2026.4 pins


def pin_in(text: str) -> str | None:
    """The release, commit or branch of optimum-intel that a requirements file or a pip command names."""
    found = _PIN.search(re.sub(r"(?m)(^|\s)#.*", "", text))
    return found["release"] or found["ref"] if found else None


def has_family(pin: str, model_type: str) -> bool | None:
    """None where that is not known."""
    if pin == pin_in(installed_requirement() or ""):
        return model_type in optimum_families()
    release = _SAME_FAMILIES_AS.get(pin, pin).removeprefix("v")
    if not re.fullmatch(r"\d+(\.\d+)+", release):
        return None
    if any(
        Version(since) <= Version(release) and model_type in new.split() for since, new in _ADDED_BY_RELEASE.items()
    ):
        return True
    return False if Version(release) <= max(map(Version, _ADDED_BY_RELEASE)) else None


def installed_requirement() -> str | None:
    """What makes pip install the optimum-intel that is used here. None for one from a local or private source."""
    installed = distribution("optimum-intel")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return None if Version(installed.version).is_devrelease else f"optimum-intel=={installed.version}"
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"git+{origin['url']}@{commit}" if commit and _PUBLIC_REPOSITORY.fullmatch(origin["url"]) else None
