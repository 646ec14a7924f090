"""A runner: which implementation, on which files, under which settings."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from enabler_utils.jobs.processes import child_environment
from enabler_utils.model.files import ModelFiles
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.storage import digest, file_digest, files_digest

STRICT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
_PACKAGE = Path(__file__).parents[1]
_VARIABLES = ("VISION_PREPROCESS", "OV_", "OPENVINO_TOKENIZERS", "ONEDNN_", "DNNL_", "ATEN_CPU", "LD_", "PYTHONPATH")


class Kind(NamedTuple):
    adapter: str
    libraries: tuple[str, ...]
    code: tuple[str, ...] = ()  # our own sub-packages that it runs, besides the worker


_HUGGING_FACE = ("torch", "torchvision", "transformers", "tokenizers", "pillow", "numpy", "timm", "optimum-intel")
_GENAI = Kind("genai_adapter:GenAIAdapter", ("openvino", "openvino-tokenizers"))
_PROTOTYPE = Kind(
    "prototype_adapter:PrototypeAdapter",
    ("openvino", "openvino-genai", "openvino-tokenizers", "pillow", "numpy", "jinja2"),
    ("prototype",),
)
KINDS = {
    "transformers": Kind("transformers_adapter:TransformersAdapter", _HUGGING_FACE),
    "optimum": Kind("optimum_adapter:OptimumAdapter", (*_HUGGING_FACE, "openvino", "optimum")),
    "genai": _GENAI,
    "genai-sdpa": _GENAI,
    "prototype": _PROTOTYPE,
    "prototype-paged": _PROTOTYPE,
}


@dataclass(frozen=True)
class Runner:
    name: str
    folder: Path  # a checkpoint for transformers, an IR folder for the others
    device: str = "CPU"
    properties: Mapping[str, str] = field(default_factory=lambda: dict(STRICT))
    python_path: tuple[Path, ...] = ()  # a side environment
    family_file: Path | None = None
    genai_build: GenAIBuild | None = None  # None is the installed one
    trust_remote_code: bool = False
    taps: bool = True

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.folder)

    @property
    def is_genai(self) -> bool:
        return KINDS[self.name] is _GENAI

    @property
    def build(self) -> GenAIBuild:
        return self.genai_build or GenAIBuild.locate(None)

    def command(self) -> list[str]:
        return [self.build.python if self.is_genai else sys.executable, str(_PACKAGE / "runners/worker/launch.py")]

    def environment(self) -> dict[str, str]:
        return self.build.environment() if self.is_genai else child_environment(self.python_path)

    def identity(self) -> dict[str, Any]:
        """Everything, besides the probe, that its traces depend on. Read afresh each time, so that edits count."""
        return {**self.software(), "model": folder_digest(self.folder)}

    def software(self) -> dict[str, Any]:
        kind = KINDS[self.name]
        sources = [
            path for name in ("runners/worker", "traces", *kind.code) for path in (_PACKAGE / name).rglob("*.py")
        ]
        identity: dict[str, Any] = {
            "runner": self.name,
            "libraries": {name: _version(name, self.python_path, _install_times()) for name in kind.libraries},
            "code": files_digest([*sources, _PACKAGE / "model/files.py"]),
            "machine": digest([platform.node(), platform.machine(), platform.python_version()]),
            "variables": digest({name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}),
            "trust_remote_code": self.trust_remote_code,
        }
        if self.name != "transformers":
            identity |= {"device": self.device, "properties": dict(self.properties), "taps": self.taps}
        if self.is_genai:
            identity |= self.build.identity()
        if kind is _PROTOTYPE and self.family_file:
            neighbours = files_digest(self.family_file.parent.glob("*.py"))  # which it may import
            identity["family_file"] = digest([file_digest(self.family_file), neighbours])
        return identity

    def fingerprint(self) -> str:
        return digest(self.identity())


def folder_digest(folder: Path) -> str:
    return files_digest(p for p in folder.iterdir() if p.is_file() and p.suffix != ".md" and not p.name.startswith("."))


def _install_times() -> tuple[int, ...]:
    """Changes when a package is installed or removed, even under a kernel that keeps running."""
    return tuple(
        Path(entry).stat().st_mtime_ns for entry in sys.path if entry.endswith("-packages") and Path(entry).is_dir()
    )


@cache
def _version(name: str, python_path: tuple[Path, ...], _installed: tuple[int, ...]) -> str:
    found = next(iter(metadata.distributions(name=name, path=[*map(str, python_path), *sys.path])), None)
    if found is None:
        return "absent"
    # An install from git keeps its version from commit to commit.
    origin = found.read_text("direct_url.json")
    return found.version + (f"+{digest(origin)[:8]}" if origin and "vcs_info" in origin else "")
