"""Copies of the first release's notebooks, executed by papermill against today's library."""

import subprocess
import sys

from support.command import checkpoint, idefics3, workspace
from support.released import RELEASE


def test_all_five_run_and_pass(tmp_path):
    out = tmp_path / "out"
    parameters = ["-p", "model_id", idefics3(), "-p", "output_dir", out, "-p", "max_new_tokens", 2]
    notebooks = sorted(RELEASE.glob("notebooks/*.ipynb"))
    assert len(notebooks) == 5
    for step, notebook in enumerate(notebooks, 1):
        command = [sys.executable, "-m", "papermill", notebook, notebook.name, *parameters]
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr[-3000:]
        assert checkpoint(out, step)["status"] == "passed"

    # A step that had been run again by a later one's gate would have left today's notebook here.
    assert not list(workspace(out).glob("*.ipynb"))
    assert (tmp_path / "03_image_text.ipynb").read_text(encoding="utf-8").count("image/") >= 6
    assert "prototype verified, GenAI port pending" in (workspace(out) / "index.html").read_text(encoding="utf-8")
