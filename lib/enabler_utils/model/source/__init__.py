"""Turn what the user calls a model (a Hub id, a checkpoint, an IR folder, an example) into a checked local folder."""

import difflib
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from enabler_utils import storage
from enabler_utils.errors import BadInput
from enabler_utils.model.example import EXAMPLE_PREFIX, example_checkpoint
from enabler_utils.model.files import ModelFiles
from enabler_utils.model.source import validation

_HUB_ID = re.compile(r"(?!.*(--|\.\.))\w[\w.-]{0,95}/\w([\w.-]{0,94}\w)?", re.ASCII)


@dataclass(frozen=True)
class ModelSource:
    given: str
    name: str  # safe as one path component
    folder: Path
    kind: Literal["checkpoint", "ir"]
    files: ModelFiles

    def description(self) -> list[Path]:
        """Its configuration, processor, tokenizer and code files."""
        return sorted(
            path for path in self.folder.iterdir() if validation.describes_model(path.name) and path.is_file()
        )

    def fingerprint(self) -> str:
        """A digest of the content of every file that the model's behaviour depends on."""
        weights = [
            path for path in self.folder.iterdir() if path.suffix == ".safetensors" or validation.is_ir_file(path.name)
        ]
        return storage.files_digest([*self.description(), *weights])


def resolve_model(model: str, *, trust_remote_code: bool = False, weights: bool = True) -> ModelSource:
    """Find and check a model. With `weights=False` none are downloaded or required."""
    given = str(model).strip()
    check_config = partial(validation.check_config, given=given, trust_remote_code=trust_remote_code)
    if given.startswith(EXAMPLE_PREFIX):
        folder = example_checkpoint(given.removeprefix(EXAMPLE_PREFIX))
    elif local := _local_folder(given):
        folder = local
    elif _HUB_ID.fullmatch(given):
        from enabler_utils.model.source import hub  # a local model need not wait for this import

        folder = hub.fetch(given, weights=weights, code=trust_remote_code, check_config=check_config, hint=_near(given))
    else:
        raise BadInput(
            f"The model folder {given!r} does not exist. "
            + (_near(given) or "Give a checkpoint folder, an exported IR folder, or a Hub id such as owner/name.")
        )
    files = ModelFiles(folder)
    check_config(files)
    is_ir = any(validation.is_ir_file(path.name) and "tokenizer" not in path.name for path in folder.iterdir())
    if weights and is_ir:
        validation.check_ir(files)
    elif weights:
        validation.check_checkpoint(files, given)
    validation.check_description(files)
    return ModelSource(given, _name_of(folder), folder, "ir" if is_ir else "checkpoint", files)


def _local_folder(given: str) -> Path | None:
    if not given:
        raise BadInput("No model was given. Give a Hub id, a checkpoint folder or an exported IR folder.")
    try:
        path = Path(given).expanduser()
        if path.is_file():
            raise BadInput(f"{given} is a file. Give the folder that holds the whole model, such as {path.parent}.")
        if not path.is_dir():
            return None
        if (branch := path / "refs" / "main").is_file():  # a model's folder in the Hub cache
            path = path / "snapshots" / storage.safe_name(branch.read_text(encoding="utf-8").strip())
        next(path.iterdir(), None)
    except (OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"The model folder {given[:200]!r} cannot be read: {error}") from error
    return path.resolve()


def _near(given: str) -> str:
    """A sentence that offers the folder whose name is nearest, if there is one."""
    path = Path(given).expanduser()
    nearest = difflib.get_close_matches(path.name, [found.name for found in path.parent.glob("*/")], n=1)
    return f"Did you mean the folder {path.parent / nearest[0]}?" if nearest else ""


def _name_of(folder: Path) -> str:
    repository = folder.parent.parent.name
    in_hub_cache = folder.parent.name == "snapshots" and repository.startswith("models--")
    return storage.safe_name(repository.rpartition("--")[2] if in_hub_cache else folder.name)
