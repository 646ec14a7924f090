"""The search on SmolVLM's trained weights: its time and memory beside those of the comparison, and what it names.

python -m benchmarks.layers.speed
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import numpy as np
import openvino.opset13 as ops
from benchmarks.faults.tampering import node, splice
from benchmarks.measure import GB, adopt_orphans, measuring, show

from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.verdict.runners import compare_runners
from support import trained
from support.altered_export import with_graph

PROBE = Probe.ask("five tiles", card(1003, 241), "Describe this image.", max_new_tokens=8)
# Late in each tower, where the search has most to run.
FAULTS = {
    "vision_embeddings": "layers.10.mlp.fc1/aten::linear/MatMul",
    "language": "layers.27.self_attn.v_proj/aten::linear/MatMul",
}


def scaled(ending):
    return lambda model: splice(node(model, ending).output(0), lambda out: ops.multiply(out, np.float32(1.05)))


def main():
    adopt_orphans()  # the export may already start a fork server
    reference, sound = (trained.runner(name, "smolvlm") for name in ("transformers", "optimum"))
    for part, ending in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder, Bench(Path(folder), progress=lambda _: None) as bench:
            candidate = replace(sound, folder=with_graph(sound.folder, Path(folder, "export"), part, scaled(ending)))
            with measuring() as comparing:
                comparison = compare_runners(bench, reference, candidate, [PROBE])
            with measuring() as searching:
                first = locate_layers(bench, comparison).as_dict()["first_divergence"]
        print(f"{ending} -> {first['layer']}")
        show("The search against the comparison, time", searching.seconds, comparing.seconds, "s")
        show("Peak private memory", searching.private / GB, comparing.private / GB, "GB")


if __name__ == "__main__":
    main()
