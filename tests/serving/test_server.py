"""An OpenAI-compatible server as the candidate. Each test starts its own, on the loopback address."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from PIL import Image

from enabler_utils import compare, evaluate
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.models.source import resolve_model
from enabler_utils.probes.asked import with_system
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import Serving
from enabler_utils.verdict.runners import compare_runners
from serving.endpoints import completion, model_behind, serving
from support import tiny
from support.bench import runner, shared_bench
from support.command import enabler, wait_until

slow = pytest.mark.slow
FAMILY, KEY = "qwen2_5_vl", "sk-only-for-this-test-0123456789"
TEXT = Probe.ask("text", "hello", max_new_tokens=2)
PICTURE = with_system(Probe.ask("picture", card(168, 112), "What is it?", max_new_tokens=5), "Be brief.")


def at(address, **serving):
    return Runner("server", tiny.checkpoint(FAMILY), address, {}, serving=Serving(**{"served_model": "m"} | serving))


def asked(tmp_path, address, **serving):
    with Bench(tmp_path, progress=lambda _: None) as bench:
        return bench.trace(at(address, **serving), TEXT)


@pytest.fixture(scope="module")
def judged():
    with shared_bench() as bench:

        def run(**faults):
            bench.forget_failures()
            with serving(model_behind(tiny.checkpoint(FAMILY), **faults)) as (address, _):
                found = compare_runners(bench, runner("transformers", FAMILY), at(address), [PICTURE])
                return diagnose(bench, found)["picture"]

        yield run


def second_best(rows):
    return rows.scatter(1, rows.argmax(1, keepdim=True), -1e4)


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({}, ["tokens", "logits", "generation"]),
        pytest.param({"top": 0, "tags": True}, ["tokens", "logits", "generation"], marks=slow),
        pytest.param({"top": None}, ["tokens", "generation"], marks=slow),
    ],
    ids=["all", "as OpenVINO Model Server", "no log probabilities"],
)
def test_a_sound_server_is_close_at_best(judged, options, seen):
    found = judged(**options)
    assert (found.verdict, [one.stage for one in found.stages if one.verdict.passes]) == ("close", seen)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"messages": lambda all_: [one for one in all_ if one["role"] != "system"]}, ("tokens", "system_prompt")),
        pytest.param({"picture": lambda one: one.resize((56, 56))}, ("processor", "picture_tokens"), marks=slow),
        pytest.param({"picture": lambda one: None}, ("placement", "picture_ignored"), marks=slow),
        pytest.param(
            {"messages": lambda all_: [{"role": "user", "content": "a"}, *all_]},
            ("tokens", "chat_template"),
            marks=slow,
        ),
        pytest.param({"logits": lambda rows: rows * 1.01, "top": 0}, ("logits", "unknown"), marks=slow),
        pytest.param({"picture": lambda one: one.rotate(180), "tags": True}, ("logits", "unknown"), marks=slow),
        pytest.param({"logits": second_best, "top": None}, ("generation", "unknown"), marks=slow),
    ],
    ids=["system", "size", "no picture", "template", "logits", "pixels", "choice"],
)
def test_a_fault_is_placed_by_what_the_server_shows(judged, fault, expected):
    assert judged(**fault).differences == [expected]


@slow
def test_the_key_reaches_the_server_and_no_file_or_output(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for status, reply in ((401, {"error": f"Wrong key: {KEY}"}), (200, completion(f"Your key is {KEY}"))):
        with serving(lambda *_, status=status, reply=reply: (status, reply, {})) as (address, requests):
            done = enabler(
                "compare", tiny.checkpoint(FAMILY), "--candidate", address, "--json", "--output-dir", tmp_path
            )
        assert done.returncode == (3 if status == 401 else 1)
        assert {one["key"] for one in requests} == {f"Bearer {KEY}"}
        written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert not any(KEY.encode() in content for content in (*written, (done.stdout + done.stderr).encode()))


def test_a_key_in_the_address_is_refused_and_not_repeated():
    for address in (f"http://me:{KEY}@127.0.0.1:1/v1", f"http://127.0.0.1:1/v1?key={KEY}", f"me:{KEY}@127.0.0.1:1"):
        done = enabler("compare", "model", "--candidate", address, "--json")
        assert done.returncode == 2 and KEY not in done.stdout + done.stderr


def test_neither_a_redirect_nor_a_proxy_takes_a_request_elsewhere(tmp_path, monkeypatch):
    with serving(lambda *_: (200, completion("hi"), {})) as (other, strayed):
        for name in ("HTTP_PROXY", "ALL_PROXY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, other.removesuffix("/v1"))
        with serving(lambda *_: (307, "", {"Location": f"{other}/chat/completions"})) as (address, requests):
            assert asked(tmp_path, address).failure.kind == "hang"
    assert (len(requests), strayed) == (1, [])


@pytest.mark.parametrize(("refusals", "kind"), [(2, None), pytest.param(99, "hang", marks=slow)])
def test_a_rate_limit_is_retried_a_few_times(tmp_path, refusals, kind):
    def respond(*_):
        return (429, {}, {"Retry-After-Ms": 1}) if len(requests) <= refusals else (200, completion("hi"), {})

    with serving(respond) as (address, requests):
        failure = asked(tmp_path, address).failure
    assert (failure and failure.kind, len(requests)) == (kind, min(refusals + 1, 4))


@slow
def test_a_server_that_does_not_answer_in_time_gives_no_verdict(tmp_path):
    with serving(lambda *_: (time.sleep(5), (200, completion("hi"), {}))[1]) as (address, requests):
        assert asked(tmp_path, address, timeout=1).failure.kind == "hang"
    assert len(requests) == 4


@slow
@pytest.mark.parametrize("reply", ["<html>", {"choices": []}, {"choices": [{"message": {"content": 5}}]}])
def test_a_reply_that_is_no_completion_gives_no_verdict(tmp_path, reply):
    with serving(lambda *_: (200, reply, {})) as (address, _):
        assert asked(tmp_path, address).failure.kind == "hang"


@slow
def test_a_server_is_asked_anew_in_each_run_and_for_less_if_it_refuses(tmp_path):
    def respond(_, body):
        return (400, {}, {}) if "top_logprobs" in body else (200, completion(str(len(requests))), {})

    with serving(respond) as (address, requests), Bench(tmp_path, progress=lambda _: None) as bench:
        texts = [bench.trace(at(address), TEXT).turns[0].text for _ in range(2)]
        bench.forget_failures()
        assert [*texts, bench.trace(at(address), TEXT).turns[0].text] == ["2", "2", "4"]


@slow
@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"tags": True}, "accepted"),
        ({"logits": second_best}, "rejected"),
        ({"picture": lambda one: one.resize((56, 56))}, "rejected"),
    ],
    ids=["sound", "other tokens", "smaller pictures"],
)
def test_evaluate_judges_a_server(tmp_path, options, verdict):
    Image.fromarray(card(168, 112).pixels()).save(tmp_path / "card.png")
    samples = [{"question": f"what is {n}", **({"image": "card.png"} if n % 2 else {})} for n in range(6)]
    (dataset := tmp_path / "data.json").write_text(json.dumps(samples))
    with serving(model_behind(tiny.checkpoint(FAMILY), **options)) as (address, requests):
        result = evaluate(
            tiny.checkpoint(FAMILY),
            dataset,
            candidate=address,
            max_new_tokens=5,
            min_top1_agreement=0.5,
            output_dir=tmp_path / "out",
        )
    record = result.as_dict()
    assert (result.verdict, record["kl_divergence"]) == (verdict, None)
    assert {one["body"]["model"] for one in requests if one["body"]} == {"tiny"}
    assert not list((tmp_path / "out").rglob("*.xml"))  # nothing was exported


@slow
def test_the_imitation_of_the_model_server_builds_its_own_prompt():
    probes = [TEXT, replace(PICTURE, turns=(replace(PICTURE.turns[0], earlier=()),))]
    with shared_bench() as bench:
        found = diagnose(bench, compare_runners(bench, runner("genai", FAMILY), runner("genai-server", FAMILY), probes))
    assert {one.probe.name: one.differences for one in found.probes} == {
        "text": [],
        "picture": [("tokens", "server_prompt")],
    }


@slow
@pytest.mark.parametrize("is_sound", [True, False])
def test_transformers_serve_with_smolvlm(tmp_path, is_sound):
    """Without splitting, a picture is one tile, which keeps this short."""
    source = resolve_model("HuggingFaceTB/SmolVLM-256M-Instruct").folder

    def changed(name, **settings):
        folder = shutil.copytree(source, tmp_path / name, copy_function=os.symlink)
        stored = json.loads((path := folder / "preprocessor_config.json").read_bytes())
        path.unlink()
        path.write_text(json.dumps(stored | settings))
        return folder

    model = changed("model", do_image_splitting=False)
    served = model if is_sound else changed("served", size={"longest_edge": 1024})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32", "--device", "cpu"]
    with (tmp_path / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "transformers.cli.transformers", "serve", served, *options], stdout=log, stderr=log
        )
    try:
        wait_until(lambda: server.poll() is not None or b"Uvicorn running" in (tmp_path / "server.log").read_bytes())
        assert server.poll() is None, (tmp_path / "server.log").read_text()
        Image.fromarray(card(512, 384).pixels()).save(picture := tmp_path / "card.png")
        address = f"http://127.0.0.1:{port}/v1"
        result = compare(
            model,
            images=[picture],
            candidate=address,
            served_model=served,
            max_new_tokens=6,
            output_dir=tmp_path / "out",
        )
    finally:
        server.kill()
        server.wait()
    print(result)
    expected = ("close", []) if is_sound else ("diverged", [("processor", "picture_tokens")])
    assert (result.verdict, result.comparison.probes[0].differences) == expected
