"""`enabler matrix` on real Dask clusters. No process here can use another address than 127.0.0.1."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import uuid
from collections import Counter
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

from enabler_utils.core.jobs.forking import SERVERS_VARIABLE
from enabler_utils.playbook.matrix.plan import read_matrix
from enabler_utils.playbook.matrix.task import WORKER_DIED, CellTask, Run
from enabler_utils.runners import identity
from enabler_utils.runners.runner import Runner
from support import tiny
from support.command import ROOT, enabler, marked_processes, start, wait_until, write_family
from support.tiny.copies import copy_of

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SHORT = {"probes": "survey"}
QUICK = {"reference": "prototype-paged", "candidate": "prototype", **SHORT}


@pytest.fixture
def env(tmp_path):
    search = [str(ROOT / "tests" / "support" / "loopback_only"), *filter(None, [os.environ.get("PYTHONPATH")])]
    sockets, mark = tmp_path / "sockets.txt", uuid.uuid4().hex
    sockets.touch()
    yield {**os.environ, "PYTHONPATH": os.pathsep.join(search), "TEST_SOCKETS": str(sockets), "TEST_MARK": mark}
    tried = set(sockets.read_text().splitlines()) - {"socket.bind ::1"}  # urllib3 asks whether IPv6 exists
    assert tried == {"socket.bind 127.0.0.1", "socket.connect 127.0.0.1"}


@pytest.fixture
def cluster(tmp_path, env):
    """A scheduler's address, and two workers that are processes of their own."""
    with contextlib.ExitStack() as stack:

        def dask(*arguments):
            command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
            process = stack.enter_context(
                subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, cwd=ROOT.anchor)
            )
            stack.callback(process.kill)
            return process

        known = tmp_path / "scheduler.json"
        scheduler = dask("scheduler", "--port", 0, "--scheduler-file", known)
        wait_until(lambda: known.exists() and known.read_text().endswith("}"))
        address = json.loads(known.read_text())["address"]
        options = ["--no-nanny", "--nthreads", 1, "--local-directory", tmp_path / "dask"]
        yield address, scheduler, [dask("worker", address, *options) for _ in range(2)]


def matrix(folder, **values):
    (folder / "m.json").write_text(json.dumps(values, default=str))
    return ["matrix", folder / "m.json", "--output-dir", folder / "out", "--junit", folder / "junit.xml"]


def cases(folder):
    """Each test case's problem, or None."""
    found = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return [next((problem for problem in case if problem.tag != "system-out"), None) for case in found]


def grid(folder):
    home = folder / "out" / "matrix" / "m"
    cells = BeautifulSoup((home / "index.html").read_text(encoding="utf-8"), "html.parser").select(".ve-cell")
    assert all((home / unquote(cell.a["href"])).is_file() for cell in cells)
    return [" ".join(part.text for part in cell.select("b, .ve-badge")) for cell in cells]


def report(folder):
    """Of the only cell."""
    home = folder / "out" / "matrix" / "m"
    (cell,) = json.loads((home / "results.json").read_bytes())["cells"]
    return (home / cell["outcome"]["reports"]["report"]).read_bytes()


def logged(folder):
    return [line for log in folder.glob("out/matrix/m/cells/*/logs/cell.log") for line in log.read_text().splitlines()]


def waiting_family(folder):
    """A sound family whose candidate says that it has begun, and then waits for the file `go`."""
    wait = (
        f"open({str(folder)!r} + f'/began-{{os.getpid()}}', 'w').close()\n"
        f"        while not os.path.exists({str(folder / 'go')!r}): time.sleep(0.05)"
    )
    return write_family(folder / "family" / "family.py", vision=wait)


def test_a_local_cluster_makes_each_export_and_reference_trace_once(tmp_path, env):
    values = {"model_id": [tiny.checkpoint("llava"), "./absent"], "candidate": ["genai", "genai-sdpa"], **SHORT}
    done = enabler(*matrix(tmp_path, **values), env=env)
    assert done.returncode == 1, done.stderr
    paged, sdpa, *absent = cases(tmp_path)
    assert (paged.tag, sdpa) == ("failure", None)
    assert "bos_token" in paged.get("message")
    assert [problem.tag for problem in absent] == ["error"] * 2
    assert grid(tmp_path) == ["diverged", "close", "blocked", "blocked"]

    made = Counter(
        line for line in logged(tmp_path) if line.startswith(("Exporting tiny", "optimum: ")) and " s: " not in line
    )
    assert len(made) >= 6
    assert set(made.values()) == {1}


def test_a_killed_worker_costs_one_cell_and_a_second_run_resumes(tmp_path, env, cluster):
    address, _, workers = cluster
    models = [copy_of(tiny.export("idefics3"), tmp_path / name) for name in ("one", "two", "three")]
    values = {"model_id": models, "family_file": waiting_family(tmp_path), **QUICK}
    command = [*matrix(tmp_path, **values), "--scheduler", address]
    with start(*command, env=env) as run:
        try:
            wait_until(lambda: len(list(tmp_path.glob("began-*"))) == 2)  # each worker is inside a cell
            assert [problem.tag for problem in cases(tmp_path)] == ["error"] * 3
            workers[0].kill()
            workers[0].wait()
        finally:
            (tmp_path / "go").touch()
        _, said = run.communicate(timeout=300)
    assert run.returncode == 3, said
    (lost,) = [problem for problem in cases(tmp_path) if problem is not None]
    assert lost.get("message") == WORKER_DIED

    again = enabler(*command, env=env)
    assert again.returncode == 0, again.stderr
    cells = json.loads((tmp_path / "out/matrix/m/results.json").read_bytes())["cells"]
    assert sorted(cell["outcome"]["reused"] for cell in cells) == [False, True, True]
    assert sorted(grid(tmp_path)) == ["match", "match", "match was blocked"]


