"""The search on SmolVLM's trained weights: its time and memory beside those of the comparison, and what it names.

python -m benchmarks.layers.speed
"""

import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import numpy as np
import openvino.opset13 as ops
import psutil
from benchmarks.faults.tampering import node, splice

from enabler_utils.comparison.runners import compare_runners
from enabler_utils.layers.descent import locate_layers
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from support import trained
from support.altered_export import with_graph

PROBE = Probe.ask("five tiles", card(1003, 241), "Describe this image.", max_new_tokens=8)
# Late in each tower, where the search has most to run.
FAULTS = {
    "vision_embeddings": "layers.10.mlp.fc1/aten::linear/MatMul",
    "language": "layers.27.self_attn.v_proj/aten::linear/MatMul",
}


@contextmanager
def measured():
    """Seconds, and the peak of what all children hold in private memory."""
    found, done, started = {"bytes": 0}, threading.Event(), time.monotonic()

    def watch():
        while not done.wait(0.2):
            with suppress(psutil.Error):
                memory = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                found["bytes"] = max(found["bytes"], sum(one.rss - one.shared for one in memory))

    threading.Thread(target=watch, daemon=True).start()
    yield found
    done.set()
    found["seconds"] = time.monotonic() - started


def scaled(ending):
    return lambda model: splice(node(model, ending).output(0), lambda out: ops.multiply(out, np.float32(1.05)))


def main():
    reference, sound = (trained.runner(name, "smolvlm") for name in ("transformers", "optimum"))
    for part, ending in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), progress=lambda _: None) as bench:
            candidate = replace(sound, folder=with_graph(sound.folder, Path(folder, "export"), part, scaled(ending)))
            with measured() as comparing:
                comparison = compare_runners(bench, reference, candidate, [PROBE])
            with measured() as searching:
                first = locate_layers(bench, comparison).as_dict()["first_divergence"]
        ratios = ", ".join(f"{name} {searching[name] / comparing[name]:.2f}" for name in ("seconds", "bytes"))
        print(f"{ending} -> {first['layer']}; the search against the comparison: {ratios}", flush=True)


if __name__ == "__main__":
    main()
