"""Running pytest, and counting what really ran."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.jobs.processes import child_environment, log_tail, run_logged
from enabler_utils.port.outcome import Outcome

_KINDS = ("passed", "failed", "error", "skipped", "deselected", "xfailed", "xpassed")
_SUMMARY = re.compile(r"^=+ (.+) in \d[\d.]*s\b.*=$", re.MULTILINE)
# Under CI or BUILD_NUMBER, pytest's summary repeats each message whole, and the log's end no longer names the tests.
_PYTEST_SETTINGS = ("PYTEST_ADDOPTS", "CI", "BUILD_NUMBER")


@dataclass(frozen=True, kw_only=True)
class PytestRun(Outcome):
    title = "Tests"
    command: str
    counts: dict[str, int]
    exit_status: int
    log: Path

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count) or "no tests ran"

    def facts(self) -> dict[str, str]:
        return {"Command": self.command, "Result": self.summary, "Log": str(self.log)}


def shell_text(command: Sequence[str]) -> str:
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def run_pytest(paths: Sequence[Path], folder: Path) -> PytestRun:
    """Run the tests in a model's folder, free of the settings of whichever project that folder lies in."""
    root = str(folder.absolute())
    isolation = ["-c", os.devnull, "--rootdir", root, "--confcutdir", root]
    files = [str(path.absolute()) for path in paths]
    return run_counted(
        sys.executable, [*isolation, *files], folder / "logs" / "pytest.log", folder, child_environment()
    )


def run_counted(python: str, arguments: Sequence[str], log: Path, cwd: Path, env: Mapping[str, str]) -> PytestRun:
    """Passes only if at least one test passed and none failed. It leaves no cache or bytecode behind."""
    command = [python, "-B", "-m", "pytest", "-v", "-rfEs", "--color=no", "-p", "no:cacheprovider", *arguments]
    own_options = {name: value for name, value in env.items() if name not in _PYTEST_SETTINGS}
    status = run_logged(command, log, "Running pytest", own_options, cwd)
    summaries = _SUMMARY.findall(log.read_text(encoding="utf-8", errors="replace"))
    found = {kind: int(count) for count, kind in re.findall(r"(\d+) ([a-z]+?)s?\b", summaries[-1] if summaries else "")}
    counts = {kind: found.get(kind, 0) for kind in _KINDS}

    problems = []
    if counts["failed"] or counts["error"] or status not in (0, 5):  # 5: nothing was collected or selected
        problems.append(f"pytest ended with status {status}. The end of {log}:\n{log_tail(log, 8)}")
    elif not counts["passed"]:
        reason = summaries[-1] if summaries else "pytest gave no summary"
        problems.append(f"No test really ran and passed ({reason}), which proves nothing. See {log}.")
    return PytestRun(command=shell_text(command), counts=counts, exit_status=status, log=log, problems=tuple(problems))
