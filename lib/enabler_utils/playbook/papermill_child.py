"""Executes notebooks and renders them, in a child."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from enabler_utils import errors
from enabler_utils.core.jobs.preloads import import_for_good
from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import write_atomically

_KERNEL = "vlm-enabler"
_START_SECONDS = 300
# What an import makes stays, so looking for garbage there is wasted. Nobody can attach a debugger to this kernel.
_LAUNCH = (
    "import gc, sys; gc.disable(); sys.modules['debugpy'] = None; "
    "from ipykernel import kernelapp; kernelapp.launch_new_instance()"
)
_HEAD_START = (  # while we import papermill
    "import enabler_utils.playbook.steps.comparing, enabler_utils.playbook.verdict, gc; gc.freeze(); gc.enable()"
)


@dataclass
class _Kernel:
    manager: Any
    scratch: Path
    client: Any = None  # a new one would wait a fifth of a second for stray messages


_kernels: list[_Kernel] = []  # at most one, which keeps its imports from one notebook to the next


def _start_kernel(scratch: Path) -> Any:
    """This very interpreter, whatever kernels the user has registered."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_core.utils import run_sync

    argv = [sys.executable, "-c", _LAUNCH, "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    argv.append(f"--IPKernelApp.exec_lines={_HEAD_START}")
    specification = {"argv": argv, "display_name": "Python 3", "language": "python"}
    write_atomically(scratch / "kernels" / _KERNEL / "kernel.json", json.dumps(specification))
    kernel = AsyncKernelManager(
        kernel_name=_KERNEL,
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(scratch / "kernels")]),
        connection_file=str(scratch / "kernel.json"),
    )
    run_sync(kernel.start_kernel)()
    return kernel


def _literal(path: Path | str) -> str:
    return str(path).replace("{", "{{").replace("}", "}}")  # papermill fills in braces in paths


def _offer_engine(kernel: _Kernel) -> list[RuntimeError]:
    """An engine that returns the notebook as far as it got when its kernel dies. The list then gains the error."""
    from papermill.clientwrap import PapermillNotebookClient
    from papermill.engines import Engine, papermill_engines

    deaths: list[RuntimeError] = []

    class SharingEngine(Engine):
        @classmethod
        def execute_managed_notebook(cls, notebook: Any, kernel_name: str, **_: Any) -> None:
            executor = PapermillNotebookClient(notebook, kernel.manager, startup_timeout=_START_SECONDS)
            try:
                executor.kc = kernel.client = kernel.client or executor.start_new_kernel_client()
                kernel.client.execute("get_ipython().reset()", silent=True)  # forgets the last notebook's variables
                executor.execute()
            except RuntimeError as death:
                deaths.append(death)

    papermill_engines.register(_KERNEL, SharingEngine)
    return deaths


class NotebookError(NamedTuple):
    name: str
    message: str
    rendered: bool


@dataclass(frozen=True)
class StartKernel(Request[None]):
    scratch: Path

    def perform(self) -> None:
        # jsonschema would spend two seconds building this optional parser, for a format that notebooks never use.
        sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
        _kernels.append(_Kernel(_start_kernel(self.scratch), self.scratch))
        for module in ("papermill", "enabler_utils.report.notebook_html"):
            import_for_good(module)


@dataclass(frozen=True)
class RunNotebook(Request[NotebookError | None]):
    notebook: Path
    executed: Path
    title: str
    banner: str | None
    parameters: dict[str, Any]

    def perform(self) -> NotebookError | None:
        import papermill

        from enabler_utils.report.notebook_html import render_notebook

        (kernel,) = _kernels
        running, executed, error = kernel.scratch / "running.ipynb", self.executed, None
        banner, deaths = self.banner, _offer_engine(kernel)
        try:
            papermill.execute_notebook(
                _literal(self.notebook),
                _literal(running),
                self.parameters,
                engine_name=_KERNEL,
                kernel_name=_KERNEL,
                progress_bar=False,
                request_save_on_cell_execute=False,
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
