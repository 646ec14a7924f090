"""GenAI's own tests of the model: run where that is possible, and put on record where it is not."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.port.checkout import Checkout
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.patch import Patch
from enabler_utils.port.pytest_run import PytestRun, run_counted, shell_text
from enabler_utils.port.suite import Withheld
from enabler_utils.port.suite_entry import SuiteEntry, keyword
from enabler_utils.port.suite_file import SUITE
from enabler_utils.port.workflows import REQUIREMENTS, WORKFLOWS
from enabler_utils.runners.genai_build import GenAIBuild

_MISSING_MODULE = re.compile(r"(?:ModuleNotFoundError: |: )No module named '?(\w+)")


@dataclass(frozen=True, kw_only=True)
class NotRun(Outcome):
    """A record for the reviewer. It fails no gate, and counts as no test."""

    title = "Not run here"
    command: str
    blocker: str
    ci_covers: str

    def facts(self) -> dict[str, str]:
        return {"Command": self.command, "Blocker": self.blocker, "CI should cover": self.ci_covers}


def run_upstream_tests(
    checkout: Checkout, entry: SuiteEntry, patch: Patch, build: GenAIBuild | None, folder: Path
) -> list[PytestRun | NotRun]:
    arguments = [SUITE, "-k", keyword(entry.model_id) or "TINY_MODEL_NAME"]
    command = shell_text(["python", "-m", "pytest", "-v", *arguments])

    def not_run(blocker: str, systems: list[str]) -> NotRun:
        covered = f"The model's tests in {SUITE}, on both attention back ends, in the {', '.join(systems)} wheel jobs."
        return NotRun(command=command, blocker=blocker, ci_covers=covered if entry.model_id else "Nothing as yet.")

    everywhere = list(WORKFLOWS)
    if isinstance(patch, Withheld):
        return [not_run("The port is still a stub, so the suite has no entry for it.", everywhere)]
    if not entry.hosted_id:
        return [not_run("The suite downloads its models, and no hosted tiny model is verified.", everywhere)]
    if patch.state == "pending":
        return [not_run(f"{patch.path} is not applied to the checkout.", everywhere)]
    if build is None:
        return [not_run("No build of the checkout was given as genai_build.", everywhere)]

    log = folder / "logs" / "genai-pytest.log"
    run = run_counted(build.python, arguments, log, checkout.root, build.environment())
    missing = _MISSING_MODULE.search(log.read_text(encoding="utf-8", errors="replace"))
    if missing and not (run.counts["passed"] or run.counts["failed"]) and missing[1] != "openvino_genai":
        return [not_run(f"{build.python} lacks {missing[1]}. Install {REQUIREMENTS} in it.", everywhere)]
    here = {"linux": "linux", "win32": "windows"}.get(sys.platform)
    return [run, not_run("They need another operating system.", [system for system in everywhere if system != here])]
