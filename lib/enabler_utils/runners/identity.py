"""What a trace depends on, besides the runner's settings and the probe: libraries, our code, the machine, the model."""

import os
import platform
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from enabler_utils.runners.kinds import Kind
from enabler_utils.storage import digest, files_digest

_PACKAGE = Path(__file__).parents[1]
_VARIABLES = ("VISION_PREPROCESS", "OV_", "OPENVINO_TOKENIZERS", "ONEDNN_", "DNNL_", "ATEN_CPU", "LD_", "PYTHONPATH")
_RECORDING_CODE = ("runners/worker/*.py", "traces/*.py", "ir/graph.py", "ir/parts.py", "ir/taps.py", "model/files.py")


def software_identity(kind: Kind, python_path: tuple[Path, ...]) -> dict[str, Any]:
    patterns = (*_RECORDING_CODE, *kind.code)
    return {
        "runner": kind.name,
        "libraries": {name: _version(name, python_path, _install_times()) for name in kind.libraries},
        "code": files_digest(path for pattern in patterns for path in _PACKAGE.glob(pattern)),
        "machine": digest([platform.node(), platform.machine(), platform.python_version()]),
        "variables": digest({name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}),
    }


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
