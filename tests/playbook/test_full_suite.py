"""Which probes of the full suite a model gets, and which reference each is held against."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

from enabler_utils.models.widening import in_float32
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.full_suite import runnable
from enabler_utils.playbook.pairing import pairs_for
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.coverage import CoverageStep
from enabler_utils.port.pytest_run import run_pytest
from enabler_utils.probes.geometry import is_sliver
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.suite import full_suite
from enabler_utils.runners.worker.failures import arose_in_transformers
from enabler_utils.runners.worker.messages import MENDED_BEAMS
from enabler_utils.verdict.audit.coverage import CHAT, PICTURES, RESIZE, lacking_essentials
from enabler_utils.verdict.reach import beyond_the_model
from support import tiny


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    chosen = {"model_id": tiny.checkpoint("mistral3"), "output_dir": tmp_path_factory.mktemp("out")}
    with (opened := Session(parse_parameters(chosen))).bench:
        yield opened


def test_a_probe_that_optimum_cannot_run_moves_to_transformers(session):
    # The second follows a failed inference, which must not make it fail too.
    names = ["two-images-equal", "text-before-image"]
    probes = [probe for probe in full_suite(session.export, 2) if probe.name in names]
    assert [probe.name for probe in probes] == names
    runs, warnings = pairs_for(Plan(session, also=also(Also.EXPORT)), session, probes)
    held = {ref.name: [probe.name for probe in some] for _, ref, other, some in runs if other == session.candidate}
    assert held == {"optimum": names[1:], "transformers": names[:1]}
    assert ["two-images-equal" in warning for warning in warnings] == [True]


def test_a_sliver_that_transformers_cannot_run_leaves_only_the_export_unchecked(session):
    probes = [probe for probe in full_suite(session.export, 2) if probe.name in ("tiny-1x1", "tiny-64x3")]
    runs, [warning] = pairs_for(Plan(session, also=also(Also.EXPORT)), session, probes)
    held = {ref.name: [probe.name for probe in some] for _, ref, _, some in runs}
    assert held == {"transformers": ["tiny-64x3"], "optimum": ["tiny-1x1", "tiny-64x3"]}
    assert "tiny-1x1" in warning and "split_with_sizes" in warning


def test_a_model_without_chats_or_text_alone_is_held_to_all_else(tmp_path):
    """PaliGemma's processor has no template, and refuses a prompt without a picture."""
    session = Session(parse_parameters({"model_id": "example:paligemma", "output_dir": tmp_path}))
    names = ["two-images-different", "text-image-text", "chat-three-turns", "system-prompt"]
    with session.bench:
        probes, _, beyond = runnable(session, [one for one in full_suite(session.export, 2) if one.name in names])
        found = run(Plan(session, tuple(probes), conditions=("after-a-chat", "after-an-error"))).comparison
    assert beyond == names[1:] and found.verdict.passes
    assert [check.verdict for check in found.conditions] == ["not_applicable", "match"]
    record = found.as_dict() | {"exercised": [PICTURES, RESIZE]}
    assert lacking_essentials([record]) == [CHAT] and not lacking_essentials([record | {"beyond_the_model": beyond}])


def test_each_beam_of_transformers_gets_all_the_tiles_of_a_picture(tmp_path):
    session = Session(parse_parameters({"model_id": "example:aya_vision", "output_dir": tmp_path}))
    probe = Probe.ask("beams", card(800, 400), "What is it?", max_new_tokens=4, num_beams=2)
    with session.bench:
        found = run(Plan(session, (probe,))).comparison
    assert found.verdict.passes and found["beams"].reference.info[MENDED_BEAMS] == "pixel_values"


@pytest.mark.slow
def test_the_tests_of_step_4_pass_on_a_case_that_optimum_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setattr("enabler_utils.playbook.steps.step.pass_gates", lambda *_: [])  # steps 1 to 3 take a minute
    step = CoverageStep(parse_parameters({"model_id": str(tiny.checkpoint("mistral3")), "output_dir": tmp_path}))
    _, image = step.write_tests(step.choose_tiny_model())
    done = run_pytest([Path(f"{image}::test_image_and_text_agree_with_the_reference[two_images]")], step.session.folder)
    assert done.passed, done.problems


def test_only_an_exception_of_the_models_own_code_puts_a_sliver_beyond_it(session):
    sliver, usual = (Probe.ask("probe", card(side, side), "?", max_new_tokens=1) for side in (1, 64))
    trace = session.bench.trace(session.runner("transformers"), sliver)
    assert beyond_the_model(sliver, trace) == trace.failure.message
    assert beyond_the_model(usual, trace) is None
    assert beyond_the_model(sliver, replace(trace, info={})) is None


def test_an_exception_in_one_of_our_hooks_is_not_the_models():
    def raised(block, width):
        with pytest.raises((RuntimeError, ValueError), match=r"mat1|empty") as caught:
            block(torch.ones(1, width))
        return caught.value

    block = in_float32(LlamaMLP(LlamaConfig(hidden_size=4, intermediate_size=4, num_attention_heads=1)).bfloat16())
    assert arose_in_transformers(raised(block, 3))  # though our stand-in for its 16-bit layer is the last to run
    block.up_proj.register_forward_hook(lambda *_: is_sliver(()))
    assert not arose_in_transformers(raised(block, 4))
