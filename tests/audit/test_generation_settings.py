"""Each kind of field in generation_config.json, through real runners."""

import inspect
import re

import openvino_genai
import pytest
import transformers

from enabler_utils.prototype import GenerationConfig
from enabler_utils.runners.worker.generation_settings import FIELDS, who_honours
from support import tiny
from support.command import ROOT
from support.tiny.copies import copy_of, edit_json

CARD = ROOT / "params" / "card-350x350.png"
TWO_BACK_ENDS = {"reference": "genai-sdpa", "candidate": "genai"}  # neither imports torch
GREEDY_ONLY = {"reference": "prototype-paged", "candidate": "prototype"}


def warning(found, *words):
    assert [text for text in found["warnings"] if all(word in text for word in words)], found["warnings"]


def cause(found, stage, name, *words):
    first = found["first_divergence"]
    assert first and (first["stage"], first["cause"]) == (stage, name), found
    assert all(word in first["evidence"] for word in words), first


def test_the_table_has_every_field_that_any_runner_reads():
    read = re.findall(r'kwargs\.pop\("([a-z]\w+)"', inspect.getsource(transformers.GenerationConfig.__init__))
    assert len(read) > 50 and set(read) <= set(FIELDS)
    assert set(GenerationConfig.model_fields) - set(FIELDS) == {"stop_token_ids"}  # its name for eos_token_id
    assert {name for name, field in FIELDS.items() if field.prototype} <= {
        "eos_token_id",
        *GenerationConfig.model_fields,
    }


@pytest.mark.parametrize("name", [name for name in FIELDS if hasattr(openvino_genai.GenerationConfig, name)])
def test_the_table_knows_which_fields_genai_reads_from_the_file(tmp_path, name):
    default = getattr(openvino_genai.GenerationConfig(), name)
    value = '["x"]' if name == "stop_strings" else "true" if isinstance(default, bool) else "7"
    (tmp_path / "file.json").write_text(f'{{"{name}": {value}}}')
    is_read = getattr(openvino_genai.GenerationConfig(tmp_path / "file.json"), name) != default
    field = FIELDS[name]
    assert is_read or not field.genai
    assert not is_read or field.genai or not (field.transformers or field.prototype)


def test_the_sentence_names_only_those_concerned():
    everyone = ("transformers", "genai", "prototype")
    ignoring, honouring = who_honours("suppress_tokens", "greedy", everyone).split("ignore")
    assert "prototype" in ignoring and "GenAI" in ignoring and "transformers" in honouring
    assert who_honours("no_repeat_ngram_size", "beams", everyone) is None
    assert who_honours("no_repeat_ngram_size", "greedy", ("transformers", "prototype")) is None


def test_overridden_settings_give_a_comparison_and_are_shown(changed, compared):
    settings = {"do_sample": True, "num_beams": 3, "num_return_sequences": 2, "use_cache": False}
    unseen = {"return_dict_in_generate": True, "min_new_tokens": 50, "guidance_scale": 2.0, "repetition_penality": 2}
    found = compared(changed("llava", **settings, **unseen), images=[CARD])
    assert found["verdict"] in ("match", "close"), found
    warning(found, "do_sample", "num_beams", "use_cache")
    warning(found, "GenAI raises", "sampling")
    warning(found, "repetition_penality", "Did you mean repetition_penalty")


def test_the_prototype_says_that_it_would_raise_too(changed, compared):
    found = compared(changed("idefics3", do_sample=True, num_beams=3, top_k=-1), **GREEDY_ONLY)
    assert found["verdict"] == "match"
    warning(found, "The prototype raises", "sampling")
    warning(found, "GenAI raises")


def test_a_setting_that_genai_ignores_is_named(changed, compared):
    # Of these, only the first does harm. A file that transformers would drop as invalid must still count.
    model = changed("llava", no_repeat_ngram_size=1, suppress_tokens=[0], num_return_sequences=2)
    found = compared(model, max_new_tokens=20)
    cause(found, "generation", "generation_setting", "no_repeat_ngram_size", "GenAI ignores")
    assert "suppress_tokens" not in found["first_divergence"]["evidence"]
    warning(found, "suppress_tokens", "GenAI ignores it")


def test_a_combination_that_genai_refuses_is_named(changed, compared):
    model = changed("llava", repetition_penalty=1.05)
    found = compared(changed("llava"), candidate_model=model, images=[CARD], num_beams=2, **TWO_BACK_ENDS)
    cause(found, "generation", "generation_setting", "repetition_penalty", "GenAI refuses")
    assert [stage["stage"] for stage in found["stages"] if stage["verdict"] == "diverged"] == ["generation"]


@pytest.mark.slow
def test_a_max_length_below_the_prompt_is_named(changed, compared):
    found = compared(changed("llava", max_length=5), **TWO_BACK_ENDS)
    cause(found, "generation", "generation_setting", "max_length to 5")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "settings", "words"),
    [
        ("idefics3", {"encoder_repetition_penalty": 50.0}, "the prototype ignores it"),
        ("llava", {"frequency_penalty": 2.0, "presence_penalty": 0.0}, "transformers ignores it"),
    ],
)
def test_either_side_may_be_the_one_that_ignores_a_setting(changed, compared, family, settings, words):
    found = compared(changed(family, **settings), max_new_tokens=30)
    cause(found, "generation", "generation_setting", next(iter(settings)), words)


@pytest.mark.slow
def test_a_checkpoint_whose_settings_transformers_refuses_is_still_compared(tmp_path, compared):
    model = copy_of(tiny.checkpoint("smolvlm"), tmp_path / "model")
    edit_json(model / "generation_config.json", num_return_sequences=2)
    found = compared(model)
    assert found["verdict"] == "match", found
    warning(found, "optimum-cli", "generation_config.json")
