"""Running the user's own command to build GenAI."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.processes import log_tail, redact, run_logged
from enabler_utils.errors import BadInput
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.outcome import Outcome

_MAX_ERRORS = 5
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ERROR = re.compile(r"\berror( [A-Z]+\d+)?\s*:|undefined reference to|undefined symbol|^CMake Error")


@dataclass(frozen=True, kw_only=True)
class Build(Outcome):
    title = "GenAI build"
    command: str
    log: Path
    exit_status: int
    errors: tuple[str, ...] = ()

    def facts(self) -> dict[str, str]:
        return {"Command": self.command, "Exit status": str(self.exit_status), "Log": str(self.log)}


def run_build(checkout: Checkout, build_command: str, folder: Path) -> Build:
    """Run a shell command in the checkout. It is the user's own text, and nothing from the model enters it."""
    if not build_command.strip():
        raise BadInput("build_command is empty. Set it to the shell command with which you build GenAI.")
    command, env = ["/bin/sh", "-c", build_command], dict(os.environ)
    if os.name == "nt":  # as an argument, its quotes would be escaped in a way that cmd does not read
        command, env["ENABLER_BUILD"] = [env.get("COMSPEC", "cmd"), "/c", "%ENABLER_BUILD%"], build_command
    log, shown = folder / "logs" / "build.log", redact(build_command)
    status = run_logged(command, log, f"Building GenAI: {shown}", env=env, cwd=checkout.root)
    if status == 0:
        return Build(command=shown, log=log, exit_status=0)
    errors = first_errors(log)
    evidence = "First errors:\n" + "\n".join(errors) if errors else f"Its last lines:\n{log_tail(log)}"
    problem = f"The build ended with status {status}. Its log is {log}. {evidence}"
    return Build(command=shown, log=log, exit_status=status, errors=errors, problems=(problem,))


def first_errors(log: Path) -> tuple[str, ...]:
    """The first distinct errors of the compiler, the linker or CMake, each with the indented lines below it."""
    lines = _COLOUR.sub("", log.read_text(encoding="utf-8", errors="replace")).splitlines()
    errors: dict[str, str] = {}
    for index, line in enumerate(lines):
        if _ERROR.search(line) and len(errors) < _MAX_ERRORS:
            block = [line]
            for detail in lines[index + 1 : index + 3]:
                if not detail.startswith(" "):
                    break
                block.append(detail)
            errors.setdefault(line, "\n".join(text[:400] for text in block))
    return tuple(errors.values())
