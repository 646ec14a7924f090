"""Executes one notebook and renders it, in a child."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from enabler_utils import errors
from enabler_utils.jobs.processes import redact
from enabler_utils.jobs.protocol import Request
from enabler_utils.storage import write_atomically

_KERNEL = "vlm-enabler"


def _offer_kernel(scratch: Path) -> None:
    """This very interpreter, whatever kernels the user has registered."""
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    specification = {"argv": argv, "display_name": "Python 3", "language": "python"}
    write_atomically(scratch / "kernels" / _KERNEL / "kernel.json", json.dumps(specification))
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [str(scratch), os.environ.get("JUPYTER_PATH")]))


def _literal(path: Path | str) -> str:
    return str(path).replace("{", "{{").replace("}", "}}")  # papermill fills in braces in paths


def _offer_engine() -> list[RuntimeError]:
    """An engine that returns the notebook as far as it got when its kernel dies. The list then gains the error."""
    from papermill.engines import NBClientEngine, papermill_engines

    deaths: list[RuntimeError] = []

    class Engine(NBClientEngine):
        @classmethod
        def execute_managed_notebook(cls, *arguments: Any, **options: Any) -> None:
            try:
                super().execute_managed_notebook(*arguments, **options)
            except RuntimeError as death:
                deaths.append(death)

    papermill_engines.register(_KERNEL, Engine)
    return deaths


class NotebookError(NamedTuple):
    name: str
    message: str
    rendered: bool


@dataclass(frozen=True)
class RunNotebook(Request[NotebookError | None]):
    notebook: Path
    executed: Path
    title: str
    banner: str | None
    parameters: dict[str, Any]
    scratch: Path

    def perform(self) -> NotebookError | None:
        # jsonschema would spend two seconds building this optional parser, for a format that notebooks never use.
        sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
        import papermill

        from enabler_utils.report.notebook_html import render_notebook

        running, executed, error = self.scratch / "running.ipynb", self.executed, None
        banner, deaths = self.banner, _offer_engine()
        _offer_kernel(self.scratch)
        try:
            papermill.execute_notebook(
                _literal(self.notebook),
                _literal(running),
                self.parameters,
                engine_name=_KERNEL,
                kernel_name=_KERNEL,
                progress_bar=False,
                request_save_on_cell_execute=False,
                start_timeout=300,
                shutdown_kernel="immediate",  # a step has stored all that it found
            )
        except papermill.PapermillExecutionError as failure:
            prefix = "" if hasattr(errors, failure.ename) else f"{failure.ename}: "
            error = NotebookError(failure.ename, redact(prefix + failure.evalue), rendered=True)
        for death in deaths:
            message = f"The notebook's kernel ended ({death}). It may have been killed for lack of memory."
            error = NotebookError(type(death).__name__, redact(message), rendered=True)
            banner = " ".join(filter(None, [banner, error.message]))
        notebook = json.loads(redact(running.read_text(encoding="utf-8")))
        notebook["metadata"]["kernelspec"]["name"] = "python3"  # so that it opens in JupyterLab
        write_atomically(executed, json.dumps(notebook, indent=1))
        render_notebook(executed, executed.with_suffix(".html"), self.title, banner)
        return error
