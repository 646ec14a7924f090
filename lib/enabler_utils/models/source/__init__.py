"""Turn what the user calls a model (a Hub id, a checkpoint, an IR folder, an example) into a checked local folder."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from enabler_utils.core import storage
from enabler_utils.errors import BadInput
from enabler_utils.models.example import EXAMPLE_PREFIX, example_checkpoint, example_names
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import validation

_HUB_ID = re.compile(r"(?!.*(--|\.\.))\w[\w.-]{0,95}/\w([\w.-]{0,94}\w)?", re.ASCII)
_HUB_URL = re.compile(
    r"(https?://)?(www\.)?(huggingface|hf)\.co/(?P<model_id>[^/?#]+/[^/?#]+)"
    r"(/(tree|blob|resolve|commit)/(?P<revision>(refs/\w+/)?[^/?#]+)(/(?P<subfolder>[^?#]+))?)?"
)


@dataclass(frozen=True)
class ModelSource:
    given: str
    name: str  # safe as one path component
    folder: Path
    kind: Literal["checkpoint", "ir"]
    files: ModelFiles
    origin: Path  # what stays the same when the model is updated: its folder, or its repository in the Hub cache
    hub_id: str = ""  # empty for a local model
    revision: str = ""  # empty for the main branch
    subfolder: str = ""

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


def resolve_model(
    model: str,
    *,
    trust_remote_code: bool = False,
    weights: bool = True,
    revision: str = "",
    subfolder: str = "",
    allow_side: bool = True,
) -> ModelSource:
    """Find and check a model. With `weights=False` none are downloaded or required.

    Without `allow_side`, an example that needs another transformers is refused.
    """
    given, hub_id = str(model).strip(), ""
    revision, subfolder = "" if revision == "main" else revision or "", _inner_path(subfolder or "")

    def check_config(folder: Path) -> None:
        validation.check_config(ModelFiles(folder), f"{given}/{subfolder}".rstrip("/"), trust_remote_code)

    def check(folder: Path) -> None:
        check_config(folder)
        if weights and validation.holds_ir(folder):
            validation.check_ir(ModelFiles(folder))
        elif weights:
            validation.check_checkpoint(ModelFiles(folder), given)
        validation.check_description(ModelFiles(folder))

    is_example = given.startswith(EXAMPLE_PREFIX)
    root = example_checkpoint(given.removeprefix(EXAMPLE_PREFIX), allow_side) if is_example else _local_folder(given)
    if root and revision:
        raise BadInput(f"revision is for Hub models, and {given} is on this machine. Drop it, or give the Hub id.")
    if root is None:
        if not _HUB_ID.fullmatch(given):
            raise _no_such_model(given)
        from enabler_utils.models.source import hub  # a local model need not wait for this import

        hub_id, wanted = given, hub.Wanted(given, revision, subfolder, weights, code=trust_remote_code)
        root = hub.fetch(wanted, check_config, check, hint=_near(given))
    if not (folder := root / subfolder).is_dir():
        raise BadInput(f"{given} has no sub-folder {subfolder!r}. {_near(str(folder))}".strip())
    check(folder)
    in_hub_cache = root.parent.name == "snapshots" and root.parents[1].name.startswith("models--")
    name = root.parents[1].name.rpartition("--")[2] if in_hub_cache else root.name
    return ModelSource(
        given,
        storage.safe_name("-".join(filter(None, (name, revision, subfolder)))),
        folder,
        "ir" if validation.holds_ir(folder) else "checkpoint",
        ModelFiles(folder),
        (root.parents[1] if in_hub_cache else root).resolve(),  # a cache may lie behind a link
        hub_id,
        revision,
        subfolder,
    )


def _inner_path(subfolder: str) -> str:
    parts = PurePosixPath(subfolder.strip().replace("\\", "/").strip("/")).parts
    if ".." in parts or ":" in subfolder:
        raise BadInput(f"subfolder cannot be {subfolder!r}: it must lie inside the model, such as openvino/int4.")
    return "/".join(parts)


def _no_such_model(given: str) -> BadInput:
    advice = "Give a checkpoint folder, an exported IR folder, or a Hub id such as owner/name."
    if link := _HUB_URL.match(given):
        found = {name: unquote(value) for name, value in link.groupdict().items() if value and value != "main"}
        if re.search("/(blob|resolve)/", given):  # a link to one file
            found["subfolder"] = found.get("subfolder", "").rpartition("/")[0]
        options = "".join(f", with {name} {found[name]}" for name in ("revision", "subfolder") if found.get(name))
        return BadInput(f"The model {given!r} is a URL. Give its Hub id instead: {found['model_id']}{options}")
    if "://" in given:
        return BadInput(f"The model {given!r} is a URL, and models are fetched only by their Hub id. {advice}")
    if (pinned := re.fullmatch(r"(.+)[@:](.+)", given)) and _HUB_ID.fullmatch(pinned[1]):
        advice = f"For a revision of a Hub model, give: {pinned[1]}, with revision {pinned[2]}"
    elif (inner := re.fullmatch(r"([^/]+/[^/]+)/(.+)", given)) and _HUB_ID.fullmatch(inner[1]):
        advice += f" For a sub-folder of a Hub model, give: {inner[1]}, with subfolder {inner[2]}"
    advice = " ".join(filter(None, [_near(given), _near_example(given)])) or advice
    return BadInput(f"The model folder {given!r} does not exist. {advice}")


def _near_example(given: str) -> str:
    name = re.sub(r"^examples?\W*_?", "", given.lower()).replace("-", "_")
    nearest = difflib.get_close_matches(name, example_names(), n=1, cutoff=0.85)
    return (
        f"Did you mean {EXAMPLE_PREFIX}{nearest[0]}? That is a built-in model with random weights." if nearest else ""
    )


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
