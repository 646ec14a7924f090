"""What a rerun must cover, and what one that fails may not be taken for."""

from dataclasses import replace

import pytest

from enabler_utils.diagnosis import case as module
from enabler_utils.diagnosis.compression import grade_compression
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.runners.worker.messages import Failure
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from support import altered_export as altered
from support import tiny
from support.bench import ANY_LOSS, runner, shared_bench
from support.reports import at_face_value

PROBE = Probe.ask("image", card(200, 45), "what is it", max_new_tokens=4)


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


def test_a_lone_request_runs_twice_on_compressed_weights_too(bench, tmp_path):
    leak = altered.with_state(altered.growing(0.5))
    folder = altered.with_graph(tiny.export("idefics3", "int4"), tmp_path / "leaking", "vision_embeddings", leak)
    sides = runner("prototype", "idefics3"), runner("prototype", "idefics3", folder=folder)
    one_tile = Probe.ask("image", card(60, 45), "what is it", max_new_tokens=2)
    found = grade_compression(bench, compare_runners(bench, *sides, [one_tile], repeating=True), None, ANY_LOSS)
    assert {one.probe.name: one.verdict for one in found.probes} == {"image": "close", "in-sequence": "diverged"}


@pytest.mark.parametrize("kind", ["load", "crash", "raised"])
def test_a_rerun_that_fails_proves_no_cause(bench, tmp_path, monkeypatch, kind):
    reference = runner("prototype", "idefics3")
    candidate = replace(reference, folder=altered.with_settings(reference.folder, tmp_path / "x", max_tiles=3))
    wanted = bench.trace(reference, PROBE)
    tensors = dict(wanted.turns[0].tensors) | {PIXELS: wanted.turns[0].tensors[PIXELS][..., 1:]}
    found = replace(wanted, turns=[replace(wanted.turns[0], tensors=tensors)])
    failed = replace(wanted, turns=[replace(wanted.turns[0], tensors={}, calls=[])], failure=Failure(kind, "no luck"))
    first, again = (at_face_value(PROBE, reference.files, wanted, trace) for trace in (found, failed))
    monkeypatch.setattr(module, "compare_probe", lambda *_: again)
    (compared,) = diagnose(bench, Comparison(reference, candidate, (first,))).probes
    diagnosis = compared["processor"].diagnosis
    assert diagnosis.cause == "unknown"
    assert kind == "raised" or "size_limit" in dict(diagnosis.untested)
