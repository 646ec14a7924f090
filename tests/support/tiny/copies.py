"""Private copies of the shared folders, for tests that change them."""

import json
import shutil
from pathlib import Path


def copy_of(folder, target, *, weights=True):
    skipped = () if weights else ("*.safetensors", "openvino_*")
    return Path(shutil.copytree(folder, target, ignore=shutil.ignore_patterns(".*", *skipped)))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")
