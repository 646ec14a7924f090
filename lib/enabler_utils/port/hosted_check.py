"""Downloads a hosted tiny model as a stranger would, and makes it generate."""

from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.errors import Blocked, EnablerError
from enabler_utils.models.files import ModelFiles

_REFUSALS = {401: "it is private or does not exist", 403: "it is gated or private", 404: "it does not exist"}
_PICKLES = ["*.bin", "*.pt", "*.pth", "*.ckpt", "*.pkl"]
_NEW_TOKENS = 4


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
