"""Executes a notebook with papermill and renders it, in a child."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from enabler_utils import errors
from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.edits import write_editable

_START_SECONDS = 300


class NotebookError(NamedTuple):
    name: str
    message: str
    rendered: bool


def _literal(path: Path) -> str:
    return str(path).replace("{", "{{").replace("}", "}}")  # papermill fills in braces in paths


@dataclass(frozen=True)
class RunNotebook(Request[NotebookError | None]):
    notebook: Path
    executed: Path
    title: str
    banner: str | None
    parameters: dict[str, Any]
    scratch: Path  # for the kernel's key, and the notebook until its tokens are redacted

    preloads = ("papermill", "nbconvert")

    def perform(self) -> NotebookError | None:
        # jsonschema would spend two seconds building this optional parser, for a format that notebooks never use.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
        import papermill
        from jupyter_client.kernelspec import KernelSpecManager
        from jupyter_client.manager import AsyncKernelManager

        from enabler_utils.report.notebook_html import render_notebook

        running, banner, error = self.scratch / "running.ipynb", self.banner, None
        # With no folder of registered kernels, `python3` is this very interpreter. Our parent ends the kernel.
        kernel = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), connection_file=str(self.scratch / "kernel.json")
        )
        try:
            papermill.execute_notebook(
                _literal(self.notebook),
                _literal(running),
                self.parameters,
                kernel_name=kernel.kernel_name,
                km=kernel,
                progress_bar=False,
                start_timeout=_START_SECONDS,
            )
        except papermill.PapermillExecutionError as failure:
            prefix = "" if hasattr(errors, failure.ename) else f"{failure.ename}: "
            error = NotebookError(failure.ename, redact(prefix + failure.evalue), rendered=True)
        except RuntimeError as death:
            message = f"The notebook's kernel ended ({death}). It may have been killed for lack of memory."
            error = NotebookError(type(death).__name__, redact(message), rendered=True)
            banner = " ".join(filter(None, [banner, error.message]))
        write_editable(self.executed, redact(running.read_text(encoding="utf-8")))
        render_notebook(self.executed, self.executed.with_suffix(".html"), self.title, banner)
        return error
