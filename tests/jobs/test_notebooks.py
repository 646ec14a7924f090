"""Notebooks as `enabler run` executes them."""

import json
import signal
import subprocess
import sys
import uuid

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.playbook.kernel import run_notebook
from enabler_utils.playbook.papermill_child import RunNotebook
from support.command import ROOT, marked_processes, wait_until


def request(folder, *cells):
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=list(map(new_code_cell, cells)), metadata=metadata), folder / "in.ipynb")
    (scratch := folder / uuid.uuid4().hex).mkdir()
    return RunNotebook(folder / "in.ipynb", folder / "{out}.ipynb", "title", None, {}, scratch)


def printed(path):
    return [output.text.strip() for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]


def test_it_runs_on_this_interpreter_shows_progress_and_keeps_no_token(tmp_path, monkeypatch, capsys):
    (registered := tmp_path / "kernels" / "python3").mkdir(parents=True)
    (registered / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    progress = "from enabler_utils.core.progress import announce; announce('halfway')"
    asked = request(tmp_path, "import sys; print(sys.executable)", "print('hf_' + 'a' * 30)", progress)
    assert run_notebook(asked, tmp_path / "log") is None
    assert printed(asked.executed) == [sys.executable, "[token]"] and "halfway" in capsys.readouterr().err


def test_an_edited_notebook_is_kept_and_an_untouched_one_is_replaced(tmp_path):
    for number in (1, 2):
        run_notebook(asked := request(tmp_path, f"print({number})"), tmp_path / "log")
    assert not list(tmp_path.glob("*.kept-*"))
    asked.executed.write_text(edited := asked.executed.read_text().replace("print(2)", "my_own_idea"))
    run_notebook(request(tmp_path, "print(3)"), tmp_path / "log")
    assert [path.read_text() for path in tmp_path.glob("*.kept-*/*")] == [edited] and printed(asked.executed) == ["3"]


def test_a_dead_kernel_leaves_what_had_run(tmp_path):
    asked = request(tmp_path, "print('before')", "import os; os.kill(os.getpid(), 9)")
    error = run_notebook(asked, tmp_path / "log")
    assert (error.name, error.rendered, printed(asked.executed)) == ("DeadKernelError", True, ["before"])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_hung_child_of_the_kernel_ends_with_the_run(tmp_path, how):
    hang = "open('hanging', 'w').close() or __import__('ctypes').PyDLL(None).sleep(600)"
    cell = (
        "from pathlib import Path; from enabler_utils.core.jobs.connection import Connection\n"
        "from support.evaluating import Evaluate\n"
        f"Connection(Path('inner'), preloads=('json',)).call(Evaluate({hang!r}), lambda _: None)"
    )
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pathlib import PosixPath; from enabler_utils.playbook.kernel import *\n"
        f"run_notebook({request(tmp_path, cell)!r}, Path('log'))"
    )
    variables = child_environment(
        [ROOT / "tests"], {"TEST_MARK": (mark := uuid.uuid4().hex), "ENABLER_FORK_SERVERS": ""}
    )
    with subprocess.Popen([sys.executable, "-c", script], env=variables, cwd=tmp_path) as command:
        wait_until((tmp_path / "hanging").exists)
        command.send_signal(how)
    wait_until(lambda: not marked_processes(mark), 30)
