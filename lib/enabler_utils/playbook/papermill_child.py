"""The child that executes one notebook and renders it. It leaves `outcome.json`: null, or the notebook's error."""

import json
import os
import sys
from pathlib import Path

# jsonschema would spend two seconds building this optional parser, for a format that notebooks never use.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

import papermill

from enabler_utils import errors
from enabler_utils.jobs.processes import redact
from enabler_utils.report.notebook_html import render_notebook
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


def main(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_bytes())
    running, executed = scratch / "running.ipynb", Path(job["executed"])
    _offer_kernel(scratch)
    error = None
    try:
        papermill.execute_notebook(
            _literal(job["notebook"]),
            _literal(running),
            job["parameters"],
            kernel_name=_KERNEL,
            progress_bar=False,
            request_save_on_cell_execute=False,
            start_timeout=300,
            shutdown_kernel="immediate",  # a step has stored all that it found
        )
    except papermill.PapermillExecutionError as failure:
        prefix = "" if hasattr(errors, failure.ename) else f"{failure.ename}: "
        error = {"name": failure.ename, "message": redact(prefix + failure.evalue), "rendered": True}
    notebook = json.loads(redact(running.read_text(encoding="utf-8")))
    notebook["metadata"]["kernelspec"]["name"] = "python3"  # so that it opens in JupyterLab
    write_atomically(executed, json.dumps(notebook, indent=1))
    render_notebook(executed, executed.with_suffix(".html"), job["title"], job["banner"])
    write_atomically(scratch / "outcome.json", json.dumps(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
