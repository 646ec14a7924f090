"""Each field of a request acts on both sides, or keeps the verdict from being a pass."""

import json
from dataclasses import replace

import pytest

from enabler_utils import compare, evaluate
from enabler_utils.errors import BadInput
from enabler_utils.probes.conversation import parse_conversation
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.serving.requests import request_findings, unapplied_checks
from support import tiny
from support.bench import runner, shared_bench

slow = pytest.mark.slow
SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "n": {"type": "integer"}},
    "required": ["name", "n"],
}


def request(text="What is it?", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def probe(name="request", **fields):
    return parse_conversation(json.dumps(request(**fields)), tiny.ROOT, name).as_probe(name, 8)


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


@pytest.mark.parametrize(
    ("fields", "decoding"),
    [
        ({"temperature": 0, "top_p": 0.5, "seed": 1}, {}),
        ({"top_p": 1, "top_k": -1, "stop": [], "frequency_penalty": 0, "response_format": {"type": "text"}}, {}),
        ({"temperature": "0.7", "top_k": -1}, {"do_sample": True, "temperature": 0.7, "top_k": 0}),
        ({"top_p": 0.5}, {"do_sample": True, "top_p": 0.5}),
        ({"do_sample": False, "temperature": 0.7, "stop": "\n"}, {"stop": ["\n"]}),
        ({"response_format": {"type": "json_object"}}, {"schema": '{"type": "object"}'}),
    ],
)
def test_the_fields_in_effect(fields, decoding):
    assert (probe(**fields).decoding, probe(**fields).unapplied) == (decoding, ())


@pytest.mark.parametrize(
    "fields",
    [{"temperature": -1}, {"top_p": 0}, {"stop": [1]}, {"presence_penalty": 3}, under({"type": "thing"}), under(None)],
)
def test_a_setting_that_is_none_is_refused(fields):
    with pytest.raises(BadInput, match=next(iter(fields))):
        probe(**fields)


@pytest.mark.parametrize(
    ("fields", "candidate", "is_blocked"),
    [
        ({"logit_bias": {"5": 10}}, "genai", True),
        ({"n": 2}, "genai", True),
        ({"tool_choice": "required"}, "genai", True),
        ({"stop": "a"}, "prototype", True),
        ({"stop": "a", "stream": True, "category": "maps"}, "genai", False),
    ],
)
def test_a_field_that_would_change_the_answer_and_is_not_applied_blocks(fields, candidate, is_blocked):
    checks = unapplied_checks([probe(**fields)], [runner("optimum", "llava"), runner(candidate, "llava")])
    assert [check.verdict for check in checks] == ["blocked"] * is_blocked


def findings(candidate, *probes):
    with shared_bench() as bench:
        found = request_findings(bench, runner("transformers", "llava"), candidate, probes)
    return {name: [(one.check.name, one.check.verdict.value) for one in all_] for name, all_ in found.items()}, found


def test_both_sides_sample_from_one_distribution_and_the_answer_under_a_schema_is_valid():
    probes = [probe("filters", temperature=0.7, top_p=0.8, top_k=20, min_p=0.05), probe("schema", **under(SCHEMA))]
    assert findings(runner("genai", "llava"), *probes)[0] == {
        "filters": [("sampling", "match")],
        "schema": [("response_format", "match")],
    }


@slow
@pytest.mark.parametrize("name", ["genai", "genai-sdpa"])
def test_no_setting_of_the_sampler_raises_a_false_alarm(name):
    settings = [
        {"temperature": 1},
        {"temperature": 1.5, "top_k": 50, "seed": -3},
        {"top_p": 0.3},
        {"temperature": 0.5, "repetition_penalty": 1.3},
    ]
    probes = [probe(str(one), **one) for one in settings]
    assert findings(runner(name, "llava"), *probes)[0] == {one.name: [("sampling", "match")] for one in probes}


@slow
def test_a_filter_that_only_one_side_has_is_named():
    verdicts, found = findings(runner("genai-server", "llava"), probe(temperature=1))
    assert verdicts == {"request": [("sampling", "diverged")]}
    assert "top_k" in found["request"][0].diagnosis.fix


@slow
def test_a_keyword_that_the_grammar_ignores_gives_an_invalid_answer():
    schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": True}
    assert findings(runner("genai", "llava"), probe(**under(schema)))[0] == {
        "request": [("response_format", "diverged")]
    }


@pytest.fixture
def compared(tmp_path):
    def run(**fields):
        (path := tmp_path / "request.json").write_text(json.dumps(request(max_tokens=12, **fields)))
        return compare(tiny.export("llava"), conversation=path, output_dir=tmp_path).as_dict()

    return run


@slow
def test_a_stop_string_ends_both_answers(compared):
    with shared_bench() as bench:
        trace = bench.trace(runner("genai", "llava"), replace(Probe.ask("free", "What is it?", max_new_tokens=12)))
    words = trace.turns[0].text.split()
    found = compared(stop=f" {words[2]}")
    assert found["verdict"] == "match"
    assert [answers[0].split() for answers in found["probes"][0]["answers"].values()] == [words[:2]] * 2


@slow
def test_genai_s_penalty_has_the_wrong_sign_on_negative_logits(compared):
    first = compared(temperature=2, presence_penalty=2)["first_divergence"]
    assert (first["stage"], first["cause"]) == ("generation", "sampling")
    assert "presence_penalty" in first["evidence"]


@slow
@pytest.mark.parametrize(
    ("fields", "failing"),
    [
        ({"temperature": 0.7}, set()),
        ({"num_beams": 2}, set()),
        ({"logit_bias": {"1": 1}}, {"unapplied_fields"}),
        (
            under({"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": True}),
            {"response_format"},
        ),
    ],
    ids=["sampling", "beams", "bias", "schema"],
)
def test_the_fields_of_one_sample_count_in_a_dataset(tmp_path, fields, failing):
    samples = [request(f"what is {n}", **(fields if n == 3 else {})) for n in range(6)]
    (dataset := tmp_path / "data.json").write_text(json.dumps(samples))
    options = {
        "max_new_tokens": 4,
        "output_dir": tmp_path,
        "min_top1_agreement": 0.5,
        "ov_config": {"KV_CACHE_PRECISION": "f32"},
    }
    result = evaluate(tiny.export("llava"), dataset, **options)
    staged = result.comparison.probes
    found = {check.name for check in result.judgement.checks if not check.verdict.passes}
    assert found | {cause for one in staged for _, cause in one.differences} == failing
    assert (result.verdict == "accepted") == (not failing)
    assert max(one.probe.num_beams for one in staged) == fields.get("num_beams", 1)
