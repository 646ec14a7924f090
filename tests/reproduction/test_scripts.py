"""Each thing that a script can watch, on GenAI's two back ends, and what is kept out of the folder."""

import ast
from dataclasses import dataclass, replace

import pytest
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.playbook.reproducing import write_reproduction
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Picture, Probe, Turn
from enabler_utils.report.reproduction.folder import check_target, copy_model, publish
from enabler_utils.report.reproduction.script import Model, picture_files, render, script_text, sides_of
from enabler_utils.report.reproduction.shrinking import plain, shrink
from enabler_utils.report.reproduction.witness import Witness
from enabler_utils.report.reproduction.writing import Draft, write
from enabler_utils.report.wording import without_paths
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from support import tiny
from support.bench import runner, shared_bench

HOSTILE = '"""\'\\\n```\n{{ 7 * 7 }} <script>\u202e__import__("os")._exit(7) #'
CHAT = Probe("chat", (Turn((card(56, 56), "hi"), 2), Turn(("and", card(56, 56, 1), "this"), 2)), chat=True)


def back_ends(family, probe):
    with shared_bench() as bench:
        return compare_runners(bench, runner("genai", family), runner("genai-sdpa", family), [probe])


@pytest.mark.parametrize(
    ("kind", "tap", "status"),
    [
        ("ids", ("text_embeddings", "input"), 0),
        ("pixels", ("vision_embeddings", "hidden_states"), 0),
        ("inputs_embeds", ("language", "inputs_embeds"), 0),
        ("logits", ("language", "logits"), 1),
        ("error", None, 0),
    ],
)
def test_wrong_positions_show_only_where_they_have_an_effect(kind, tap, status, run_script, tmp_path):
    sides = sides_of(Comparison(runner("genai", "qwen2_vl"), runner("genai-sdpa", "qwen2_vl"), ()), included=False)
    (tmp_path / "reproduce.py").write_text(script_text(sides, CHAT, Witness(kind, kind, tap, 1e-4, only_end=True)))
    for name, picture in picture_files(CHAT).items():
        Image.fromarray(picture.pixels()).save(tmp_path / name)
    done = run_script(tmp_path, tiny.export("qwen2_vl"))
    assert done.returncode == status, done.stdout + done.stderr


def test_an_exception_is_shown_and_the_users_text_stays_text(run_script, tmp_path):
    comparison = back_ends("qwen3_vl", Probe.ask("text", HOSTILE, max_new_tokens=1))
    advice = write(Draft(comparison, False, False, "", []), tmp_path / "bug", tmp_path / "log", 300)
    assert any("YOUR PROMPT" in sentence for sentence in advice)
    script = ast.parse((tmp_path / "bug/reproduce.py").read_bytes())
    assert HOSTILE in [node.value for node in ast.walk(script) if isinstance(node, ast.Constant)]
    assert f"````text\nRequest 1: {HOSTILE!r}" in (tmp_path / "bug/report.md").read_text(encoding="utf-8")
    done = run_script(tmp_path / "bug", tiny.export("qwen3_vl"))
    assert done.returncode == 1 and "GenAI (SDPA): raises" in done.stdout


@pytest.mark.parametrize("asked", [False, True])
def test_a_picture_of_the_user_goes_in_only_if_they_ask(asked, run_script, tmp_path):
    mine = Picture("card 56x56", lambda: 255 - card(56, 56).pixels())
    comparison = back_ends("qwen2_vl", replace(CHAT, turns=(Turn(("hi",), 1), Turn((mine, "hi"), 1))))
    write(Draft(comparison, True, asked, "", []), tmp_path / "bug", tmp_path / "log", 300)
    assert (tmp_path / "bug/picture-1.png").exists() == asked
    done = run_script(tmp_path / "bug")
    assert (done.returncode, "picture-1.png is missing" in done.stderr) == ((1, False) if asked else (2, True))


