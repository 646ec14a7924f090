"""The faults of docs/families.md, each shown by running the script that was written for it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from enabler_utils.playbook.reproducing import NothingToReproduce, write_reproduction
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Picture, Probe, Turn
from support import altered_export, tiny

SECRET = "the salary of Ada"
BACK_ENDS = {"reference": "genai", "candidate": "genai-sdpa"}


def holiday(width, height, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return Picture("holiday.png", pixels.copy)


def chat():
    turns = [(holiday(112, 112), SECRET), ("more",), (holiday(112, 112, 1), "and this"), ("thanks",)]
    return Probe("chat", tuple(Turn(parts, 3) for parts in turns), chat=True)


def assert_nothing_private(folder, session):
    words = [SECRET, "holiday", str(session.original.folder), str(session.parameters.output_dir), f"{Path.home()}/"]
    weights = (session.original.folder / "openvino_language_model.bin").read_bytes()
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        assert content != weights and not [word for word in words if word.encode() in content], path
    for path in folder.glob("*.png"):
        pixels = np.array(Image.open(path))
        assert any(np.array_equal(pixels, card(*pixels.shape[1::-1], seed).pixels()) for seed in range(4))


def assert_no_difference(done):
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["No difference"]), done.stdout + done.stderr


def edit(folder, old, new):
    script = folder / "reproduce.py"
    assert old in script.read_text()
    script.write_text(script.read_text().replace(old, new))


def test_rounding_of_a_size_shrinks_to_a_smaller_tie_on_a_twin(compared, run_script, tmp_path):
    probe = Probe.ask("photo", holiday(350, 350), SECRET, max_new_tokens=4)
    session, comparison = compared("qwen2_vl", probe, candidate="genai")
    folder = write_reproduction(session, comparison, tmp_path / "bug")
    assert_nothing_private(folder, session)
    report = (folder / "report.md").read_text()
    assert "`size_rounding`" in report and "openvino-genai 20" in report and "optimum-intel 2" in report
    assert Image.open(folder / "picture-1.png").size == (70, 70)

    done = run_script(folder.rename(tmp_path / "moved"))
    theirs, ours = (int(line.split(": ")[1].split()[0]) for line in done.stdout.splitlines()[:2])
    assert (done.returncode, ours - theirs) == (1, 3 * 3 - 2 * 2)
    assert done.stdout.strip() in report


@pytest.mark.slow
def test_positions_in_a_chat_need_two_turns(compared, run_script, tmp_path):
    session, comparison = compared("qwen2_vl", chat(), **BACK_ENDS)
    folder = write_reproduction(session, comparison, tmp_path)
    assert_nothing_private(folder, session)
    report = (folder / "report.md").read_text()
    assert "`position_counter`" in report and "Chat turn 2" in report and "Chat turn 3" not in report
    assert len(list(folder.glob("*.png"))) == 1
    done = run_script(folder)
    assert done.returncode == 1, done.stderr

    edit(folder, "TURNS = [\n", "TURNS = [([HERE / 'picture-1.png', 'hi'], 2)]\n_ = [\n")
    assert_no_difference(run_script(folder))


@pytest.fixture
def with_wrong_embeddings(compared, tmp_path):
    """A fault in the user's own files, which no twin has."""
    wrong = altered_export.with_graph(
        tiny.export("llava"), tmp_path / "my model", "text_embeddings", altered_export.scaled_output(1.5)
    )
    probe = Probe.ask("text", SECRET, max_new_tokens=4)
    return wrong, *compared("llava", probe, reference="genai", candidate="genai", candidate_model=wrong)


def test_without_a_twin_the_script_takes_the_models(with_wrong_embeddings, run_script, tmp_path):
    wrong, session, comparison = with_wrong_embeddings
    folder = write_reproduction(session, comparison, tmp_path / "bug")
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["report.md", "reproduce.py"]
    assert_nothing_private(folder, session)
    assert "python reproduce.py EXPORT OTHER_EXPORT" in (folder / "report.md").read_text()
    sound = tiny.export("llava")
    assert run_script(folder, sound, wrong).returncode == 1
    assert_no_difference(run_script(folder, sound, sound))
    assert run_script(folder, sound, tmp_path).returncode == 2  # a crash is no difference

    write_reproduction(session, comparison, folder, include_my_files=True)
    name = "openvino_text_embeddings_model.bin"
    assert (folder / "other_export" / name).read_bytes() == (wrong / name).read_bytes()
    assert run_script(folder).returncode == 1


def test_a_match_has_nothing_to_reproduce(compared, tmp_path):
    session, comparison = compared("llava", Probe.ask("text", "hi", max_new_tokens=2), **BACK_ENDS)
    with pytest.raises(NothingToReproduce, match="is match"):
        write_reproduction(session, comparison, tmp_path / "bug")
    assert not (tmp_path / "bug").exists()


def test_a_fault_of_the_prototype_goes_to_no_library(compared, tmp_path):
    wrong = altered_export.with_settings(tiny.export("idefics3"), tmp_path / "wrong", image_mean=[0.1, 0.2, 0.3])
    probe = Probe.ask("image", card(64, 64), "hi", max_new_tokens=1)
    session, comparison = compared(
        "idefics3", probe, reference="prototype", candidate="prototype-paged", candidate_model=wrong
    )
    with pytest.raises(NothingToReproduce, match="prototype"):
        write_reproduction(session, comparison, tmp_path / "bug")


@pytest.mark.slow
def test_the_resize_filter_is_gone_with_the_other_preprocessing(compared, run_script, tmp_path):
    probe = Probe.ask("photo", holiday(90, 301), SECRET, max_new_tokens=4)
    session, comparison = compared("qwen2_vl", probe, candidate="genai")
    folder = write_reproduction(session, comparison, tmp_path)
    assert_nothing_private(folder, session)
    assert "`resize_filter`" in (folder / "report.md").read_text()
    done = run_script(folder)
    assert done.returncode == 1, done.stderr
    assert_no_difference(run_script(folder, VISION_PREPROCESS="CPP"))


@pytest.mark.slow
def test_the_second_bos_of_a_chat_is_gone_on_sdpa(compared, run_script, tmp_path):
    session, comparison = compared("llava", chat(), candidate="genai")
    folder = write_reproduction(session, comparison, tmp_path)
    assert_nothing_private(folder, session)
    report = (folder / "report.md").read_text()
    assert "`bos_token`" in report and "Chat turn 1: 'hi'" in report and "Chat turn 2" not in report
    done = run_script(folder)
    assert done.returncode == 1, done.stderr
    edit(folder, "extensions=[Tap]", "extensions=[Tap], ATTENTION_BACKEND='SDPA'")
    assert_no_difference(run_script(folder))
