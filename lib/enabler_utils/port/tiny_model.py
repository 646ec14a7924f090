"""Choosing the tiny model on which a model's tests run."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.processes import child_environment, redact
from enabler_utils.core.storage import file_digest, locked, safe_name, staged_folder, write_record
from enabler_utils.core.store.edits import edits_in, set_aside
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.hosted_check import CheckHosted
from enabler_utils.port.outcome import Outcome

HOSTED_PREFIX = "optimum-intel-internal-testing/tiny-random-"

_MARKER = ".download.json"
_PRIVATE_VARIABLE = re.compile(r"(HF|HUGGING_?FACE|TRANSFORMERS)_\w*(TOKEN|TOKEN_PATH|CACHE|HOME)")


@dataclass(frozen=True, kw_only=True)
class TinyModel(Outcome):
    title = "Tiny model"
    folder: Path | None  # the checkpoint that the tests use
    hosted_id: str = ""  # set only once it is verified

    def facts(self) -> dict[str, str]:
        hosted = f"{self.hosted_id}: public, of the same architecture, and it generates" if self.hosted_id else "none"
        return {"Tests use": str(self.folder or "nothing"), "Hosted model": hosted}


def choose_tiny_model(
    files: ModelFiles,
    twin: Path | None,
    folder: Path,
    *,
    hosted_id: str = "",
    require_hosted: bool = False,
    python_path: Sequence[Path] = (),
    trust_remote_code: bool = False,
) -> TinyModel:
    """The local twin is preferred. A hosted id that the user names must pass its check even so."""
    if hosted_id and not re.fullmatch(rf"{HOSTED_PREFIX}[\w.-]+", hosted_id, re.ASCII):
        raise BadInput(f"tiny_model_id is {hosted_id!r}. It must be {HOSTED_PREFIX}NAME, or empty for the local twin.")
    if hosted_id:
        try:
            hosted = _verified_download(hosted_id, files, folder, python_path, trust_remote_code)
        except Blocked as blocker:
            problem = f"Fixture blocker: {hosted_id} cannot be used, since {blocker}. Fix it, or clear tiny_model_id."
            return TinyModel(folder=twin, problems=(redact(problem),))
        return TinyModel(folder=hosted if require_hosted else twin or hosted, hosted_id=hosted_id)
    if require_hosted:
        problem = (
            "Fixture blocker: a hosted tiny model is required and none is named, so enablement is incomplete. "
            f"Have the twin published as {HOSTED_PREFIX}NAME, then set tiny_model_id."
        )
        return TinyModel(folder=twin, problems=(problem,))
    if twin is None:
        return TinyModel(folder=None, problems=("Fixture blocker: there is no local twin, and no tiny_model_id.",))
    return TinyModel(folder=twin)


def _verified_download(
    model_id: str, files: ModelFiles, folder: Path, python_path: Sequence[Path], trust_remote_code: bool
) -> Path:
    target, log = folder / "hosted" / safe_name(model_id.rpartition("/")[2]), folder / "logs" / "hosted-tiny-model.log"
    with locked(target), staged_folder(target) as staging, tempfile.TemporaryDirectory() as home:
        # What CI can fetch is the question, so nothing of the user's may help: no token, cache or .netrc.
        env = {k: v for k, v in child_environment(python_path).items() if not _PRIVATE_VARIABLE.fullmatch(k)}
        env.update(HF_HOME=home, HF_HUB_DISABLE_IMPLICIT_TOKEN="1", NETRC=os.devnull)
        request = CheckHosted(model_id, staging, files.folder, trust_remote_code)
        run_jobs([request], log, f"Checking {model_id} without a token", env, timeout=900)
        shutil.rmtree(staging / ".cache", ignore_errors=True)
        files_made = {path.name: file_digest(path) for path in staging.iterdir() if path.is_file()}
        write_record(staging / _MARKER, {"files": files_made})
        if theirs := [target / name for name, how in edits_in(target, _MARKER).items() if how != "removed"]:
            set_aside(target, theirs)
    return target
