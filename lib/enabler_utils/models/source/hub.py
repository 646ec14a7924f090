"""Fetch the files of a Hub model that are needed, the configuration first, or find them in the cache when offline."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.progress import announce, track
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import validation
from enabler_utils.models.source.quantized import check_method

_ANSWER_SECONDS = 15
_REFUSED = (401, 403, 404)  # these are answers, and a cached copy must not hide them


@dataclass(frozen=True)
class Wanted:
    repo: str
    revision: str
    subfolder: str
    weights: bool
    code: bool

    @property
    def prefix(self) -> str:
        return f"{self.subfolder}/" if self.subfolder else ""

    def snapshot_of(self, config: str) -> Path:
        return Path(config).parents[self.prefix.count("/")]


def fetch(wanted: Wanted, check_config: Callable[[Path], None], check: Callable[[Path], None], hint: str) -> Path:
    """The snapshot folder. `check_config` may refuse it before more is downloaded; `check` tells a whole model."""
    repo, revision, config = wanted.repo, wanted.revision or None, f"{wanted.prefix}config.json"
    cached = huggingface_hub.try_to_load_from_cache(repo, config, revision=revision)
    snapshot = wanted.snapshot_of(cached) if isinstance(cached, str) else None
    try:
        # Asked first since it takes a time limit: downloads wait for as long as HF_HUB_ETAG_TIMEOUT says.
        info = huggingface_hub.model_info(repo, revision=revision, timeout=_ANSWER_SECONDS)
    except Exception as error:  # the HTTP client and its errors differ between huggingface_hub versions
        if snapshot is None:
            raise _refusal(wanted, error, hint) from None
        if _status(error) in _REFUSED:
            raise _refusal(wanted, error, f"To use the copy in the cache, give its folder: {snapshot}") from None
        check_config(snapshot / wanted.subfolder)
        try:
            check(snapshot / wanted.subfolder)
        except BadInput as lack:
            raise _refusal(wanted, error, f"The copy in the cache cannot be used: {lack}") from None
        announce(f"The Hub gave no answer for {repo}, so the cached copy is used")
        return snapshot
    everything = [sibling.rfilename for sibling in info.siblings or []]
    inside = [name.removeprefix(wanted.prefix) for name in everything if name.startswith(wanted.prefix)]
    names = [name for name in inside if "/" not in name]
    if "config.json" not in names:
        listing = names + [name for name in everything if "/" in name]
        raise validation.missing_config(f"{repo}/{wanted.subfolder}".rstrip("/"), listing, repo)
    if snapshot is None or snapshot.name != info.sha:
        snapshot = wanted.snapshot_of(_download(wanted, config, revision))  # by branch, so that it is found offline
    folder, commit = snapshot / wanted.subfolder, snapshot.name
    check_config(folder)

    def download(needed: list[str]) -> None:
        if absent := [name for name in needed if not (folder / name).is_file()]:
            announce(f"Downloading {len(absent)} file(s) of {repo}")
            for name in track(absent, "Downloading"):
                _download(wanted, wanted.prefix + name, commit)

    download([name for name in names if validation.describes_model(name) and (wanted.code or not name.endswith(".py"))])
    if wanted.weights:
        checkpoint = validation.weight_names(ModelFiles(folder))
        chosen = checkpoint if set(checkpoint) <= set(names) else list(filter(validation.is_ir_file, names))
        if not chosen:
            raise validation.missing_weights(repo, names)
        if chosen is checkpoint:
            check_method(ModelFiles(folder), repo)
        download(chosen)
    return snapshot


def _download(wanted: Wanted, name: str, revision: str | None) -> str:
    try:
        return huggingface_hub.hf_hub_download(wanted.repo, name, revision=revision)
    except Exception as error:
        raise _refusal(wanted, error, "") from None


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _refusal(wanted: Wanted, error: Exception, hint: str) -> Exception:
    repo, status = wanted.repo, _status(error)
    if isinstance(error, errors.GatedRepoError):
        return BadInput(
            f"{repo} is gated. Accept its terms on its Hub page, then run `hf auth login` or set HF_TOKEN. "
            f"{hint}".strip()
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return BadInput(f"{repo} has no revision {wanted.revision!r}. Give a branch, a tag or a commit. {hint}".strip())
    if isinstance(error, errors.RepositoryNotFoundError) or status in _REFUSED:
        what = f"{repo!r} at revision {wanted.revision!r}" if wanted.revision else repr(repo)
        return BadInput(
            f"{what} is neither a folder here nor a model that the Hub gives you (HTTP {status}). Check the spelling; "
            f"for a private or gated model, run `hf auth login` or set HF_TOKEN. {hint}".strip()
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return BadInput(
            f"{repo!r} is neither a folder here nor whole in the Hub cache, and HF_HUB_OFFLINE is set. "
            f"Unset it, or give a local folder. {hint}".strip()
        )
    if isinstance(error, OSError) and error.filename:
        return Blocked(
            f"{repo} cannot be stored in the Hub cache: {error.filename}: {error.strerror}. "
            "Set HF_HOME to a folder that you can write to and that has room."
        )
    reason = redact(str(error)).partition("\n")[0][:200]
    return Blocked(
        f"{repo!r} is not a folder here, and could not be fetched from the Hub ({type(error).__name__}: {reason}). "
        f"Check the connection and the free disk space, or give a local folder. {hint}".strip()
    )
