"""Runners on the tiny models, and one store of traces for the whole test run."""

import os
from dataclasses import replace
from pathlib import Path

from enabler_utils.core.storage import cache_dir
from enabler_utils.models.environment import environment_for
from enabler_utils.quality.gate import Thresholds
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from support import tiny

ANY_LOSS = Thresholds(1e9, 0, 0, 0, 2, 0)  # for tests of what compression explains, however much it costs


def shared_bench():
    """Starting a reference costs ten seconds, so its traces are shared. Their keys keep them current."""
    return Bench(Path(os.environ.get("ENABLER_TEST_TRACES") or cache_dir() / "test-traces"), progress=lambda _: None)


def runner(name, family, **changes):
    made = Runner(name, tiny.checkpoint(family) if name == "transformers" else tiny.export(family))
    if name in ("transformers", "optimum"):
        made = replace(made, python_path=environment_for(made.files).python_path)
    return replace(made, **changes)
