"""Whatever happens to a run, the next one recovers, nothing passes falsely, and no child is left behind."""

import json
import os
import random
import resource
import shutil
import signal
import time
import uuid

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

from enabler_utils.core.jobs.forking import SERVERS_VARIABLE
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import standing
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner
from support.command import (
    QUICK,
    ROOT,
    checkpoint,
    enabler,
    idefics3,
    marked_processes,
    start,
    wait_until,
    workspace,
    write_family,
)
from support.reports import parsed

CARD = ROOT / "params" / "card-350x350.png"


@pytest.fixture
def mark(monkeypatch):
    """Every process started by the test carries it, and none may remain."""
    idefics3()  # this may start a fork server of the tests, which must not carry the mark
    value = uuid.uuid4().hex
    monkeypatch.setenv("TEST_MARK", value)
    monkeypatch.delenv(SERVERS_VARIABLE, raising=False)  # each command then has its own, as a user's does
    yield value
    wait_until(lambda: not marked_processes(value), 30)


def hanging_family(tmp_path):
    """Hangs in native code that holds the interpreter lock, once it has said so."""
    signal_file = tmp_path / "hanging"
    hang = f"open({str(signal_file)!r}, 'w').close(); __import__('ctypes').PyDLL(None).sleep(600)"
    return write_family(tmp_path / "family" / "f.py", text=hang), signal_file


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("print('last words', flush=True); os.abort()", "crash"),
        pytest.param("print('last words', flush=True); time.sleep(600)", "hang", marks=pytest.mark.slow),
    ],
)
def test_a_crash_or_hang_costs_one_probe(tmp_path, mark, fault, kind):
    family = write_family(tmp_path / "family" / "f.py", vision=fault)
    probes = [Probe.ask("image", card(40, 30), "a", max_new_tokens=2), Probe.ask("text", "b", max_new_tokens=2)]
    reference, candidate = runner("prototype", "idefics3"), runner("prototype", "idefics3", family_file=family)
    with Bench(tmp_path / "bench", timeout=15 if kind == "hang" else 300) as bench:
        comparison = compare_runners(bench, reference, candidate, probes)
    assert [compared.verdict for compared in comparison.probes] == ["blocked", "match"]
    failure = comparison["image"].candidate.failure
    assert (comparison.verdict, failure.kind, "last words" in failure.log) == ("blocked", kind, True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_stopping_the_command_stops_a_hung_worker(tmp_path, mark, how):
    family, hanging = hanging_family(tmp_path)
    arguments = ["compare", idefics3(), *QUICK, "-p", "family_file", family, "--output-dir", tmp_path / "out"]
    # A shell starts its background jobs with Ctrl-C ignored, and their children would inherit that.
    process = start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(hanging.exists)
    assert len(marked_processes(mark)) > 1
    process.send_signal(how)
    _, errors = process.communicate(timeout=30)
    if how == signal.SIGINT:
        assert (process.returncode, "Interrupted" in errors, "Traceback" in errors) == (130, True, False)


def test_a_kernel_interrupt_stops_the_worker_and_the_cell_can_run_again(tmp_path, mark):
    family, hanging = hanging_family(tmp_path)
    options = {"reference": "prototype-paged", "family_file": str(family), "output_dir": str(tmp_path / "out")}
    cell = f"import enabler_utils; assert enabler_utils.compare({str(idefics3())!r}, **{options!r}).verdict == 'match'"
    manager, client = start_new_kernel()
    try:
        client.execute(cell)
        wait_until(hanging.exists)
        manager.interrupt_kernel()
        # A kernel that was slow to start also answers the client's repeated greetings.
        replies = iter(lambda: client.get_shell_msg(timeout=60), None)
        reply = next(reply for reply in replies if reply["msg_type"] == "execute_reply")
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        wait_until(lambda: len(marked_processes(mark)) == 1, 30)
        write_family(family)
        assert client.execute(cell, reply=True, timeout=300)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_dead_kernel_leaves_its_notebook_and_a_report(tmp_path, mark):
    (family, hanging), out = hanging_family(tmp_path), tmp_path / "out"
    process = start("run", idefics3(), "--steps", "2", "-p", "family_file", family, "--output-dir", out)
    wait_until(hanging.exists)
    (kernel,) = [found for found in marked_processes(mark) if "ipykernel_launcher" in found.cmdline()]
    kernel.kill()
    _, errors = process.communicate(timeout=120)
    saved = checkpoint(out, 2)
    assert (process.returncode, saved["status"]) == (3, "blocked"), errors
    assert any(cell.get("outputs") for cell in nbformat.read(workspace(out) / "02_text_only.ipynb", 4).cells)
    assert saved["reasons"][0] in parsed((workspace(out) / saved["report"]).read_text(encoding="utf-8")).text


@pytest.mark.parametrize("limit", [20_000, *(pytest.param(size, marks=pytest.mark.slow) for size in (100, 200_000))])
def test_a_full_disk_blocks_the_run_and_the_next_one_recovers(tmp_path, mark, limit):
    def limit_file_size():  # writes then fail halfway, as on a full disk, and no privilege is needed
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    arguments = ["compare", idefics3(), *QUICK, "--image", CARD, "--output-dir", tmp_path]
    done = enabler(*arguments, preexec_fn=limit_file_size, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert enabler(*arguments).returncode == 0


def test_runs_on_one_model_and_on_two_of_one_type_do_not_disturb_each_other(tmp_path, mark):
    other = shutil.copytree(idefics3(), tmp_path / "other")
    arguments = [*QUICK, "--image", CARD, "--json", "--output-dir", tmp_path / "out"]
    processes = [start("compare", model, *arguments) for model in (idefics3(), idefics3(), other)]
    results = [process.communicate() for process in processes]
    assert [json.loads(output)["verdict"] for output, _ in results] == ["match"] * 3
    assert sum(errors.count("prototype: prompt") for _, errors in results[:2]) == 1  # the second waited for the first
    assert len(list(tmp_path.glob("out/idefics3/*/workspace.json"))) == 2


def finished_traces(output_dir):
    return [path.parent for path in output_dir.glob("*/*/traces/[!.]*/trace.json")]


@pytest.mark.parametrize("trials", [1, pytest.param(50, marks=pytest.mark.slow)])
def test_a_run_killed_at_a_random_point_recovers(tmp_path, mark, trials):
    out, family, chance = tmp_path / "out", tmp_path / "family" / "f.py", random.Random(trials)
    values = {"model_id": str(idefics3()), "output_dir": str(out), "family_file": str(family), "max_new_tokens": 2}
    (tmp_path / "p.json").write_text(json.dumps(values))
    arguments = ["run", "--params", tmp_path / "p.json", "--steps", "2"]
    write_family(family)
    pair = [start(*arguments) for _ in range(2)]  # two at once, to begin with
    assert [(process.communicate() and process.returncode) for process in pair] == [0, 0]
    duration = 5.0
    for trial in range(trials):
        wrong = trial % 2 == 0
        write_family(family, text=f"embeds = embeds * {1.001 if wrong else 1}  # {trial}")
        process = start(*arguments)
        time.sleep(chance.uniform(0, duration))
        process.kill()
        process.communicate()
        wait_until(lambda: not marked_processes(mark), 30)
        state = standing(Session(parse_parameters(values)), 2).state
        assert state in ("stale", "failed" if wrong else "passed"), trial
        kept = {folder: Trace.load(folder).info["seconds"] for folder in finished_traces(out)}

        started = time.monotonic()
        assert enabler(*arguments).returncode == int(wrong), trial
        duration = max(duration * 0.8, time.monotonic() - started)
        assert checkpoint(out, 2)["status"] == ("failed" if wrong else "passed")
        assert {folder: Trace.load(folder).info["seconds"] for folder in kept} == kept
        nbformat.read(next(out.glob("*/*/02_text_only.ipynb")), 4)
