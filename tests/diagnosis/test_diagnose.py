"""Traces of the real tiny models with one tensor changed, which costs no run."""

import re
from dataclasses import replace

import numpy as np
import pytest
from benchmarks.faults.trial import IMAGE

from enabler_utils.diagnosis import diagnose as module
from enabler_utils.diagnosis.case import Explanation
from enabler_utils.diagnosis.defaults import DEVICE, RUNTIME_SETTING
from enabler_utils.diagnosis.hypothesis import Cause, all_causes, declared_causes
from enabler_utils.diagnosis.pixels.measure import normalization_of, planes
from enabler_utils.diagnosis.pixels.replay import Replay
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.audit.findings import CAUSES
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis
from enabler_utils.verdict.checks import Verdict
from enabler_utils.verdict.judge.compression import COMPRESSION, UNPROVEN
from enabler_utils.verdict.judge.isolation import NEAR_TIE
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.serving.adapter import ADAPTER_TENSORS
from enabler_utils.verdict.serving.counts import PICTURE_IGNORED, PICTURE_TOKENS, SYSTEM_PROMPT
from enabler_utils.verdict.serving.requests import RESPONSE_FORMAT, SAMPLING
from enabler_utils.verdict.stages.generation import TOKEN_DROPPED
from enabler_utils.verdict.stages.lm_inputs import POSITION_SHIFT
from enabler_utils.verdict.stages.processor import RESIZE_ROUNDING
from enabler_utils.verdict.tolerance import FLOAT_NOISE
from enabler_utils.verdict.vocabulary import Vocabulary
from support.bench import runner, shared_bench
from support.reports import at_face_value

POSITIONS = "lm_inputs/position_ids"


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


def compared_with(bench, family, changes):
    reference = runner("optimum", family)
    wanted = bench.trace(reference, IMAGE)
    tensors = dict(wanted.turns[0].tensors)
    tensors |= {key: change(tensors[key]).astype(tensors[key].dtype) for key, change in changes.items()}
    found = replace(wanted, runner="genai", turns=[replace(wanted.turns[0], tensors=tensors)])
    return Comparison(
        reference, replace(reference, name="genai"), [at_face_value(IMAGE, reference.files, wanted, found)]
    )


def diagnosed(bench, family, key, change):
    comparison = compared_with(bench, family, {key: change})
    comparison = module.diagnose(bench, comparison)
    assert comparison.verdict is Verdict.DIVERGED
    diagnosis = comparison.probes[0].first_divergence.diagnosis
    assert "broke" not in diagnosis.evidence + str(diagnosis.untested)
    assert not {*diagnosis.ruled_out} & {*dict(diagnosis.untested)}
    return diagnosis


def in_levels(family, change):
    """A change of the 8-bit values [rows, 3, values], with the rounding of another resize on top."""
    level, black = normalization_of(runner("genai", family).files)

    def changed(pixels):
        levels = np.rint((planes(pixels) - black) / level)
        levels += np.random.RandomState(0).choice([-1, 0, 1], levels.shape, p=[0.1, 0.8, 0.1])
        return (change(levels) * level + black).reshape(pixels.shape)

    return changed


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("normalization", lambda levels: levels + 3.3),
        ("normalization", lambda levels: levels * np.array([[1.0], [1.04], [1.0]])),
        ("channel_order", lambda levels: levels[:, ::-1]),
        ("unknown", lambda levels: 255 - levels),
        ("unknown", lambda levels: levels.clip(0, 180)),
        ("unknown", lambda levels: levels // 16 * 16),
        ("unknown", lambda levels: levels.mean(axis=1, keepdims=True).repeat(3, axis=1)),
        ("unknown", lambda levels: levels * np.nan),
        ("unknown", lambda levels: levels * 0),
    ],
)
def test_pixel_values_under_rounding(bench, family, cause, change):
    assert diagnosed(bench, family, PIXELS, in_levels(family, change)).cause == cause


def test_normalization_gives_the_constants(bench):
    config = runner("genai", "llava").files.preprocessor_config
    mean, deviation = (np.reshape(config[key], (3, 1, 1)) for key in ("image_mean", "image_std"))
    diagnosis = diagnosed(bench, "llava", PIXELS, lambda pixels: (pixels * deviation + mean - 0.5) / 0.25)
    assert "mean (0.5, 0.5, 0.5) and deviation (0.25, 0.25, 0.25)" in diagnosis.evidence
    assert "(0.4815, 0.4578, 0.4082)" in diagnosis.evidence
    assert diagnosis.residual < 1e-5
    assert "preprocessor_config.json" in diagnosis.fix


