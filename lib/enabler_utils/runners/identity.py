"""What a trace depends on, besides the runner's settings and the probe: libraries, the machine, the model."""

import ast
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from enabler_utils.core.storage import digest, file_digest, files_digest
from enabler_utils.models.libraries import library_state
from enabler_utils.runners.kind import Kind

# Prefixes of what GenAI, OpenVINO, PyTorch and the loader read, as far as it can change a result.
_VARIABLES = (
    *("VISION_", "CDPRUNER_", "OPENVINO_TOKENIZERS", "OV_"),
    *("ONEDNN_", "DNNL_", "ATEN_CPU", "MKL_CBWR", "MKL_ENABLE", "LD_", "PYTHONPATH"),
)


def software_identity(kind: Kind, python_path: tuple[Path, ...]) -> dict[str, Any]:
    return {
        "runner": kind.name,
        "libraries": {name: library_state(name, python_path) for name in kind.libraries},
        "machine": digest([_processor(), platform.system(), platform.machine(), platform.python_version()]),
        "variables": digest({name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}),
    }


@cache
def _processor() -> list[str]:
    """Its model and instruction sets, which choose the kernels. Hosts that are alike in these share their traces."""
    description = Path("/proc/cpuinfo")
    if not description.is_file():
        return [platform.processor(), platform.node() * (platform.system() == "Darwin")]  # which says only "arm"
    return sorted(set(re.findall(r"(?m)^(?:model name|flags|Features|CPU part)\s*:.*", description.read_text())))


def host_identity(device: str) -> dict[str, str]:
    """Another host's accelerator or driver may give other results under the same name."""
    return {} if device.upper() == "CPU" else {"host": digest(platform.node())}


def folder_digest(folder: Path) -> str:
    return files_digest(p for p in folder.iterdir() if p.is_file() and p.suffix != ".md" and not p.name.startswith("."))


def family_digest(path: Path) -> str:
    """Of a family file, and of whatever lies beside it that it imports or names in a string."""
    found, waiting = set[Path](), [path]
    while waiting:
        found.add(file := waiting.pop())
        names = _names_used_by(file)
        for entry in path.parent.iterdir():
            if entry.name in names or any(name.startswith(f"{entry.name}/") for name in names):
                waiting += set(_used_in(entry, names)) - found
    return files_digest(found)


def _used_in(entry: Path, names: set[str]) -> list[Path]:
    """The file itself. Of a folder, the files that are named, and all its code if it may be imported."""
    if entry.is_file():
        return [entry]
    last = {name.rpartition("/")[2] for name in names}
    inside = (file for file in entry.rglob("*") if file.name in last or (file.suffix == ".py" and entry.name in names))
    return list(filter(Path.is_file, inside))


def _names_used_by(file: Path) -> set[str]:
    names: set[str] = set()
    with suppress(SyntaxError, ValueError):  # which loading it will report
        for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
            said = node.name if isinstance(node, ast.alias) else getattr(node, "module", getattr(node, "value", None))
            if isinstance(said, str):
                names |= {said, stem := said.partition(".")[0], f"{stem}.py"}
    return names


def variables_named_in(module_folder: Path) -> dict[str, str]:
    """A digest of each set variable whose name stands in GenAI's library: a build may read some that we do not know."""
    libraries = [path for path in module_folder.glob("*openvino_genai*") if path.is_file()]
    known = frozenset().union(*(_names_in(path, file_digest(path)) for path in libraries))
    return {name: digest(value) for name, value in os.environ.items() if name in known}


@cache
def _names_in(library: Path, _content: str) -> frozenset[str]:
    # With an underscore, since words such as PATH and USER stand in any binary.
    found = re.findall(rb"\0([A-Z][A-Z0-9]*_[A-Z0-9_]+)(?=\0)", library.read_bytes())
    return frozenset(name.decode() for name in found)
