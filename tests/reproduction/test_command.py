"""What the command says when something goes wrong around a verdict."""

import errno
import json
import signal
import sys

import pytest

from enabler_utils import cli
from enabler_utils.playbook import one_comparison


@pytest.fixture
def enabler(monkeypatch, capsys):
    """The exit status, the JSON and the messages of `compare`, where this function does the comparing."""

    def run(compare, *arguments):
        monkeypatch.setattr(one_comparison, "compare", compare)
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(sys, "argv", ["enabler", "compare", "a/b", "--json", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capsys.readouterr()
        return ending.value.code, json.loads(printed.out), printed.err

    return run


def test_a_full_disk_costs_the_reproduction_and_not_the_verdict(enabler, tmp_path):
    class Diverged:
        verdict = "diverged"

        def as_dict(self):
            return {"verdict": self.verdict}

        def write_reproduction(self, *_):
            raise OSError(errno.ENOSPC, "No space left on device")

    status, found, said = enabler(lambda *_, **__: Diverged(), "--reproduce", tmp_path / "bug", "--include-my-files")
    assert (status, found) == (1, {"verdict": "diverged", "reproduction": None}) and "No space" in said


@pytest.mark.parametrize(("error", "status"), [(EOFError, 3), (KeyboardInterrupt, 130)])
def test_a_file_that_ends_early_is_no_interrupt(enabler, error, status):
    def compare(*_, **__):
        raise error

    assert enabler(compare)[0] == status


def test_bad_input_gives_the_keys_of_the_decision(enabler):
    status, found, _ = enabler(None, "-p", "no_such_parameter", "1")
    assert (status, found["verdict"], found["reasons"]) == (2, "blocked", [found["blocker"]])
    assert (found["repair"], found["patch"], found["reproduction"]) == (None, None, None)
