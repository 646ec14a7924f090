"""What a rerun leaves out cannot have changed."""

import shutil
from contextlib import closing

import nbformat
import pytest

from enabler_utils.playbook import kernel, staleness
from enabler_utils.playbook.papermill_child import RunNotebook
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from support import tiny
from support.command import checkpoint, enabler, idefics3, workspace, write_family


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
    before = {step: staleness.inputs_of(session, step) for step in (1, 2, 3)}
    with (package / edited).open("a") as file:
        file.write("# edited\n")
    assert [step for step in before if staleness.inputs_of(session, step) != before[step]] == [*range(first_stale, 4)]


@pytest.mark.parametrize("edited", [False, True])
def test_a_kernel_that_started_before_an_edit_runs_no_notebook(tmp_path, monkeypatch, edited):
    (ours := tmp_path / "package" / "ours.py").parent.mkdir()
    ours.touch()
    monkeypatch.setattr(kernel, "_PACKAGE", ours.parent)
    source, executed = tmp_path / "in.ipynb", tmp_path / "out.ipynb"
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    cell = nbformat.v4.new_code_cell("import os; print(os.getppid())")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=metadata), source)
    with closing(kernel.Kernel(last_step=1)) as shared:
        early = shared.start().child._child.process.pid
        if edited:
            ours.write_text("# edited")
        assert shared.run(RunNotebook(source, executed, "title", None, {}), tmp_path / "log") is None
    assert (int(nbformat.read(executed, 4).cells[-1].outputs[0].text) != early) == edited


def test_after_an_edit_steps_2_and_3_run_the_new_code(tmp_path):
    out, family = tmp_path / "out", write_family(tmp_path / "family" / "f.py")
    arguments = ["run", idefics3(), "--steps", "1-3", "--output-dir", out, "-p", "family_file", family]
    assert enabler(*arguments, "-p", "max_new_tokens", 2).returncode == 0

    write_family(family, vision="pixels = pixels * (1 + 2.0**-22)")
    done = enabler(*arguments, "-p", "max_new_tokens", 2)
    assert (done.returncode, "prototype: text-1" in done.stderr, "prototype: image-1" in done.stderr) == (0, True, True)
    assert not list(workspace(out).glob(".scratch/*/"))

    write_family(family, vision="pixels = pixels * 1.1")
    assert enabler(*arguments, "-p", "max_new_tokens", 2).returncode == 1
    assert checkpoint(out, 3)["comparisons"][0]["first_divergence"]["stage"] == "processor"
