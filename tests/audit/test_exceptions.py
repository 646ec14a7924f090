"""An exception is evidence, unless it shows only what the machine lacks."""

import errno
import json
import os

import numpy as np
import openvino as ov
import pytest

from enabler_utils import BadInput, Blocked
from enabler_utils.probes.images import load_picture
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.devices import require_device
from enabler_utils.runners.worker.failures import describe, lack_in
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.bench import runner, shared_bench
from support.command import ROOT, idefics3, write_family
from support.tiny.copies import edit_json

CARD = ROOT / "params" / "card-350x350.png"


def diverged(found):
    return [stage["stage"] for stage in found["stages"] if stage["verdict"] == "diverged"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% set unused = 'a' | tojson(ensure_ascii=False) %}", "Unknown argument"),
        pytest.param("{% set unused = 'a' | wordwrap %}", "Minja's error", marks=pytest.mark.slow),
    ],
)
def test_a_template_that_genai_cannot_render_is_the_only_fault(changed, compared, template, message):
    sides = {"reference": "genai-sdpa", "candidate": "genai", "candidate_model": changed("qwen2_vl", template)}
    found = compared(tiny.export("qwen2_vl"), images=[CARD], **sides)
    first = found["first_divergence"]
    assert (first["cause"], diverged(found)) == ("chat_template", ["tokens"]), found
    assert message in first["evidence"]


@pytest.mark.slow
def test_an_exception_in_the_second_image_invents_no_fault_of_the_first(tmp_path, compared):
    fails = "self.count = getattr(self, 'count', 0) + 1; assert self.count < 20, 'no more tiles'"
    family = write_family(tmp_path / "family" / "f.py", vision=fails)
    sides = {"reference": "optimum", "candidate": "prototype", "family_file": family}
    found = compared(idefics3(), images=[CARD, CARD], **sides)
    assert len(diverged(found)) == 1 and "no more tiles" in found["first_divergence"]["evidence"], found


@pytest.mark.parametrize(
    ("fail", "lack"),
    [
        (lambda: np.ones(1 << 60, "uint8"), "memory"),
        (lambda: ov.Tensor(ov.Type.u8, [1 << 60]), "memory"),
        (lambda: OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), "disk space"),
        (lambda: ov.Tensor(ov.Type.u8, [1]).copy_to(ov.Tensor(ov.Type.f32, [1])), None),
    ],
)
def test_a_lack_is_told_by_the_libraries_own_errors(fail, lack):
    with pytest.raises((MemoryError, RuntimeError, OSError)) as caught:
        raise fail()
    assert lack_in(describe(caught.value)) == lack


def test_a_lack_in_a_runner_is_blocked_and_says_so(tmp_path, changed, compared):
    other, fail = changed("idefics3", temperature=0.5), "__import__('numpy').ones(1 << 60, 'uint8')"
    family = write_family(tmp_path / "family" / "f.py", text=f"if self.files.folder.name == {other.name!r}: {fail}")
    found = compared(idefics3(), reference="prototype", candidate_model=other, family_file=family)
    assert (found["verdict"], found["first_divergence"]) == ("blocked", None)
    assert "lacked memory" in found["blocker"]


@pytest.mark.skipif("GPU" in " ".join(ov.Core().available_devices), reason="this machine has one")
def test_an_absent_device_is_named_before_any_export(tmp_path, compared):
    with pytest.raises(Blocked, match="no device GPU"):
        compared(tiny.checkpoint("llava"), device="gpu")
    assert not list(tmp_path.rglob("*.log"))
    for usable in ("AUTO", "AUTO:GPU,CPU", "AUTO:-GPU", "BATCH:CPU(4)"):
        require_device(usable)
    for absent in ("GPU.1", "HETERO:GPU,CPU", "AUTO:GPU"):
        with pytest.raises(Blocked, match="no device GPU"):
            require_device(absent)


def test_a_text_past_the_context_is_refused_before_any_export(tmp_path, compared):
    with pytest.raises(BadInput, match=r"250,000 .* 32,768"):
        compared(tiny.checkpoint("llava"), prompt="\x01" * 250_000)
    assert not list(tmp_path.rglob("*.log"))


@pytest.mark.slow
def test_images_past_the_context_never_reach_the_candidate(tmp_path, changed, compared):
    model = changed("idefics3")
    text_config = json.loads((model / "config.json").read_bytes())["text_config"]
    edit_json(model / "config.json", text_config=text_config | {"max_position_embeddings": 200})
    with pytest.raises(BadInput, match="holds 200"):
        compared(model, images=[CARD], candidate="prototype")
    assert not list(tmp_path.rglob("prototype*.log"))


@pytest.mark.slow
def test_bf16_pixels_are_recorded():
    probe = Probe.ask("image", load_picture(CARD), "What is this?", max_new_tokens=2)
    with shared_bench() as bench:
        comparison = compare_runners(bench, runner("transformers", "llama4"), runner("optimum", "llama4"), [probe])
    assert comparison.verdict == "match", comparison.as_dict()
