from dataclasses import replace

import pytest
from PIL import Image

import enabler_utils
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.probes.video import moving_card
from enabler_utils.runners.worker.messages import Failure
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.bench import runner, shared_bench
from support.browser import chromium
from support.reports import HOSTILE

WIDE, TALL = card(200, 130), card(90, 160, 1)
IMAGE = Probe.ask("image", WIDE, "what is it", max_new_tokens=4)


def compared(family, reference, candidate, probes, **changes):
    with shared_bench() as bench:
        return compare_runners(bench, runner(reference, family), runner(candidate, family, **changes), probes)


@pytest.fixture(scope="session")
def qwen():
    """GenAI rounds the side of this card up, and transformers to even."""
    probes = [
        Probe.ask("text", "hello there", max_new_tokens=3),
        Probe.ask("tie", card(350, 350), "what is it", max_new_tokens=3),
        Probe.ask("two", WIDE, "and", TALL, "what", max_new_tokens=3),
    ]
    return compared("qwen2_vl", "optimum", "genai", probes)


@pytest.fixture(scope="session")
def tiled():
    """A comparison that passes. No reference is needed for that, and each costs ten seconds."""
    probes = [
        IMAGE,
        Probe("chat", (Turn((WIDE, "hi"), 3), Turn((TALL, "and this"), 3)), chat=True),
        Probe.ask("beams", WIDE, "what is it", max_new_tokens=3, num_beams=2),
    ]
    return compared("idefics3", "prototype", "prototype", probes)


@pytest.fixture(scope="session")
def cross_attending():
    return compared("mllama", "prototype", "prototype-paged", [IMAGE])


@pytest.fixture(scope="session")
def crashed(tmp_path_factory):
    family = tmp_path_factory.mktemp("family") / "crash.py"
    family.write_text("import os, sys\nprint('last words', file=sys.stderr, flush=True)\nos._exit(9)\n")
    return compared("idefics3", "prototype", "prototype", [IMAGE], family_file=family)


@pytest.fixture(scope="session")
def hostile(qwen):
    """With markup wherever a user or a model can put text."""
    tie = qwen["tie"]
    turns = [replace(turn, text=HOSTILE) for turn in tie.candidate.turns]
    found = Diagnosis(HOSTILE, HOSTILE + " evidence", 2e-7, HOSTILE)
    evidence = replace(
        tie.evidence,
        probe=Probe.ask(HOSTILE, replace(tie.probe.pictures[0], name=HOSTILE), HOSTILE, max_new_tokens=3),
        candidate=replace(tie.candidate, turns=turns, failure=Failure("raised", HOSTILE, HOSTILE)),
    )
    changed = replace(
        tie,
        evidence=evidence,
        stages=[replace(result, diagnosis=found) for result in tie.stages],
        warnings=[HOSTILE],
    )
    return Comparison(qwen.reference, qwen.candidate, [changed])


@pytest.fixture(scope="session")
def video():
    return compared(
        "qwen2_vl", "genai-sdpa", "genai", [Probe.ask("video", moving_card(56, 56, 4, 2), "hi", max_new_tokens=2)]
    )


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """What `compare` and `evaluate` return."""
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(2):
        Image.fromarray(card(40, 30, number).pixels()).save(folder / f"{number}.png")
    with shared_bench() as bench:
        sides = {"reference": "prototype-paged", "candidate": "prototype", "output_dir": bench.folder / "out"}
    limits = {"min_samples": 2, "min_top1_agreement": 0, "min_semantic_score": 0, "max_new_tokens": 3}
    model = tiny.export("idefics3")
    evaluated = enabler_utils.evaluate(model, folder, image_prompts="what is it", **sides, **limits)
    return enabler_utils.compare(model, requests=[IMAGE], **sides), evaluated


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
