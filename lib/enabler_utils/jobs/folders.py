"""Heavy work on a model, done in a child process, and folders that such work makes once and keeps current."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils import storage
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.jobs.processes import child_environment, log_tail, module_command, redact, run_logged
from enabler_utils.model.environment import Environment


@dataclass(frozen=True)
class Job:
    target: Path
    key: dict[str, Any]  # all that the folder depends on; it is stored in the folder's marker
    arguments: dict[str, Any]  # for the child's function, which also gets `target`


def run_child(module: str, calls: list[dict[str, Any]], environment: Environment, log: Path, label: str) -> None:
    """Call the function that `module` serves, once with each set of arguments."""
    # Only a model's own code has a reason to fetch anything more.
    offline = {} if any(call.get("trust_remote_code") for call in calls) else {"HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        request, refusal = Path(scratch, "request.json"), Path(scratch, "refusal.txt")
        request.write_text(json.dumps(calls, default=str), encoding="utf-8")
        command = module_command(module, request, refusal)
        status = run_logged(command, log, label, child_environment(environment.python_path, offline))
        if refusal.exists():
            raise Blocked(redact(refusal.read_text(encoding="utf-8")))
    if status:
        cause = "It was killed, most likely for lack of memory" if status == -9 else f"Exit status {status}"
        raise Blocked(f"{label} failed. {cause}. The end of {log}:\n{log_tail(log, 6)}")


def serve(function: Callable[..., None]) -> None:
    """The child's side of `run_child`."""
    request, refusal = map(Path, sys.argv[1:])
    try:
        for arguments in json.loads(request.read_bytes()):
            function(**arguments)
    except (Blocked, BadInput) as error:
        refusal.write_text(str(error), encoding="utf-8")
        raise


def make_folders(
    module: str,
    jobs: Sequence[Job],
    marker: str,
    environment: Environment,
    log: Path,
    label: str,
    check: Callable[[Path], None] = lambda folder: None,
) -> None:
    """Make, in one child, each job's folder that is absent, stale or damaged. `check` may refuse a new one."""
    stale = sorted((job for job in jobs if not is_current(job, marker)), key=lambda job: job.target)
    with ExitStack() as stack:
        for job in stale:
            stack.enter_context(storage.locked(job.target))
        # Whoever held a lock may have made the folder meanwhile.
        staged = [
            (job, stack.enter_context(storage.staged_folder(job.target)))
            for job in stale
            if not is_current(job, marker)
        ]
        if staged:
            run_child(module, [{**job.arguments, "target": folder} for job, folder in staged], environment, log, label)
        for job, folder in staged:
            check(folder)
            digests = {path.name: storage.file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
            storage.write_record(folder / marker, {**job.key, "files": digests})


def is_current(job: Job, marker: str) -> bool:
    try:
        record = storage.read_record(job.target / marker)
        digests = record.pop("files")
        return storage.digest(record) == storage.digest(job.key) and all(
            storage.file_digest(job.target / name) == expected for name, expected in digests.items()
        )
    except (storage.Corrupt, OSError, KeyError, AttributeError):
        return False


def check_apart(model: Path, target: Path) -> None:
    """A model folder is never written to, nor replaced along with a folder that holds it."""
    model, target = model.resolve(), target.resolve()
    if target.is_relative_to(model) or model.is_relative_to(target):
        raise BadInput(f"{target} overlaps the model folder {model}, which is never written to. Choose another folder.")
