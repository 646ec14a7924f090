"""A twin: a tiny random-weight copy of a model with its real architecture, processor, tokenizer and chat template."""

import contextlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, check_apart, make_folders
from enabler_utils.errors import BadInput
from enabler_utils.models.environment import Environment
from enabler_utils.models.source import ModelSource
from enabler_utils.models.source.validation import ADAPTER_CONFIG, WEIGHTS, describes_model

MARKER = "twin.json"
# These describe the original's weights or export, not the model.
_NOT_COPIED = ("config.json", MARKER, "export.json", "openvino_config.json", "quantize_config.json", ADAPTER_CONFIG)


@dataclass(frozen=True)
class BuildTwin(Request[None]):
    preloads = WITH_TRANSFORMERS

    source: Path
    copied: list[Path]
    trust_remote_code: bool
    target: Path

    def perform(self) -> None:
        from enabler_utils.models.twin.child import build

        build(str(self.source), self.copied, self.target, self.trust_remote_code)


def build_twin(
    source: ModelSource, target: Path, *, environment: Environment, trust_remote_code: bool = False, log: Path
) -> Path:
    """Write the twin's checkpoint to `target`, unless it is there and current. No weights of `source` are read."""
    folder = target.resolve()
    check_apart(source.folder, folder)
    _check_replaceable(folder)
    copied = [path for path in source.description() if path.name not in _NOT_COPIED and ".index." not in path.name]
    key = {
        "origin": source.hub_id or source.name,  # not the path as given: several may lead to one folder
        "model_type": source.files.model_type,
        "description": storage.files_digest([source.folder / "config.json", *copied]),
        "versions": environment.versions(),
        "trust_remote_code": trust_remote_code,
    }
    job = FolderJob(folder, key, partial(BuildTwin, source.folder, copied, trust_remote_code))
    make_folders([job], MARKER, environment.variables(trust_remote_code), log, f"Building a twin of {source.name}")
    return target


def twin_origin(folder: Path) -> str | None:
    """The model of which a folder is the twin, if it is one."""
    with contextlib.suppress(storage.Corrupt, KeyError):
        return str(storage.read_record(folder / MARKER)["origin"])
    return None


def _check_replaceable(folder: Path) -> None:
    """A new twin replaces the whole folder, so the folder may hold nothing but an earlier twin."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BadInput(f"{folder} is a file. Give a new or empty folder for the twin.")
    foreign = {path.name for path in folder.iterdir()}
    if MARKER in foreign:
        try:
            foreign -= {MARKER, *storage.read_record(folder / MARKER)["files"]}
        except (storage.Corrupt, KeyError, TypeError):  # a damaged marker no longer lists the twin's files
            foreign = {name for name in foreign if not describes_model(name) and name != WEIGHTS}
    if foreign:
        raise BadInput(
            f"{folder} holds files that are not known to be a twin's, such as {min(foreign)}, and they are never "
            "overwritten. Give a new or empty folder, or empty this one."
        )
