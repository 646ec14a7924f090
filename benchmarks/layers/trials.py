"""Runs mutated exports through the comparison and the search, and grades the layer that is named."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import openvino as ov
from benchmarks.layers.mutations import Mutation, mutate

from enabler_utils.core.ir.graph import Graph
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_probe

PROBE = Probe.ask("image", card(224, 112), "What is it?", max_new_tokens=3)
GRADES = RIGHT, WIDER, NONE, WRONG = "right", "a wider module", "no layer", "WRONG"
NO_EFFECT = "no effect"  # the comparison passes, or the mutated graph does not run


@dataclass(frozen=True)
class Outcome:
    part: str
    mutation: Mutation
    grade: str
    layer: str | None
    evidence: str


def _from_number(path: str) -> list[str] | None:
    """The layer's list and number, and what follows."""
    names = path.split(".")
    return next((names[at - 1 :] for at, name in enumerate(names) if name.isdigit()), None)


def grade(module: str, named: str | None) -> str:
    """The named path may begin otherwise than the graph's. Inside a layer, its number and its child must be right."""
    if named is None:
        return NONE
    truth, found = _from_number(module), _from_number(named)
    if truth and found:
        return WRONG if truth[: len(found)] != found else RIGHT if len(found) >= min(len(truth), 3) else WIDER
    if found:
        return WRONG
    names = module.split(".")
    if not module or (named.split(".")[-1] in names[-2:] and not truth):
        return RIGHT if module or named.count(".") < 2 or named.endswith("embed_tokens") else WIDER
    return WIDER if named.split(".")[-1] in (*names, "model", "visual", "vision_model") else WRONG


def run_trials(bench: Bench, torch_bench: Bench, reference: Runner, candidate: Runner, seed: str) -> Iterator[Outcome]:
    """Without end. The search has its own bench, so that PyTorch is loaded once."""
    wanted, parts = torch_bench.trace(reference, PROBE), candidate.files.ir_parts
    # A part is drawn by its size, and a small one more often than its share.
    weights = [len(Graph(path).operations) + 20 for path in parts.values()]
    random = Random(seed)
    while True:
        part = random.choices(list(parts), weights)[0]
        model = ov.Core().read_model(parts[part])
        try:
            if not (mutation := mutate(model, random)):
                continue
        except RuntimeError:  # the shapes do not fit
            continue
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(shutil.copytree(candidate.folder, Path(folder, "export")))
            ov.save_model(model, copy / parts[part].name, compress_to_fp16=False)
            mutated = replace(candidate, folder=copy)
            compared = compare_probe(bench, reference, mutated, PROBE, wanted)
            bench.close()
            if compared.verdict != "diverged" or compared.candidate.failure:
                yield Outcome(part, mutation, NO_EFFECT, None, "")
                continue
            result = locate_layers(torch_bench, Comparison(reference, mutated, (compared,))).as_dict()
        first = result["first_divergence"]
        assert first
        evidence = f"{first['stage']}: {first['layer_evidence'] or first['observed']}"
        # A mutation may send GenAI to a back end with an earlier fault of its own, so every stage's layer counts.
        named = [stage["layer"] for stage in result["stages"] if stage["layer"]] or [None]
        places = [module for module in (mutation.module, mutation.bypassed) if module is not None]
        grades = {layer: min((grade(module, layer) for module in places), key=GRADES.index) for layer in named}
        worst = max(grades, key=lambda layer: GRADES.index(grades[layer]))
        yield Outcome(part, mutation, grades[worst], worst, evidence)
