"""A forked child behaves as one that was started afresh."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest

from enabler_utils.core.jobs import processes
from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.forking import SERVERS_VARIABLE
from enabler_utils.core.jobs.preloads import WITH_OPTIMUM, WITH_TRANSFORMERS
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.playbook.papermill_child import RunNotebook
from support.command import ROOT, marked_processes, wait_until
from support.evaluating import Evaluate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
LIBRARY = "import os\nIMPORTED_BY, SETTING, SEEN = os.getpid(), os.environ.get('SETTING'), []\n"
FORKED = "library.IMPORTED_BY != os.getpid()"


@pytest.fixture
def library(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "addition.py").write_text("import os\nIMPORTED_BY = os.getpid()")
    return write(tmp_path / "site" / "library.py", "VALUE = 1")


def write(path, more):
    path.write_text(LIBRARY + more)
    time.sleep(0.1)  # or it may have been edited while it was imported
    return path


def environment(library, **variables):
    return child_environment([library.parent, ROOT / "tests"], {"PYTHONDONTWRITEBYTECODE": "1", **variables})


def ask(library, expression, preloads=("library",), timeout=60, **variables):
    with Connection(library.parents[1] / "log", environment(library, **variables), preloads=preloads) as child:
        return child.call(Evaluate(expression, ("os", "sys", "library")), lambda _: None, timeout)


def test_children_share_the_import_and_nothing_else(library):
    asked = f"{FORKED}, library.IMPORTED_BY, library.SEEN.append(1) or library.SEEN"
    first, second = ask(library, asked), ask(library, asked)
    assert first == second and (first[0], first[2]) == (True, [1])


def test_added_libraries_do_not_reach_the_children_of_another_server(library):
    asked = f"{FORKED}, 'addition' in sys.modules"
    assert (ask(library, asked, ("library", "addition")), ask(library, asked)) == ((True, True), (True, False))


@pytest.mark.parametrize("preloads", [WITH_TRANSFORMERS, WITH_OPTIMUM, RunNotebook.preloads], ids=lambda one: one[-1])
def test_the_real_libraries_can_be_forked(tmp_path, preloads):
    """Where they cannot, all else still works, several times slower."""
    with Connection(tmp_path / "log", child_environment([ROOT / "tests"]), preloads=preloads) as child:
        loaded = child.call(Evaluate("set(sys.modules)", ("sys",)), lambda _: None)
    assert loaded >= set(preloads) and ("optimum.intel" in loaded) == (preloads == WITH_OPTIMUM)


def test_a_script_without_a_main_guard_runs_once(library, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from pathlib import Path; from enabler_utils.core.jobs.connection import Connection\n"
        "from support.evaluating import Evaluate\n"
        "print('started', file=open('starts', 'a'))\n"
        "with Connection(Path('log'), preloads=('library',)) as child:\n"
        f"    assert child.call(Evaluate({FORKED!r}, ('os', 'library')), print)"
    )
    subprocess.run([sys.executable, script], env=environment(library), cwd=tmp_path, check=True)
    assert (tmp_path / "starts").read_text() == "started\n"


def test_a_child_outlasts_its_retired_server(library, tmp_path):
    with Connection(tmp_path / "first", environment(library), preloads=("library",)) as first:
        assert first.call(Evaluate(FORKED, ("os", "library")), lambda _: None)
        write(library, "VALUE = 2")
        assert ask(library, "library.VALUE") == 2
        with pytest.raises(NoReply, match="exit status 7"):
            first.call(Evaluate("time.sleep(1.5) or os._exit(7)", ("os", "time")), lambda _: None)


def test_a_folder_too_deep_for_a_socket_costs_only_time(library, tmp_path):
    (deep := tmp_path / ("deep" * 30)).mkdir(mode=0o700)
    os.mkfifo(deep / "lifeline")
    with (deep / "lifeline").open("r+b", buffering=0), pytest.MonkeyPatch.context() as patch:
        patch.setenv(SERVERS_VARIABLE, str(deep))
        assert ask(library, f"library.VALUE, {FORKED}") == (1, False)


def test_an_edit_is_never_served_stale(library):
    assert ask(library, "library.VALUE") == 1
    before = library.stat()
    write(library, "VALUE = 2")
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time
    assert ask(library, f"library.VALUE, {FORKED}") == (2, True)


def test_an_edit_during_the_import_is_noticed(library):
    write(library, "VALUE = 1\nsource = open(__file__).read()\nopen(__file__, 'w').write(source.split('1')[0] + '2')")
    assert ask(library, "library.VALUE") == 2


def test_a_package_that_is_installed_later_is_seen(library):
    write(library, "import importlib.util\nVALUE = bool(importlib.util.find_spec('optional'))")
    assert not ask(library, "library.VALUE")
    library.with_name("optional.py").touch()
    assert ask(library, "library.VALUE")


def test_our_own_code_is_read_by_each_child(library):
    write(library, "import sys\nVALUE = 'enabler_utils' in sys.modules")
    assert ask(library, f"{FORKED}, library.VALUE") == (True, False)


def test_a_child_has_the_variables_folder_and_umask_of_the_moment(library, tmp_path, monkeypatch):
    asked = "library.SETTING, os.environ.get('ENABLER_X'), os.getcwd(), os.umask(0)"
    assert ask(library, asked, SETTING="a", ENABLER_X="1")[:2] == ("a", "1")
    assert ask(library, asked, SETTING="b")[:2] == ("b", None)
    monkeypatch.chdir(tmp_path)
    assert ask(library, asked, SETTING="a")[:3] == ("a", None, str(tmp_path))
    before = os.umask(0o027)
    try:
        assert ask(library, asked, SETTING="a")[3] == 0o027
    finally:
        os.umask(before)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os._exit(7)", "exit status 7"),
        ("os.kill(os.getpid(), 9)", "lack of memory"),
        ("os.read(os.pipe()[0], 1)", "2 s"),
    ],
)
def test_a_crash_or_hang_costs_one_child(library, fault, message):
    server = ask(library, "library.IMPORTED_BY")
    with pytest.raises(NoReply, match=message):
        ask(library, fault, timeout=2 if message == "2 s" else 60)
    assert ask(library, "library.IMPORTED_BY") == server


def test_a_killed_server_is_replaced(library):
    server = psutil.Process(ask(library, "library.IMPORTED_BY"))
    assert not server.net_connections("inet")
    server.kill()
    wait_until(lambda: not server.is_running() or server.status() == "zombie")
    assert ask(library, FORKED)


def test_the_log_is_redacted(library, tmp_path):
    assert ask(library, f"print('hf_' + 'a' * 30) or {FORKED}")
    assert (tmp_path / "log").read_text() == "[token]\n"


def test_a_broken_library_fails_as_in_a_plain_child(library):
    write(library, "raise ImportError('half installed')")
    with pytest.raises(NoReply, match="half installed"):
        ask(library, "1")


def test_a_library_that_starts_a_thread_is_not_forked(library):
    write(library, "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()")
    assert not ask(library, FORKED)


def test_it_can_be_turned_off(library, monkeypatch):
    monkeypatch.setenv(SERVERS_VARIABLE, "off")
    assert not ask(library, FORKED)


@pytest.mark.parametrize("hangs_in", ["import", "request"])
def test_nothing_outlives_a_killed_command(library, tmp_path, hangs_in):
    hanging, mark = tmp_path / "hanging", uuid.uuid4().hex
    hang = f"open({str(hanging)!r}, 'w').close() or __import__('ctypes').PyDLL(None).sleep(600)"
    write(library, hang if hangs_in == "import" else "")
    script = (
        "from pathlib import Path; from enabler_utils.core.jobs.connection import Connection\n"
        "from support.evaluating import Evaluate\n"
        f"Connection(Path('log'), preloads=('library',)).call(Evaluate({hang!r}), lambda _: None)"
    )
    temporary = Path(tempfile.mkdtemp())  # pytest's own folders are too deep for a socket
    variables = environment(library, TEST_MARK=mark, TMPDIR=str(temporary), **{SERVERS_VARIABLE: ""})
    with subprocess.Popen([sys.executable, "-c", script], env=variables, cwd=tmp_path) as command:
        wait_until(hanging.exists)
        command.send_signal(signal.SIGKILL)
    wait_until(lambda: not marked_processes(mark), 30)
    temporary.rmdir()  # it is empty


def test_the_heartbeat_shows_the_phase_and_the_time_and_never_the_log(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(processes, "_HEARTBEAT_SECONDS", 1)
    script = "import time; print('x = x.reshape(bsz)'); time.sleep(2.5)"
    assert processes.run_logged([sys.executable, "-c", script], tmp_path / "log", "Exporting") == 0
    processes.heartbeat(tmp_path / "log", "Building")(125.3)
    shown = capsys.readouterr().err
    assert " s so far" in shown.partition("  Exporting: ")[2] and "Building: 2 min 5 s" in shown
    assert "reshape" not in shown