def replayed(family, scheme, picture=lambda picture: picture, **changes):
    files = runner("genai", family).files
    return lambda _: Replay(files, [picture(IMAGE.pictures[0].decode())], scheme, **changes).run()


@pytest.mark.parametrize(
    ("family", "key", "cause", "change"),
    [
        ("llava", PIXELS, "orientation", lambda pixels: pixels[..., ::-1]),
        ("llava", PIXELS, "crop_shift", lambda pixels: np.roll(pixels, (2, -5), axis=(2, 3))),
        ("qwen2_vl", PIXELS, "tile_order", lambda pixels: np.roll(pixels, 4, axis=0)),
        ("qwen2_vl", PIXELS, "pixel_layout", lambda pixels: planes(pixels).swapaxes(1, 2).reshape(pixels.shape)),
        ("llava", IMAGE_EMBEDS, "row_order", lambda rows: rows[::-1]),
        ("llava", IMAGE_EMBEDS, "class_token", lambda rows: np.concatenate([-rows[:1], rows])),
        ("llava", IMAGE_EMBEDS, "class_token", lambda rows: np.concatenate([-rows[:1], rows[:-1]])),
        ("llava", IMAGE_EMBEDS, "embedding_scale", lambda rows: rows * 1.002),
        ("llava", IMAGE_EMBEDS, "embedding_offset", lambda rows: rows + rows[0]),
        ("llava", IMAGE_EMBEDS, "hidden_cast", lambda rows: rows.astype(np.float16)),
        ("llava", IMAGE_EMBEDS, "unknown", lambda rows: rows * np.nan),
        ("llava", IMAGE_EMBEDS, "unknown", lambda rows: rows * 0),
        ("llava", IMAGE_EMBEDS, "unknown", lambda rows: rows * np.linspace(1, 2, rows.shape[1])),
        ("qwen2_vl", POSITIONS, "position_axes", lambda positions: positions[:, [0, 2, 1]]),
        ("qwen2_vl", POSITIONS, "position_counter", lambda positions: np.indices(positions.shape)[0]),
        ("llava", "logits/values", "logit_bias", lambda logits: logits + 5 * (np.arange(logits.shape[1]) == 7)),
        ("llava", "tokens/ids", "bos_token", lambda ids: ids[1:]),
        ("llava", "tokens/ids", "unknown", lambda ids: np.append(ids, ids[0] + 1)),
    ],
)
def test_cause(bench, family, key, cause, change):
    assert diagnosed(bench, family, key, change).cause == cause


@pytest.mark.parametrize(
    ("family", "cause", "replay"),
    [
        ("llava", "resize_mode", {"scheme": "stretched"}),
        ("llava", "resize_filter", {"scheme": "scaled and cropped at the centre", "filter": "Pillow's bilinear"}),
        ("qwen2_vl", "size_limit", {"scheme": "cut into patches", "settings": {"max_pixels": 20_000}}),
        ("qwen2_vl", "orientation", {"scheme": "cut into patches", "picture": lambda picture: picture[::-1].copy()}),
    ],
)
def test_other_preprocessing(bench, family, cause, replay):
    assert diagnosed(bench, family, PIXELS, replayed(family, **replay)).cause == cause


def with_hypotheses(bench, monkeypatch, **tests):
    made = [Cause(cause, "").test(Stage.VISION)(test).tests[0] for cause, test in tests.items()]
    monkeypatch.setattr(module, "all_hypotheses", lambda: made)
    comparison = compared_with(bench, "llava", {IMAGE_EMBEDS: np.tanh})
    comparison = module.diagnose(bench, comparison)
    return comparison.probes[0]["vision"].diagnosis


def test_a_hypothesis_that_raises_loses_nothing(bench, monkeypatch):
    assert with_hypotheses(bench, monkeypatch, bad=lambda _: 1 / 0, good=lambda _: Explanation("fits")).cause == "good"
    alone = with_hypotheses(bench, monkeypatch, bad=lambda _: 1 / 0, other=lambda _: None)
    assert alone.cause == "unknown"
    assert (alone.ruled_out, alone.untested) == (
        ("other",),
        (("bad", "it broke (ZeroDivisionError: division by zero)"),),
    )
    assert "other" not in alone.evidence and "passed through tanh" in alone.evidence


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("Failed to allocate 9000000000 bytes of memory")])
def test_a_lack_of_memory_is_not_swallowed(bench, monkeypatch, error):
    def greedy(_):
        raise error

    with pytest.raises(MemoryError):
        with_hypotheses(bench, monkeypatch, greedy=greedy)


