import pytest

from enabler_utils.port.pytest_run import run_pytest

PASSES = "def test_a(): print('=== 9 passed in 1.0s ===')\n"


@pytest.mark.parametrize(
    ("code", "passed", "summary"),
    [
        (PASSES + "def test_b(): pytest.skip()", True, "1 passed, 1 skipped"),
        (PASSES + "def test_b(): assert False", False, "1 passed, 1 failed"),
        ("def test_a(): pytest.skip()\ndef test_b(): pytest.xfail()", False, "1 skipped, 1 xfailed"),
        ("", False, "no tests ran"),
        ("import absent_module", False, "1 error"),
        ("def test_a(): import os; os._exit(0)", False, "no tests ran"),
    ],
)
def test_only_a_test_that_ran_is_a_pass(code, passed, summary, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = -k nothing\n")
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    path = tmp_path / "model" / "test_it.py"
    path.parent.mkdir()
    path.write_text(f"import pytest\n{code}\n")
    run = run_pytest([path], path.parent)
    assert (run.passed, run.summary) == (passed, summary)
    assert "test_it.py" in run.command


@pytest.mark.parametrize("variable", ["CI", "BUILD_NUMBER"])
def test_every_failed_test_is_named_on_a_build_server(variable, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv(variable, "1")
    path = tmp_path / "test_it.py"
    path.write_text("".join(f"def test_{name}(): assert False, 'a long message\\n' * 9\n" for name in "ab"))
    (problem,) = run_pytest([path], tmp_path).problems
    log = tmp_path / "logs" / "pytest.log"
    assert problem == f"2 of 2 tests failed.\ntest_a, test_b: AssertionError: a long message\nLog: {log}"


def test_a_file_that_cannot_be_imported_gives_its_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (path := tmp_path / "test_it.py").write_text("import absent_module")
    assert "No module named 'absent_module'" in run_pytest([path], tmp_path).problems[0]
