"""A system prompt, a conversation and videos in the steps."""

import json
from pathlib import Path

from PIL import Image

from enabler_utils.playbook.full_suite import runnable
from enabler_utils.playbook.gates import open_session
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.staleness import inputs_of
from enabler_utils.playbook.users_probes import image_step_probes
from enabler_utils.port.model_tests import VIDEO_TEST, write_model_tests
from enabler_utils.port.pytest_run import run_pytest
from enabler_utils.port.suite_entry import suite_entry
from enabler_utils.probes.suite import full_suite, video_suite
from support import tiny
from support.command import write_family
from support.video import frames, write_video

RUNNERS = {"reference": "prototype-paged", "candidate": "prototype"}


def session_for(tmp_path, **values):
    model = {"model_id": tiny.export("smolvlm"), "output_dir": tmp_path / "out"}
    return open_session(parse_parameters(model | RUNNERS | values))


def test_step_3_runs_them_and_is_stale_once_an_image_of_the_conversation_changes(tmp_path):
    first, second = map(Image.fromarray, frames(2))
    first.save(tmp_path / "a.png")
    write_video(tmp_path / "clip.mp4", frames(2))
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": [{"type": "image", "path": "a.png"}]}]))
    (tmp_path / "p.yaml").write_text("conversation: chat.json\nvideos: [clip.mp4]\nsystem_prompt: no\n")
    session = session_for(tmp_path, **read_parameter_file(tmp_path / "p.yaml"))
    probes = image_step_probes(session.parameters)
    assert [probe.name for probe in probes[3:]] == ["video-1", "conversation"]
    assert {probe.turns[0].earlier[0].parts for probe in probes} == {("no",)}
    before = inputs_of(session, 3)
    second.save(tmp_path / "a.png")
    assert [name for name, value in inputs_of(session, 3).items() if value != before[name]] == ["conversation"]


def test_the_suite_leaves_out_the_video_that_a_family_does_not_take(tmp_path):
    session = session_for(tmp_path, family_file=write_family(tmp_path / "family.py"))
    probes = [probe for probe in full_suite(session.export, 1) if probe.name in ("system-prompt", "video")]
    with session.bench:
        kept, (warning,), _ = runnable(session, probes)
    assert [probe.name for probe in kept] == ["system-prompt"]
    assert "(video)" in warning


def test_step_4_writes_the_video_tag_and_a_video_test_that_passes(tmp_path):
    files = session_for(tmp_path).export
    assert suite_entry(files, hub_id="", hosted_id="", transformers_version="4.57.6").video_tag == "<video>"
    written = write_model_tests(files.folder, tmp_path, video=video_suite(files, 1)[0].videos[0], **RUNNERS)
    assert written[-1].name == VIDEO_TEST
    run = run_pytest([Path(f"{written[-1]}::test_video_and_text_agree_with_the_reference[5]")], tmp_path)
    assert (run.passed, run.summary) == (True, "1 passed"), run.problems
