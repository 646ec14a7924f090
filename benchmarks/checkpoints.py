"""Builds the tiny checkpoints that benchmarks/families.yaml names.

python -m benchmarks.checkpoints
"""

import shutil
import sys
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from support import tiny

if __name__ == "__main__":
    matrix = Path(__file__).with_name("families.yaml")
    for name in yaml.safe_load(matrix.read_bytes())["model_id"]:
        if (folder := (matrix.parent / name).resolve()).name in tiny.RECIPES:
            print(shutil.copytree(tiny.checkpoint(folder.name), folder, dirs_exist_ok=True))
