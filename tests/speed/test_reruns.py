"""What a rerun leaves out cannot have changed."""

import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from enabler_utils.picture_store import PICTURES_VARIABLE, stored_picture
from enabler_utils.playbook import staleness
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from support import tiny
from support.command import checkpoint, enabler, idefics3, workspace, write_family


def figure(value=1.0, pixel=0, title="a", unit="s", top=None):
    made = Figure(layout="constrained")
    left, right = made.subplots(1, 2)
    left.plot([0, 1], [2, value])
    left.set(title=title, yscale="log", ylim=(None, top))
    left.xaxis.set_major_formatter(lambda tick, _: f"{tick} {unit}")
    right.imshow(np.array([[pixel, 1], [2, 3]]))
    return made


def test_a_plot_is_drawn_again_if_anything_in_it_differs(tmp_path, monkeypatch):
    monkeypatch.setenv(PICTURES_VARIABLE, str(tmp_path))

    def picture(drawn, **changes):
        return stored_picture(figure(**changes), lambda: (drawn, "image/png"))[0]

    assert (picture(b"first"), picture(b"second")) == (b"first", b"first")
    for change in ({"value": 1 + 1e-12}, {"pixel": 1}, {"title": "b"}, {"unit": "ms"}, {"top": 9}):
        assert picture(b"new", **change) == b"new", change
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes().replace(b"image/png", b"image/gif"))
    assert picture(b"mended") == b"mended"


@pytest.mark.parametrize(
    ("edited", "first_stale"),
    [
        ("families/idefics3/prototype.py", 2),
        ("diagnosis/diagnose.py", 2),
        ("playbook/steps/image_text.py", 2),
        ("playbook/steps/design.py", 1),
        ("families/idefics3/__init__.py", 1),
        ("storage.py", 1),
    ],
)
def test_an_edit_to_our_code_voids_the_steps_that_it_can_change(tmp_path, monkeypatch, edited, first_stale):
    package = shutil.copytree(staleness._PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(staleness, "_PACKAGE", package)
    session = Session(parse_parameters({"model_id": str(tiny.checkpoint("idefics3")), "output_dir": tmp_path / "out"}))
    before, software = (
        {step: staleness.inputs_of(session, step) for step in (1, 2, 3)},
        staleness.Inputs(session).software,
    )
    with (package / edited).open("a") as file:
        file.write("# edited\n")
    assert [step for step in before if staleness.inputs_of(session, step) != before[step]] == [*range(first_stale, 4)]
    assert staleness.Inputs(session).software != software  # so no kernel that has the old code runs another step


def test_after_an_edit_one_worker_serves_steps_2_and_3_and_has_the_new_code(tmp_path):
    out, workers = tmp_path / "out", tmp_path / "workers.txt"
    note = f"print(os.getpid(), file=open({str(workers)!r}, 'a'))"
    family = write_family(tmp_path / "family" / "f.py", text=note)
    arguments = ["run", idefics3(), "--steps", "1-3", "--output-dir", out, "-p", "family_file", family]
    assert enabler(*arguments, "-p", "max_new_tokens", 2).returncode == 0

    workers.unlink()
    write_family(family, vision="pixels = pixels * (1 + 2.0**-22)", text=note)
    done = enabler(*arguments, "-p", "max_new_tokens", 2)
    assert (done.returncode, "prototype: text-1" in done.stderr, "prototype: image-1" in done.stderr) == (0, True, True)
    assert len(set(workers.read_text().split())) == 1
    assert not list(workspace(out).glob(".scratch/*/"))

    write_family(family, vision="pixels = pixels * 1.1")
    assert enabler(*arguments, "-p", "max_new_tokens", 2).returncode == 1
    assert checkpoint(out, 3)["comparisons"][0]["first_divergence"]["stage"] == "processor"
