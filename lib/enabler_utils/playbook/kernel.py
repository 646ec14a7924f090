"""Runs a notebook in a kernel of its own, and shows its progress here."""

from contextlib import ExitStack
from pathlib import Path

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import child_environment, redact
from enabler_utils.core.progress import RELAY_VARIABLE, announce
from enabler_utils.playbook.papermill_child import NotebookError, RunNotebook

RENDERED_VARIABLE = "ENABLER_RENDERS_NOTEBOOK"  # tells a step that its notebook will become its report


def run_notebook(request: RunNotebook, log: Path) -> NotebookError | None:
    with ExitStack() as stack:
        relay = request.scratch / "progress.txt"
        progress = stack.enter_context(relay.open("w+", encoding="utf-8", errors="replace"))
        variables = child_environment(extra={RELAY_VARIABLE: str(relay), RENDERED_VARIABLE: "1"})

        def follow(_elapsed: float = 0) -> None:
            for line in progress:
                announce(f"  {line.rstrip()}")
                with log.open("a", encoding="utf-8") as kept:
                    kept.write(redact(line))

        stack.callback(follow)
        child = stack.enter_context(Connection(log, variables, preloads=request.preloads))
        try:
            return child.call(request, follow)
        except NoReply as failure:
            return NotebookError("", f"The notebook could not be run: {failure}. See {log}", rendered=False)