def test_conflicting_causes_are_unknown(bench, monkeypatch):
    diagnosis = with_hypotheses(
        bench, monkeypatch, one=lambda _: Explanation("this"), two=lambda _: Explanation("that")
    )
    assert diagnosis.cause == "unknown"
    assert [(one.cause, one.evidence) for one in diagnosis.also] == [("one", "this"), ("two", "that")]


def test_only_errors_of_a_stage_s_own_are_diagnosed(bench):
    changes = {PIXELS: lambda pixels: pixels + 1, IMAGE_EMBEDS: np.tanh, "logits/values": lambda logits: logits * 2}
    comparison = compared_with(bench, "llava", changes)
    (compared,), given = comparison.probes, Diagnosis("weights", "set earlier")
    known = {"processor": {"diagnosis": given}, "vision": {"origin": "inherited"}, "logits": {"origin": "own"}}
    compared = replace(compared, stages=[replace(result, **known.get(result.stage, {})) for result in compared.stages])
    (stages,) = module.diagnose(bench, replace(comparison, probes=[compared])).probes
    assert stages["processor"].diagnosis is given
    assert stages["vision"].diagnosis is None
    assert stages["logits"].diagnosis.cause == "logit_scale"


def test_each_cause_is_declared_once_with_one_sentence():
    names = [cause.name for cause in declared_causes()]
    assert sorted(names) == sorted(all_causes())
    assert [cause.name for cause in declared_causes() if not re.fullmatch(r"[A-Z`].*\.", cause.meaning)] == []


def test_each_cause_that_the_judge_or_the_audit_names_is_listed():
    harmless = {FLOAT_NOISE, NEAR_TIE, POSITION_SHIFT, RESIZE_ROUNDING, TOKEN_DROPPED}
    assert {name for name, cause in all_causes().items() if cause.harmless} >= harmless
    of_requests = {SAMPLING, RESPONSE_FORMAT, SYSTEM_PROMPT, PICTURE_IGNORED, PICTURE_TOKENS, ADAPTER_TENSORS}
    assert set(all_causes()) >= {*of_requests, *CAUSES, UNKNOWN, COMPRESSION, UNPROVEN, DEVICE, RUNTIME_SETTING}


def test_tiles_on_a_listed_canvas_are_replayed():
    from transformers import AutoImageProcessor

    files, picture = runner("genai", "llava_next").files, IMAGE.pictures[0].decode()
    wanted = AutoImageProcessor.from_pretrained(files.folder, use_fast=False)(picture, return_tensors="np")
    found = Replay(files, [picture], "padded to a listed canvas").run()
    np.testing.assert_allclose(found, wanted["pixel_values"][0], atol=1e-5)


@pytest.mark.parametrize(
    ("family", "key", "cause"),
    [
        ("gemma3", "lm_inputs/token_type_ids", "token_types"),
        ("qwen3_vl", "lm_inputs/deepstack_visual_embeds", "missing_input"),
    ],
)
def test_an_input_that_is_left_at_zero_is_named(bench, family, key, cause):
    assert diagnosed(bench, family, key, np.zeros_like).cause == cause


def test_a_word_cut_into_letters_is_the_tokenizers_fault(bench):
    vocabulary = Vocabulary(runner("genai", "llava").files)

    def spell_last_word(ids):
        at = max(index for index, token in enumerate(ids) if re.fullmatch(r" ?[a-z]{2,}", vocabulary.text([token])))
        return np.concatenate([ids[:at], list(vocabulary.text(ids[at : at + 1]).encode()), ids[at + 1 :]])

    assert diagnosed(bench, "llava", "tokens/ids", spell_last_word).cause == "tokenizer"


def test_equal_ids_with_other_text_are_the_detokenizers_fault(bench):
    comparison = compared_with(bench, "llava", {})
    (compared,) = comparison.probes
    turn = replace(compared.candidate.turns[0], text=compared.reference.turns[0].text.replace(" ", "_"))
    files = comparison.reference.files
    compared = at_face_value(IMAGE, files, compared.reference, replace(compared.candidate, turns=[turn]))
    (compared,) = module.diagnose(bench, replace(comparison, probes=[compared])).probes
    assert compared.describe_divergence()["cause"] == "detokenizer"
    assert "export again" not in compared.describe_divergence()["fix"]  # both sides have the same conversion