@pytest.mark.slow
def test_a_cell_runs_again_once_an_input_has_changed(tmp_path, env):
    family = write_family(tmp_path / "family" / "family.py")
    command = matrix(tmp_path, model_id=tiny.checkpoint("idefics3"), family_file=family, **SHORT)
    assert enabler(*command, env=env).returncode == 0
    first = report(tmp_path)
    write_family(family, vision="pixels = pixels * 2")
    done = enabler(*command, env=env)
    assert (done.returncode, grid(tmp_path)) == (1, ["diverged was match"])
    assert "match -> diverged (image: " in done.stdout
    write_family(family)
    assert (enabler(*command, env=env).returncode, report(tmp_path)) == (0, first)  # the stored row, with its own page


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["command", "scheduler"])
def test_no_cell_outlives_its_run(tmp_path, env, cluster, victim):
    address, scheduler, workers = cluster
    values = {"model_id": tiny.export("idefics3"), "family_file": waiting_family(tmp_path), **QUICK}
    with start(*matrix(tmp_path, **values), "--scheduler", address, env=env) as run:
        (began,) = wait_until(lambda: list(tmp_path.glob("began-*")))
        (run if victim == "command" else scheduler).terminate()
        _, said = run.communicate(timeout=120)
    assert run.returncode == (130 if victim == "command" else 3), said
    assert [problem.tag for problem in cases(tmp_path)] == ["error"]
    runner = int(began.name.removeprefix("began-"))
    wait_until(lambda: runner not in {process.pid for process in marked_processes(env["TEST_MARK"])}, 30)
    assert victim == "scheduler" or [worker.poll() for worker in workers] == [None, None]


def test_ctrl_c_ends_a_local_cluster_and_its_cells_quietly(tmp_path, env):
    def as_in_a_terminal():  # which sends Ctrl-C to the whole process group
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    values = {"model_id": tiny.export("idefics3"), "family_file": waiting_family(tmp_path), **QUICK}
    with start(*matrix(tmp_path, **values), env=env | {SERVERS_VARIABLE: ""}, preexec_fn=as_in_a_terminal) as run:
        wait_until(lambda: list(tmp_path.glob("began-*")))
        os.killpg(run.pid, signal.SIGINT)
        _, said = run.communicate(timeout=120)
    assert (run.returncode, "Traceback" in said, "distributed" in said) == (130, False, False), said
    wait_until(lambda: not marked_processes(env["TEST_MARK"]), 30)


def test_a_worker_that_does_not_see_the_output_folder_says_so(tmp_path):
    matrix(tmp_path, model_id="a/b")
    (cell,) = read_matrix(tmp_path / "m.json")
    outcome = CellTask(Run(tmp_path / "elsewhere", "run"), cell)()
    assert outcome.verdict == "blocked" and str(tmp_path / "elsewhere") in outcome.summary
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS does not say which processor it has")
def test_hosts_share_traces_unless_their_processor_differs_or_an_accelerator_runs(monkeypatch):
    runners = [Runner("genai", tiny.export("llava"), device) for device in ("CPU", "GPU")]
    here = [runner.fingerprint() for runner in runners]
    monkeypatch.setattr(platform, "node", lambda: "another-host")
    identity._processor.cache_clear()
    assert [runner.fingerprint() == known for runner, known in zip(runners, here, strict=True)] == [True, False]
    monkeypatch.setattr(identity, "_processor", lambda: ["another processor"])
    assert runners[0].fingerprint() != here[0]


@pytest.mark.slow
def test_with_a_dataset_each_cell_is_evaluated(tmp_path, env):
    samples = [{"messages": [{"role": "user", "content": f"Count to {number}."}]} for number in range(12)]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, samples)))
    values = {"weight_format": ["fp32", "int4"], "dataset": "data.jsonl", "max_kl_divergence": 1e-7}
    done = enabler(*matrix(tmp_path, model_id=tiny.checkpoint("llava"), **values), env=env)
    assert (done.returncode, grid(tmp_path)) == (1, ["accepted", "rejected"]), done.stderr
    assert "KL divergence" in cases(tmp_path)[1].text
    assert sum(line.startswith("Running transformers") for line in logged(tmp_path)) == 1


@pytest.mark.slow
def test_the_full_suite_finds_what_the_quick_probes_miss(tmp_path, env):
    values = {"candidate": "genai", "probes": "full", "full_suite_on": "model", "max_new_tokens": 2}
    done = enabler(*matrix(tmp_path, model_id=tiny.export("llava"), **values), env=env)
    assert (done.returncode, grid(tmp_path)) == (1, ["diverged"]), done.stderr
    findings = cases(tmp_path)[0].text.splitlines()
    assert any("bos_token at tokens" in line for line in findings)
    assert not [line for line in findings if line.startswith(("text-1", "image-1"))]


def test_an_ir_folder_with_other_weight_formats_is_refused_and_leaves_no_green_junit_file(tmp_path):
    (tmp_path / "junit.xml").write_text('<testsuite><testcase name="of the last run"/></testsuite>')
    done = enabler(*matrix(tmp_path, model_id=tiny.export("llava"), weight_format=["fp32", "int4"], **SHORT))
    assert (done.returncode, "weight_format" in done.stderr) == (2, True)
    assert [problem.tag for problem in cases(tmp_path)] == ["error"]
