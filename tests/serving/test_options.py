"""The parameters of serving act or are refused, before any work starts."""

import json

import pytest

from enabler_utils.errors import BadInput
from enabler_utils.playbook.matrix.plan import read_matrix
from enabler_utils.playbook.parameters import parse_parameters, refuse_unread
from enabler_utils.playbook.serving.conditions import OF_THE_SUITE, chosen_conditions
from serving.adapters import adapter

SERVER = "http://127.0.0.1:1/v1"


def parsed(**values):
    return parse_parameters({"model_id": "a", **values})


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"scheduler_config": '{"max_num_batched_token": 8}'}, "max_num_batched_tokens"),
        ({"scheduler_config": {"max_num_batched_tokens": 0}}, "max_num_batched_tokens"),
        ({"scheduler_config": {"cache_size": True}}, "cache_size"),
        ({"scheduler_config": {"cache_eviction_config": {"start_size": 32}}}, "recent_size"),
        ({"scheduler_config": "{a: 1}"}, "JSON"),
        ({"scheduler_config": {}, "candidate": "genai-sdpa"}, "genai-sdpa"),
        ({"adapter_alpha": 2}, "as adapter"),
        ({"adapter": "nowhere"}, "adapter_config.json"),
        ({"served_model": "m"}, "served_model"),
        ({"candidate": SERVER, "device": "GPU"}, "device"),
        ({"candidate": SERVER, "scheduler_config": {}}, "scheduler_config"),
        ({"candidate": "127.0.0.1:8000"}, "http://"),
        ({"candidate": "http://127.0.0.1:port/v1"}, "port"),
        ({"reference": "server"}, "reference"),
    ],
)
def test_what_cannot_act_is_refused(values, named):
    with pytest.raises(BadInput, match=named):
        parsed(**values)


@pytest.mark.parametrize("values", [{"candidate": "prototype"}, {"reference": "optimum"}, {"twin": True}])
def test_an_adapter_needs_sides_that_apply_it(tmp_path, values):
    with pytest.raises(BadInput, match="adapter"):
        parsed(adapter=adapter(tmp_path / "lora"), **values)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("adapter_model.safetensors", lambda content: content[:-9]),
        ("adapter_model.safetensors", lambda content: b"version https://git-lfs.github.com/spec/v1"),
        ("adapter_config.json", lambda content: content[:-1]),
        ("adapter_config.json", lambda content: content.replace(b"LORA", b"IA3")),
    ],
)
def test_a_damaged_adapter_is_named(tmp_path, name, damage):
    path = adapter(tmp_path / "lora") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(BadInput, match="lora"):
        parsed(adapter=path.parent)


@pytest.mark.parametrize("given", [f"{SERVER}/", f" {SERVER}/chat/completions", "HTTP://127.0.0.1:1"])
def test_an_address_as_it_is_typed(given):
    assert parsed(candidate=given).candidate == SERVER


def test_the_steps_take_no_server():
    with pytest.raises(BadInput, match="compare"):
        refuse_unread(parsed(candidate=SERVER), "run")


def test_conditions_by_name():
    assert chosen_conditions(["all"]) == OF_THE_SUITE
    assert chosen_conditions(["streaming, prefix-cache"]) == ("prefix-cache", "streaming")
    with pytest.raises(BadInput, match="chunked-prefill"):
        chosen_conditions(["chunked_prefill"])


def test_a_matrix_varies_the_scheduler_and_an_empty_one_is_not_none(tmp_path):
    schedulers = [None, {}, {"max_num_batched_tokens": 16}]
    (path := tmp_path / "matrix.yaml").write_text(json.dumps({"model_id": "a/b", "scheduler_config": schedulers}))
    assert [cell.parameters.scheduler_config for cell in read_matrix(path)] == schedulers
