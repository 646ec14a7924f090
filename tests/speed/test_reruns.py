"""What a rerun leaves out cannot have changed."""

import shutil

from enabler_utils.core.store import code
from enabler_utils.playbook import staleness
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from support import tiny
from support.command import checkpoint, enabler, idefics3, workspace, write_family


def test_an_edit_to_our_code_voids_every_step(tmp_path, monkeypatch):
    package = shutil.copytree(code.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "PACKAGE", package)
    session = Session(parse_parameters({"model_id": str(tiny.checkpoint("idefics3")), "output_dir": tmp_path / "out"}))
    for edited in ("families/idefics3/prototype.py", "core/storage.py", "report/page.css"):
        before = {step: staleness.inputs_of(session, step) for step in (1, 2, 3)}
        with (package / edited).open("a") as file:
            file.write("# edited\n")
        assert [step for step in before if staleness.inputs_of(session, step) != before[step]] == [1, 2, 3], edited


def test_after_an_edit_steps_2_and_3_run_the_new_code(tmp_path):
    out, family = tmp_path / "out", write_family(tmp_path / "family" / "f.py")
    arguments = ["run", idefics3(), "--steps", "1-3", "--output-dir", out, "-p", "family_file", family]
    assert enabler(*arguments, "-p", "max_new_tokens", 2).returncode == 0

    write_family(family, vision="pixels = pixels * 1.1")
    done = enabler(*arguments, "-p", "max_new_tokens", 2)
    assert (done.returncode, "prototype: text-1" in done.stderr) == (1, True)
    assert checkpoint(out, 3)["comparisons"][0]["first_divergence"]["stage"] == "processor"
    assert not list(workspace(out).glob(".scratch/*/"))
