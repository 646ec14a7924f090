"""Given conversations on the real runners."""

import json
import re
from dataclasses import replace
from xml.sax.saxutils import quoteattr

import pytest
from PIL import Image

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.models.example.templates import message_content
from enabler_utils.probes.conversation import parse_conversation
from enabler_utils.probes.images import card
from enabler_utils.probes.suite import full_suite
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.vocabulary import Vocabulary
from support import tiny
from support.bench import runner, shared_bench
from support.command import QUICK, enabler, idefics3
from support.tiny.copies import copy_of

CALL = {"id": "7", "type": "function", "function": {"name": "count", "arguments": '{"what": "corners"}'}}
AGENT = {
    "messages": [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": "a.png"}]},
        {"role": "assistant", "content": "A card."},
        {"role": "user", "content": [{"type": "image_url", "image_url": "b.png"}, {"type": "text", "text": "Count."}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "7", "content": "four"},
    ],
    "tools": [{"type": "function", "function": {"name": "count"}}],
    "chat_template_kwargs": {"enable_thinking": False},
    "max_tokens": 3,
}


def agent_template(image):
    """As the templates of real models, it takes a tool's result as a string only."""
    return (
        "{{ bos_token }}{% for tool in tools or [] %}TOOL {{ tool.function.name }};{% endfor %}"
        "{% for message in messages %}{{ message.role }}:{% if message.role == 'tool' %}{{ '=' + message.content }}"
        "{% else %}"
        + message_content(image)
        + "{% endif %}{% if message.tool_calls %}{% for call in message.tool_calls %}"
        "CALL {{ call.function.name }} {{ call.function.arguments | tojson }}{% endfor %}{% endif %};{% endfor %}"
        "assistant:{% if enable_thinking is defined and not enable_thinking %}DIRECT{% endif %}"
    )


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(("a.png", "b.png")):
        Image.fromarray(card(112, 112, seed).decode()).save(tmp_path / name)
    return tmp_path


def test_the_second_bos_of_a_system_prompt_is_named_on_the_back_end_that_has_it(bench):
    reference = runner("optimum", "llava")
    probes = [probe for probe in full_suite(reference.files, 3) if probe.name in ("system-prompt", "given-history")]
    paged, sdpa = (compare_runners(bench, reference, runner(name, "llava"), probes) for name in ("genai", "genai-sdpa"))
    assert [compared.verdict for compared in sdpa.probes] == ["match"] * 2
    for compared in diagnose(bench, paged).probes:
        theirs, ours = (trace.turns[0].tensors[PROMPT_IDS] for trace in (compared.reference, compared.candidate))
        assert (len(ours) - len(theirs), compared["tokens"].diagnosis.cause) == (1, "bos_token")


@pytest.mark.parametrize(
    ("family", "candidate", "image"), [("llava", "genai-sdpa", "<image>\n"), ("idefics3", "prototype", "<image>")]
)
def test_tools_switches_and_a_history_with_images_reach_the_model(bench, folder, family, candidate, image):
    model, template = copy_of(tiny.export(family), folder / "model"), agent_template(image)
    (model / "chat_template.jinja").write_text(template)
    tokenizer = model / "openvino_tokenizer.xml"
    tokenizer.write_text(
        re.sub(r'(chat_template value=)"[^"]*"', lambda found: found[1] + quoteattr(template), tokenizer.read_text())
    )
    probe = parse_conversation(json.dumps(AGENT), folder, "agent").as_probe("agent", 3)
    sides = [runner(name, family, folder=model) for name in ("optimum", candidate)]
    (compared,) = compare_runners(bench, *sides, [probe]).probes
    assert compared.verdict == "match", compared.blocker or compared.describe_divergence()
    prompt = Vocabulary(sides[0].files).text(compared.candidate.turns[-1].tensors[PROMPT_IDS])
    assert re.fullmatch(
        r"(?s)(<[^>]*>)+TOOL count;system:Answer briefly.;user:See<.*;assistant:A card.;user:<.*Count.;"
        r'assistant:CALL count \{"what": "corners"\};tool:=four;assistant:DIRECT',
        prompt,
    )


def test_an_image_that_genai_cannot_place_is_named(bench, folder):
    messages = [{"role": "system", "content": [{"type": "image", "path": "a.png"}]}, {"role": "user", "content": "So?"}]
    probe = parse_conversation(json.dumps(messages), folder, "any").as_probe("any", 2)
    comparison = compare_runners(bench, runner("optimum", "llava"), runner("genai-sdpa", "llava"), [probe])
    assert diagnose(bench, comparison).as_dict()["first_divergence"]["cause"] == "media_outside_user_message"
    probe = replace(probe, name="on the prototype")
    assert compare_runners(
        bench, runner("optimum", "idefics3"), runner("prototype", "idefics3"), [probe]
    ).verdict.passes


def test_a_tool_call_that_genai_writes_in_its_own_way_is_named(bench, folder):
    messages = [{"role": "user", "content": "Count."}, *AGENT["messages"][-2:]]
    probe = parse_conversation(json.dumps(messages), folder, "any").as_probe("any", 1)
    comparison = compare_runners(bench, runner("optimum", "llava"), runner("genai-sdpa", "llava"), [probe])
    assert diagnose(bench, comparison).as_dict()["first_divergence"]["cause"] == "tools_rewritten"


def test_the_command_takes_a_conversation_and_says_what_it_left_out(folder):
    (folder / "chat.json").write_text(json.dumps({"messages": AGENT["messages"][1:4], "top_p": 0.5}))
    arguments = ["compare", idefics3(), *QUICK, "--output-dir", folder / "out", "--conversation", folder / "chat.json"]
    done = enabler(*arguments, "--system", "Be <b>brief</b>.", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, [one["verdict"] for one in found["probes"]]) == (3, ["match"]), done.stderr
    (unapplied,) = found["checks"]  # the prototype takes no sampling
    assert (unapplied["name"], "top_p" in unapplied["detail"]) == ("unapplied_fields", True)
    refused = enabler(*arguments, "--prompt", "And?")
    assert (refused.returncode, "conversation" in refused.stderr) == (2, True)
