"""Run as a script. Imports this package alone, without the libraries installed beside it, and serves requests."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).absolute().parent
    sys.path = [entry for entry in sys.path if Path(entry) != here]
    spec = importlib.util.spec_from_file_location("enabler_utils", here.parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module("enabler_utils.core.jobs.protocol").serve()
