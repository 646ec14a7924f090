"""One engine and one judge: what follows for every command, on real tiny exports."""

import json
import shutil

import pytest
from PIL import Image

from enabler_utils import BadInput, compare, evaluate
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.evaluation import Deployment
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.session import Session
from enabler_utils.probes.images import PHOTO, card
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.judge import Findings, judge
from support import altered_export as altered
from support import tiny
from support.command import ROOT, idefics3, workspace, write_family
from support.tiny.copies import edit_json

CARD = ROOT / "params" / "card-350x350.png"
BACK_ENDS = {"reference": "prototype-paged", "candidate": "prototype", "max_new_tokens": 2}


def fault(result):
    first = result.record()["first_divergence"]
    return first and (first["stage"], first["cause"])


def test_an_edited_export_is_judged_as_edited_against_pytorch_and_no_edit_is_ever_deleted(tmp_path):
    model = shutil.copytree(tiny.checkpoint("llava"), tmp_path / "model")
    options = {"images": [PHOTO], "max_new_tokens": 2, "output_dir": tmp_path / "out"}
    sound = compare(model, **options)
    assert [(one.role, one.verdict) for one in sound.judgement.comparisons] == [("export", "match"), ("port", "close")]

    export = workspace(tmp_path / "out") / "export-fp32"
    edit_json(export / "preprocessor_config.json", image_mean=[0.1, 0.2, 0.3])
    wrong = json.loads((export / "preprocessor_config.json").read_bytes())
    edit_json(export / "processor_config.json", image_processor=wrong)
    (export / "NOTES.txt").write_text("mine")
    edited = compare(model, **options)  # optimum-intel and GenAI read the same wrong mean
    assert (edited.verdict, edited.comparison.role, fault(edited)) == (
        "diverged",
        "export",
        ("processor", "normalization"),
    )
    assert any(str(export) in text and "NOTES.txt" in text for text in edited.record()["coverage"]["covers"])
    assert (
        judge(Findings(edited.judgement.comparisons), edited.plan.policy).as_dict()["stages"]
        == edited.record()["stages"]
    )

    edit_json(model / "generation_config.json", max_new_tokens=9)  # which outdates the export
    again, kept = compare(model, **options), export.with_name("export-fp32.kept-1")
    assert (again.verdict, (kept / "NOTES.txt").read_text()) == (sound.verdict, "mine")
    assert json.loads((kept / "preprocessor_config.json").read_bytes())["image_mean"] == [0.1, 0.2, 0.3]
    assert any(str(kept) in warning for warning in again.judgement.warnings)


def test_an_accepted_difference_is_bound_to_its_stage_and_cause(tmp_path):
    def verdict(export, accepted):
        options = {"candidate_model": export, "images": [CARD], "accepted_differences": accepted, **BACK_ENDS}
        return compare(idefics3(), output_dir=tmp_path / "out", **options)

    mean = altered.with_settings(idefics3(), tmp_path / "mean", image_mean=[0.1, 0.2, 0.3])
    both = altered.with_graph(mean, tmp_path / "both", "vision_embeddings", altered.scaled_output(1.1))
    old = verdict(mean, {"prompt": "it is meant so"})
    entry = {"prompt": {"stage": "processor", "cause": "normalization", "reason": "it is meant so"}}
    assert (old.verdict, any(json.dumps(entry) in text for text in old.judgement.warnings)) == ("diverged", True)
    assert verdict(mean, entry).verdict == verdict(mean, {"*": entry["prompt"]}).verdict == "close"
    assert verdict(both, entry).verdict == "diverged"


@pytest.mark.parametrize("penalties", [[None], [None, 1.3]], ids=["alone", "beside one with other settings"])
def test_a_lone_request_shows_state_that_leaks_from_its_second_run_on(tmp_path, penalties):
    change = altered.with_state(altered.growing(0.5))
    leaking = altered.with_graph(tiny.export("llava"), tmp_path / "leaking", "vision_embeddings", change)
    asked = [Probe.ask(str(one), card(56, 56), "what", max_new_tokens=2, repetition_penalty=one) for one in penalties]
    result = compare(leaking, reference="genai-sdpa", requests=asked, output_dir=tmp_path / "out")
    assert (result.verdict, fault(result)) == ("diverged", ("vision", "state_leak"))


def test_a_runner_that_sees_only_text_is_never_a_match_and_still_shows_a_wrong_answer(tmp_path):
    options = {"reference": "genai-sdpa", "candidate": "genai-text", "images": [CARD], "output_dir": tmp_path / "out"}
    sound = compare(tiny.export("llava"), **options).record()
    assert [stage["verdict"] for stage in sound["stages"]] == ["not_observed"] * 6 + ["match"]
    assert sound["verdict"] == "close" and any("logits" in text for text in sound["coverage"]["not_covered"])
    wrong = altered.with_graph(tiny.export("llava"), tmp_path / "x", "language", altered.scaled_output(-1))
    assert fault(compare(tiny.export("llava"), candidate_model=wrong, **options))[0] == "generation"