def test_shrinking_stops_at_its_limit_and_keeps_only_the_same_fault():
    [start], [sound] = (back_ends("qwen2_vl", probe).probes for probe in (CHAT, replace(CHAT, turns=CHAT.turns[:1])))
    asked = []
    geometry = geometry_of(runner("genai", "qwen2_vl").files)
    assert shrink(start, lambda probe: asked.append(probe) or sound, geometry, most_runs=3) is start
    assert len(asked) == 3


def test_a_feature_that_no_script_has_is_noticed():
    @dataclass(frozen=True)
    class WithSound(Probe):
        sound: str = "bell"

    assert plain(CHAT) == CHAT
    assert plain(richer := WithSound("chat", CHAT.turns)) != richer


def _publish(tmp_path, **files):
    (staging := tmp_path / "staging").mkdir(exist_ok=True)
    for name, text in files.items():
        (staging / name).write_text(text)
    publish(staging, tmp_path / "bug")


def test_only_untouched_files_of_an_earlier_reproduction_are_replaced(tmp_path):
    _publish(tmp_path, report="first", picture="first")
    _publish(tmp_path, report="second")
    assert {path.name: path.read_text() for path in (tmp_path / "bug").glob("[!.]*")} == {"report": "second"}
    (tmp_path / "bug/report").write_text("my words")
    with pytest.raises(BadInput, match="edited"):
        _publish(tmp_path, report="third")
    assert (tmp_path / "bug/report").read_text() == "my words"


def test_a_folder_that_cannot_be_used_is_refused_before_any_work(compared, tmp_path):
    session, comparison = compared("qwen2_vl", CHAT, reference="genai", candidate="genai-sdpa")
    (tmp_path / "reproduce.py").write_text("mine")
    targets = {
        tmp_path: "no part of a reproduction",
        tmp_path / "reproduce.py" / "bug": "is a file",
        session.original.folder / "bug": "inside the model's folder",
    }
    for target, message in targets.items():
        with pytest.raises(BadInput, match=message):
            write_reproduction(session, comparison, target)
    with pytest.raises(BadInput, match="Did you mean 'chat'"):
        write_reproduction(session, comparison, tmp_path / "new", probe="chats")
    assert (tmp_path / "reproduce.py").read_text() == "mine" and check_target(tmp_path / "new") == []


def test_paths_leave_messages_and_model_files(tmp_path):
    text = f"cannot open '{tmp_path}/my models/a.xml' or /srv/ada/b.bin; see src/cpp/clip.cpp, 70 / 28 and </s>"
    assert without_paths(text, [tmp_path / "my models"]) == (
        "cannot open '…/a.xml' or …/b.bin; see src/cpp/clip.cpp, 70 / 28 and </s>"
    )
    (tmp_path / "config.json").write_text('{"_name_or_path": "/srv/ada/model", "eos": "/"}')
    (tmp_path / "twin.json").write_text('{"origin": "/srv/ada/model"}')
    copy_model(tmp_path, tmp_path / "copy")
    assert [path.read_text() for path in (tmp_path / "copy").iterdir()] == ['{"_name_or_path": "", "eos": "/"}']


def test_the_folder_of_a_cache_stays_out_of_the_script():
    side = replace(runner("genai", "llava"), properties={"CACHE_DIR": "/srv/ada/cache", "NUM_STREAMS": "1"})
    text = script_text(sides_of(Comparison(side, side, ()), included=False), CHAT, Witness("answer", "the answer"))
    assert "NUM_STREAMS" in text and "/srv/ada" not in text


def test_a_script_of_serving_that_fails_does_not_claim_a_difference(run_script, tmp_path):
    unused = dict.fromkeys(("scheduler", "adapter", "alpha", "streamed", "batching", "lookup"))
    models = [Model("model", "the export", tmp_path, included=False)]
    text = render("serving.py", models=models, pictures=[], properties={}, requests=[], **unused)
    (tmp_path / "reproduce.py").write_text(text)
    assert [run_script(tmp_path, folder).returncode for folder in (tmp_path / "no such model", tmp_path)] == [2, 2]
