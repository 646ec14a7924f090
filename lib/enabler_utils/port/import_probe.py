"""Import `openvino_genai`, and write what was really loaded to the JSON file named on the command line.

It runs as a script in the user's interpreter, so it needs nothing but the standard library.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any


def _loaded_binaries(package: Path) -> list[str]:
    """On Linux, the libraries that the loader chose. Elsewhere it takes the ones beside the module."""
    maps = Path("/proc/self/maps")
    if maps.exists():
        files = {Path(line[line.index("/") :]) for line in maps.read_text().splitlines() if "/" in line}
    else:
        files = set(package.iterdir())
    suffixes = {".so", ".dll", ".pyd", ".dylib"}
    return sorted(str(file) for file in files if "openvino_genai" in file.name and suffixes & set(file.suffixes))


def _observe() -> dict[str, Any]:
    try:
        module = importlib.import_module("openvino_genai")
        package = Path(str(module.__file__)).resolve().parent
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    version = str(getattr(module, "__version__", "unknown"))
    return {"package": str(package), "version": version, "binaries": _loaded_binaries(package)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_observe()), encoding="utf-8")