def test_a_stage_that_could_have_been_seen_and_was_not_blocks(tmp_path):
    family = write_family(tmp_path / "f.py")
    family.write_text(
        family.read_text()
        + """
    def __init__(self, files, parts, tokenizer):
        super().__init__(files, parts, tokenizer)
        parts["vision_embeddings"]._tap = lambda label, array: array
"""
    )
    sides = {"reference": "optimum", "family_file": family, "max_new_tokens": 2}
    result = compare(idefics3(), images=[CARD], output_dir=tmp_path / "out", **sides)
    assert (result.verdict, result.comparison.probes[0].unseen) == ("blocked", ["processor", "vision"])
    assert result.record()["coverage"]["covers"] == []


def test_compare_acts_on_its_prompts_back_ends_and_numbered_pictures(tmp_path):
    prompts = ["<ov_genai_image_1> against <ov_genai_image_0>", "what differs"]
    images = [tmp_path / "wide.png", tmp_path / "tall.png"]
    for path, size in zip(images, [(112, 56), (56, 84)], strict=True):
        Image.fromarray(card(*size).pixels()).save(path)
    options = {"images": images, "image_prompts": prompts, "both_back_ends": True, "max_new_tokens": 2}
    found = compare(tiny.export("qwen2_vl"), output_dir=tmp_path / "out", **options).judgement
    assert {one.candidate.name: one.verdict for one in found.comparisons} == {"genai": "match", "genai-sdpa": "match"}
    assert [[picture.size[0] for picture in one.probe.pictures] for one in found.main.probes] == [[56, 112], [112, 56]]


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [
        (compare, "explain_loss", True),
        (compare, "ignore_gates", True),
        (compare, "full_suite_on", "model"),
        (compare, "image_prompts", ["no picture"]),
        (compare, "sample", 1),
        (compare, "weight_format", "int4"),
        (evaluate, "images", [CARD]),
        (evaluate, "probes", "full"),
    ],
)
def test_a_parameter_that_cannot_act_is_refused(tmp_path, command, name, value):
    with pytest.raises(BadInput, match=name):
        command(idefics3(), output_dir=tmp_path, **{name: value})


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("genai_build", {"candidate": "genai-text"}),
        ("genai_build", {"candidate": "prototype"}),
        ("family_file", {"candidate": "genai-text"}),
        ("family_file", {"candidate": "optimum", "reference": "transformers"}),
        ("weight_format", {"candidate_model": ROOT, "reference": "transformers"}),
    ],
)
def test_a_parameter_that_neither_runner_would_use_is_refused(tmp_path, name, others):
    value = {"genai_build": tmp_path, "family_file": write_family(tmp_path / "f.py"), "weight_format": "int4"}[name]
    with pytest.raises(BadInput, match=name):
        compare(tiny.checkpoint("llava"), output_dir=tmp_path, **{name: value}, **others)


def test_evaluate_refuses_any_weight_format_beside_a_candidate_model(tmp_path):
    with pytest.raises(BadInput, match="weight_format"):
        evaluate(tiny.checkpoint("llava"), output_dir=tmp_path, weight_format="original", candidate_model=ROOT)


def test_a_sample_that_is_tried_keeps_its_beams(tmp_path):
    request = {"messages": [{"role": "user", "content": "hello"}], "num_beams": 2}
    (dataset := tmp_path / "data.json").write_text(json.dumps([request]))
    given = {"model_id": idefics3(), "dataset": dataset, "output_dir": tmp_path / "out", **BACK_ENDS}
    deployment = Deployment(parse_parameters(given))
    tried = deployment.try_out(deployment.evaluate().worst[0])
    assert [(one.probe.num_beams, one.verdict) for one in tried.comparison.probes] == [(2, "match")]


def test_only_files_that_a_family_uses_count_for_its_traces(tmp_path):
    (helper := tmp_path / "helper.py").write_text("SCALE = 1")
    family = write_family(tmp_path / "f.py", text="import helper; embeds = embeds * helper.SCALE")
    session = Session(parse_parameters({"model_id": idefics3(), "family_file": family, "output_dir": tmp_path / "out"}))
    before = session.candidate.fingerprint()
    (tmp_path / "embeds.py").write_text("unrelated = True")
    assert session.candidate.fingerprint() == before
    helper.write_text("SCALE = 2")
    assert session.candidate.fingerprint() != before
    with session.bench:
        result = run(Plan(session, (Probe.ask("text", "hello", max_new_tokens=2),)))
    assert fault(result)[0] == "lm_inputs"
    assert {"core/ir/head.py", "runners/worker/optimum_adapter.py"} <= set(
        result.comparison.probes[0].reference.info["code"]
    )
