"""Faults that come with a model's own files and a user's own chats, on real exports."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.faults import catalogue
from benchmarks.faults.run import run_trials
from benchmarks.faults.tampering import IMAGES, edit_settings, nest_image_settings
from benchmarks.faults.trial import IMAGE, TEXT, Site

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Message, Probe, Turn
from enabler_utils.probes.video import moving_card
from enabler_utils.runners.traces.assembly import PIXELS
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.stages.processor import is_rounding, level_size
from support.bench import runner, shared_bench
from support.reports import at_face_value
from support.tiny.copies import copy_of, edit_json

VIDEO = Probe.ask("video", moving_card(56, 56, 4, 2), "What moves?", max_new_tokens=2)


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


@pytest.fixture
def export(tmp_path):
    return lambda family: copy_of(runner("genai", family).folder, tmp_path / "export")


def compared(bench, family, probe, folder=None, reference=None):
    """Both sides run `folder`, unless a `reference` is given."""
    sides = [runner(name, family, **({"folder": folder} if folder else {})) for name in ("optimum", "genai")]
    return diagnose(bench, compare_runners(bench, reference or sides[0], sides[1], [probe])).probes[0]


def causes(result):
    assert all(one.fix for one in (result.diagnosis, *result.diagnosis.also))
    assert "broke" not in str(result.diagnosis.untested)
    return [one.cause for one in (result.diagnosis, *result.diagnosis.also)]


def edit_template(folder, old, new):
    for path in (folder / "chat_template.jinja", folder / "openvino_tokenizer.xml"):
        assert old in path.read_text(encoding="utf-8")
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    return folder


def only_blocked_stage(found):
    (blocked,) = [result for result in found.stages if result.verdict != "not_observed"]
    assert found.verdict == blocked.verdict == "blocked"
    return blocked


@pytest.mark.parametrize(
    ("family", "expected"), [("llava", ["settings_ignored"]), ("qwen2_vl", ["settings_ignored", "resize_filter"])]
)
def test_image_settings_that_are_only_nested(bench, export, family, expected):
    nest_image_settings(folder := export(family))
    assert causes(compared(bench, family, IMAGE, folder, runner("optimum", family))["processor"]) == expected


def test_of_two_copies_of_the_image_settings_genai_s_is_the_one_that_counts(bench, export):
    edit_json((folder := export("llava")) / "preprocessor_config.json", image_mean=[0.4] * 3)
    found = compared(bench, "llava", IMAGE, folder)["processor"]
    assert causes(found) == ["normalization"] and "processor_config.json, image_mean" in found.diagnosis.evidence


def test_a_wrong_mean_in_the_export_is_not_to_be_fixed_in_the_family_file(bench, export):
    edit_settings(folder := export("idefics3"), IMAGES, lambda old: old | {"image_mean": [0.4] * 3})
    sides = runner("prototype", "idefics3"), runner("prototype", "idefics3", folder=folder)
    found = diagnose(bench, compare_runners(bench, *sides, [IMAGE])).probes[0]["processor"]
    assert causes(found) == ["normalization"] and "processor_config.json: give image_mean" in found.diagnosis.fix


def test_a_resize_s_rounding_is_harmless_where_only_the_processor_s_class_holds_the_deviation(bench, export):
    edit_settings(folder := export("llava"), IMAGES, lambda old: {k: v for k, v in old.items() if k != "image_std"})
    pixels = bench.trace(runner("optimum", "llava"), IMAGE).turns[0].tensors[PIXELS]
    level = np.float32(level_size(runner("genai", "llava").files))[:, None, None]
    moved = level * np.random.RandomState(0).choice([-1, 0, 0, 1], pixels.shape)
    assert is_rounding(pixels, pixels + moved, ModelFiles(folder))
    assert not is_rounding(pixels, pixels + 3 * moved, ModelFiles(folder))


@pytest.mark.parametrize(
    ("probe", "old", "new"), [(VIDEO, "== 'video'", "== 'film'"), (IMAGE, " is string", "")], ids=["video", "string"]
)
def test_a_template_that_writes_no_placeholder(bench, export, probe, old, new):
    folder = edit_template(export("qwen2_5_vl"), old, new)
    checkpoint = copy_of(runner("transformers", "qwen2_5_vl").folder, folder.with_name("checkpoint"))
    (checkpoint / "chat_template.jinja").write_bytes((folder / "chat_template.jinja").read_bytes())
    reference = runner("transformers", "qwen2_5_vl", folder=checkpoint)
    blocked = only_blocked_stage(compared(bench, "qwen2_5_vl", probe, folder, reference))
    assert (blocked.stage, causes(blocked)) == ("tokens", ["chat_template"])


def test_a_setting_on_which_the_reference_raises(bench, export):
    edit_json((folder := export("llava")) / "generation_config.json", bad_words_ids=[[99999]], min_length=1)
    blocked = only_blocked_stage(compared(bench, "llava", TEXT, folder))
    assert causes(blocked) == ["generation_setting"]
    assert "bad_words_ids" in blocked.diagnosis.fix and "min_length" not in blocked.diagnosis.fix


def test_a_processor_that_miscounts_the_reference_s_placeholders(bench, tmp_path):
    checkpoint = copy_of(runner("transformers", "llava").folder, tmp_path / "checkpoint")
    edit_json(checkpoint / "processor_config.json", num_additional_image_tokens=0)
    found = compared(bench, "llava", IMAGE, reference=runner("transformers", "llava", folder=checkpoint))
    assert (only_blocked_stage(found).stage, causes(found["placement"])) == ("placement", ["placeholder_count"])


def test_two_causes_that_both_hold(bench):
    call = {"type": "function", "function": {"name": "look", "arguments": {"at": "door"}}}
    messages = [Message("user", ("Look.",)), Message("assistant", ("",), {"tool_calls": [call]})]
    probe = Probe("tool", (Turn.ending([*messages, Message("tool", (card(112, 112), "Here."))], 1),))
    assert causes(compared(bench, "llava", probe)["tokens"]) == ["media_outside_user_message", "tools_rewritten"]


def test_a_special_token_that_genai_drops_is_shown(bench, tmp_path):
    (trial,) = [trial for trial in catalogue.SOUND if trial.on_both_sides]
    folder = trial.plant(Site(runner("genai", trial.family), tmp_path, None, None)).folder
    answer = (found := compared(bench, trial.family, trial.probe, folder))["generation"]
    assert (found.verdict, answer.harmless) == ("close", "special_token_dropped")
    assert "<|vision_end|>" in answer.summary and "<|vision_end|>" not in found.candidate.turns[0].text


def test_the_fix_for_a_missing_bos_is_to_write_one(bench, export):
    found = compared(bench, "llava", TEXT, edit_template(export("llava"), "{{ bos_token }}", ""))["tokens"]
    assert causes(found) == ["bos_token"] and "{{ bos_token }}" in found.diagnosis.fix


@pytest.mark.parametrize("cause", ["decode_embedding", "media_order"])
def test_a_planted_fault(bench, cause):
    (outcome,) = run_trials(bench, [trial for trial in catalogue.PLANTED if trial.cause == cause], 0, with_text=False)
    assert outcome.is_right, f"{outcome}: {outcome.evidence}"


def test_spaces_that_the_converted_detokenizer_cleans_up(bench, export):
    edit_json((folder := export("llava")) / "tokenizer_config.json", clean_up_tokenization_spaces=True)
    reference, candidate = runner("optimum", "llava"), runner("genai", "llava", folder=folder)
    wanted = bench.trace(reference, TEXT)
    theirs, ours = (replace(wanted, turns=[replace(wanted.turns[0], text=text)]) for text in ("Sea .", "Sea."))
    comparison = Comparison(reference, candidate, (at_face_value(TEXT, reference.files, theirs, ours),))
    found = diagnose(bench, comparison).probes[0]["generation"]
    assert causes(found) == ["detokenizer"] and "clean_up_tokenization_spaces" in found.diagnosis.fix
