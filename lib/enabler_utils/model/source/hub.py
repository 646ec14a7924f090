"""Fetch the files of a Hub model that are needed, the configuration first, or find them in the cache when offline."""

from collections.abc import Callable
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.jobs.processes import redact
from enabler_utils.model.files import ModelFiles
from enabler_utils.model.source import validation
from enabler_utils.progress import announce, track

_ANSWER_SECONDS = 15


def fetch(repo: str, *, weights: bool, code: bool, check_config: Callable[[ModelFiles], None], hint: str) -> Path:
    """The model's snapshot folder. `check_config` may refuse it before more is downloaded; `hint` ends that error."""
    cached = huggingface_hub.try_to_load_from_cache(repo, "config.json")
    folder = Path(cached).parent if isinstance(cached, str) else None
    try:
        # Asked first since it takes a time limit: downloads wait for as long as HF_HUB_ETAG_TIMEOUT says.
        info = huggingface_hub.model_info(repo, timeout=_ANSWER_SECONDS)
    except Exception as error:  # the HTTP client and its errors differ between huggingface_hub versions
        if folder is None:
            raise _refusal(repo, error, hint) from None
        announce(f"The Hub gave no answer for {repo}, so the cached copy is used")
        return folder
    names = [sibling.rfilename for sibling in info.siblings or [] if "/" not in sibling.rfilename]
    if "config.json" not in names:
        raise BadInput(f"{repo} has no config.json, so it is neither a transformers checkpoint nor an exported IR.")
    if folder is None or folder.name != info.sha:
        folder = _download(repo, "config.json", revision=None).parent  # by branch, so that it is found offline
    check_config(ModelFiles(folder))

    def download(wanted: list[str]) -> None:
        if absent := [name for name in wanted if not (folder / name).is_file()]:
            announce(f"Downloading {len(absent)} file(s) of {repo}")
            for name in track(absent, "Downloading"):
                _download(repo, name, revision=folder.name)

    download([name for name in names if validation.describes_model(name) and (code or not name.endswith(".py"))])
    if weights:
        checkpoint = validation.weight_names(ModelFiles(folder))
        chosen = checkpoint if set(checkpoint) <= set(names) else list(filter(validation.is_ir_file, names))
        if not chosen:
            raise validation.missing_weights(repo, names)
        download(chosen)
    return folder


def _download(repo: str, name: str, revision: str | None) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except Exception as error:
        raise _refusal(repo, error, "") from None


def _refusal(repo: str, error: Exception, hint: str) -> Exception:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return BadInput(f"{repo} is gated. Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN.")
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        return BadInput(
            f"{repo!r} is neither a folder here nor a model that the Hub gives you. Check the spelling; for a private "
            f"or gated model, run `hf auth login` or set HF_TOKEN. {hint}".strip()
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return BadInput(
            f"{repo!r} is neither a folder here nor in the Hub cache, and HF_HUB_OFFLINE is set. "
            f"Unset it, or give a local folder. {hint}".strip()
        )
    reason = redact(str(error)).partition("\n")[0][:200]
    return Blocked(
        f"{repo!r} is not a folder here, and could not be fetched from the Hub ({type(error).__name__}: {reason}). "
        f"Check the connection and the free disk space, or give a local folder. {hint}".strip()
    )
