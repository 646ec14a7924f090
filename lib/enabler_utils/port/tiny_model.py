"""The tiny model on which a model's tests run. A hosted one is downloaded as a stranger would, and must generate."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.processes import child_environment, redact
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import file_digest, locked, safe_name, staged_folder, write_record
from enabler_utils.core.store.edits import edits_in, set_aside
from enabler_utils.errors import BadInput, Blocked, EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.outcome import Outcome

HOSTED_PREFIX = "optimum-intel-internal-testing/tiny-random-"

_MARKER = ".download.json"
_PRIVATE_VARIABLE = re.compile(r"(HF|HUGGING_?FACE|TRANSFORMERS)_\w*(TOKEN|TOKEN_PATH|CACHE|HOME)")
_REFUSALS = {401: "it is private or does not exist", 403: "it is gated or private", 404: "it does not exist"}
_PICKLES = ["*.bin", "*.pt", "*.pth", "*.ckpt", "*.pkl"]
_NEW_TOKENS = 4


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


def _http_status(error: BaseException | None) -> int | None:
    while error:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None


def _download(model_id: str, target: Path, real: ModelFiles) -> None:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        hf_hub_download(model_id, "config.json", token=False, local_dir=target)
        _check_architecture(ModelFiles(target), real)
        snapshot_download(model_id, token=False, local_dir=target, ignore_patterns=_PICKLES)
    except EnablerError:
        raise
    except Exception as error:
        if status := _http_status(error):
            raise Blocked(
                f"the Hub answers HTTP {status} without a token: {_REFUSALS.get(status, 'try again')}"
            ) from error
        raise Blocked(f"it cannot be downloaded ({type(error).__name__}: {error})") from error


def _check_architecture(tiny: ModelFiles, real: ModelFiles) -> None:
    for name, found, wanted in (
        ("model_type", tiny.model_type, real.model_type),
        ("architectures", tiny.config.get("architectures"), real.config.get("architectures")),
        ("text model_type", tiny.text_config.get("model_type"), real.text_config.get("model_type")),
    ):
        if found != wanted and (name == "model_type" or (found and wanted)):
            raise Blocked(f"it is another architecture: its {name} is {found!r}, and the model's is {wanted!r}")


def _generate(folder: Path, trust_remote_code: bool) -> None:
    import transformers
    from PIL import Image

    files = ModelFiles(folder)
    is_remote = trust_remote_code and "AutoModelForCausalLM" in files.config.get("auto_map", {})
    loader = transformers.AutoModelForCausalLM if is_remote else transformers.AutoModelForImageTextToText
    model = loader.from_pretrained(folder, use_safetensors=True, trust_remote_code=trust_remote_code)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=trust_remote_code)
    image = Image.radial_gradient("L").convert("RGB")
    if files.chat_template:
        content = [{"type": "image"}, {"type": "text", "text": "Describe the image."}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=[text], images=[image], return_tensors="pt")
    else:
        inputs = processor(images=image, return_tensors="pt")
    output = model.generate(
        **inputs, max_new_tokens=_NEW_TOKENS, do_sample=False, return_dict_in_generate=True, output_logits=True
    )
    if not all(step.isfinite().all() for step in output.logits):
        raise ValueError("its logits are not finite")


@dataclass(frozen=True)
class CheckHosted(Request[None]):
    """Raises unless the model generates. The parent gives the child an empty cache and no credentials."""

    model_id: str
    target: Path
    real: Path
    trust_remote_code: bool

    def perform(self) -> None:
        _download(self.model_id, self.target, ModelFiles(self.real))
        try:
            _generate(self.target, self.trust_remote_code)
        except Exception as error:
            raise Blocked(f"it does not generate ({type(error).__name__}: {error})") from error
