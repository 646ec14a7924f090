"""Running pytest, and counting what really ran."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from enabler_utils.core.jobs.processes import child_environment, log_tail, run_logged
from enabler_utils.core.progress import RELAY_VARIABLE
from enabler_utils.port.outcome import Outcome

_KINDS = ("passed", "failed", "error", "skipped", "deselected", "xfailed", "xpassed")
_SHOWN_FAILURES = 5
_SUMMARY = re.compile(r"^=+ (.+) in \d[\d.]*s\b.*=$", re.MULTILINE)
# Under CI or BUILD_NUMBER, pytest repeats each message whole. The tests' own progress belongs in their log.
_NOT_INHERITED = ("PYTEST_ADDOPTS", "CI", "BUILD_NUMBER", RELAY_VARIABLE)


@dataclass(frozen=True, kw_only=True)
class PytestRun(Outcome):
    title = "Tests"
    command: str
    counts: dict[str, int]
    exit_status: int
    log: Path
    failures: dict[str, str] = field(default_factory=dict)  # each message once, by the tests that gave it

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count) or "no tests ran"

    def facts(self) -> dict[str, str]:
        shown = list(self.failures.items())[:_SHOWN_FAILURES]
        failures = {f"Failure {count}": f"{names}\n{text}" for count, (names, text) in enumerate(shown, 1)}
        return {"Command": self.command, "Result": self.summary, **failures, "Log": str(self.log)}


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
    own_options = {name: value for name, value in env.items() if name not in _NOT_INHERITED}
    with tempfile.TemporaryDirectory(prefix="enabler-") as temporary:
        results = Path(temporary) / "results.xml"
        status = run_logged([*command, f"--junitxml={results}"], log, "Running pytest", own_options, cwd)
        failures = _failures(results)
    summaries = _SUMMARY.findall(log.read_text(encoding="utf-8", errors="replace"))
    found = {kind: int(count) for count, kind in re.findall(r"(\d+) ([a-z]+?)s?\b", summaries[-1] if summaries else "")}
    counts = {kind: found.get(kind, 0) for kind in _KINDS}

    problems = []
    if failures:
        lines = [f"{names}: {_gist(text)}" for names, text in failures.items()]
        more = [f"And {len(lines) - _SHOWN_FAILURES} more."] * (len(lines) > _SHOWN_FAILURES)
        opening = f"{counts['failed'] + counts['error']} of {sum(counts.values()) - counts['deselected']} tests failed."
        problems.append("\n".join([opening, *lines[:_SHOWN_FAILURES], *more, f"Log: {log}"]))
    elif counts["failed"] or counts["error"] or status not in (0, 5):  # 5: nothing was collected or selected
        problems.append(f"pytest ended with status {status}. The end of {log}:\n{log_tail(log, 8)}")
    elif not counts["passed"]:
        reason = summaries[-1] if summaries else "pytest gave no summary"
        problems.append(f"No test really ran and passed ({reason}), which proves nothing. See {log}.")
    return PytestRun(
        command=shell_text(command),
        counts=counts,
        exit_status=status,
        log=log,
        failures=failures,
        problems=tuple(problems),
    )


def _gist(message: str) -> str:
    return textwrap.shorten(message.partition("\n")[0], 300, placeholder=" …")


def _failures(results: Path) -> dict[str, str]:
    """From pytest's own record, since its summary cuts each message to the terminal's width."""
    try:
        cases = ElementTree.parse(results).iter("testcase")
    except (OSError, ElementTree.ParseError):  # pytest did not get to its end
        return {}
    tests = defaultdict(list)
    for case in cases:
        for fault in (*case.findall("failure"), *case.findall("error")):
            message, report = fault.get("message", ""), (fault.text or "").strip()
            if message == "collection failure" and report:
                message = report.splitlines()[-1].removeprefix("E").strip()
            elif message.startswith("Failed: "):  # by pytest.fail, and cut off if it is long
                message = report if report.startswith(message[8:40]) else message[8:]
            tests[message[:2000]].append(case.get("name", ""))
    return {", ".join(names): message for message, names in tests.items()}
