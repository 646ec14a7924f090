"""The `genai` and `genai-sdpa` runners: the real `VLMPipeline`, observed through taps in its sub-models."""

import gc
import re
import time
from pathlib import Path
from typing import Any

import openvino as ov
import openvino_genai as genai

from enabler_utils.core.ir.parts import EMBEDS
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question
from enabler_utils.runners.worker.failures import SETTINGS, TEMPLATE, Unsupported, lack_in, last_line
from enabler_utils.runners.worker.generation_settings import FIELDS, FILE
from enabler_utils.runners.worker.messages import Setup
from enabler_utils.runners.worker.tap import Tap

_NO_VIDEO = "Video preprocessing isn't implemented|does not support 'video' input"


class _IdCollector(genai.StreamerBase):
    """`generate` returns text alone; only a streamer gets the ids."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: list[int] = []
        self.times: list[float] = []

    def write(self, tokens: int | list[int]) -> Any:
        self.ids += tokens if isinstance(tokens, list) else [tokens]
        self.times += [time.perf_counter()] * (len(self.ids) - len(self.times))
        return genai.StreamingStatus.RUNNING

    def end(self) -> None:
        pass


def refusal_of_settings(folder: Path) -> str | None:
    """What GenAI says to a caller who changes none of the model's generation settings but the length."""
    try:
        config = genai.GenerationConfig(folder / FILE) if (folder / FILE).is_file() else genai.GenerationConfig()
        config.max_new_tokens = max(config.min_new_tokens, 1)
        config.validate()
    except RuntimeError as error:
        return last_line(error)
    return None


def chat_history(request: Question, earlier: Any = None) -> Any:
    """A chat goes on in its `earlier` object, in which GenAI keeps the media of past turns."""
    history = genai.ChatHistory() if earlier is None else earlier
    for message in request.tagged_history()[len(history) :]:
        history.append(message)
    switches = dict(request.probe.template_arguments)
    if tools := switches.pop("tools", None):
        history.set_tools(tools)
    if switches:
        history.set_extra_context(switches)
    return history


def new_media(request: Question) -> dict[str, list[Any]]:
    """The arguments of `generate` for this turn's images and videos."""
    new = slice(-request.new, None)
    numbered = {place if one.number is None else one.number: one for place, one in enumerate(request.pictures(new))}
    media: dict[str, list[Any]] = {"images": [ov.Tensor(numbered[number].decode()) for number in sorted(numbered)]}
    for clip in request.videos(new):
        metadata = genai.VideoMetadata()
        metadata.fps = clip.fps
        media.setdefault("videos", []).append(ov.Tensor(clip.frames()))
        media.setdefault("videos_metadata", []).append(metadata)
    return media


class GenAIAdapter(Adapter):
    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        super().__init__(setup, recorder)
        Tap.recorder = recorder
        self._pipeline: Any = None
        self._history: Any = None
        self._view: Path | None = None
        self._used = self._in_chat = False
        requested = "paged" if setup.paged else "sdpa"
        self.info |= {
            "openvino-genai": genai.get_version(),
            "openvino": ov.get_version(),
            "module": str(Path(genai.__file__).parent),
            "requested_backend": requested,
            "backend": "sdpa" if requested == "sdpa" else "unknown",
            "tapped": setup.taps,
        }
        if refusal := refusal_of_settings(setup.folder):
            self.note_refusal("GenAI", refusal)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        tokenizer = genai.Tokenizer(self.setup.folder)
        return [tokenizer.encode(text, add_special_tokens=False).input_ids.data[0].tolist() for text in texts]

    def renew(self) -> None:
        if self._pipeline is not None and not self._used:
            return
        self._pipeline, self._used, self._in_chat = None, False, False  # nothing less empties its prefix cache
        gc.collect()
        if not self.info["tapped"]:
            self._pipeline = self._load(self.setup.folder)
            return
        try:
            self._view = self._view or self.tapped_view(self.setup.folder, self.setup.paged)
            self._pipeline = self._load(self._view, extensions=[Tap])
        except RuntimeError as error:
            if lack_in(str(error)):
                raise
            self._pipeline = self._load(self.setup.folder)  # raises too if the taps were not to blame
            self.info |= {"tapped": False, "tap_error": str(error).strip()[-500:]}

    def _load(self, folder: Path, **properties: Any) -> Any:
        if self.info["requested_backend"] == "sdpa":
            properties["ATTENTION_BACKEND"] = "SDPA"
        return genai.VLMPipeline(folder, self.setup.device, **self.setup.properties, **properties)

    def generate(self, request: Question) -> Answer:
        if self._in_chat and not request.continues and not request.probe.leaves_chat_open:
            self._pipeline.finish_chat()  # a ChatHistory leaves GenAI in chat mode, which later requests would join
        self._used, self._in_chat = True, not request.is_plain
        self._history = chat_history(request, self._history if request.continues else None)
        config = self._configure(request)
        collector = _IdCollector() if config.num_beams == config.num_return_sequences == 1 else None  # it streams one
        try:
            result = self._pipeline.generate(
                request.tagged_history()[0]["content"] if request.is_plain else self._history,
                **new_media(request),
                generation_config=config,
                **({"streamer": collector} if collector else {}),
            )
        except RuntimeError as error:
            if request.videos() and re.search(_NO_VIDEO, str(error)):
                raise Unsupported(f"GenAI takes no video for this model: {last_line(error)}") from error
            raise
        finally:
            self._note_backend()
        self.streamed_at = collector.times if collector else []
        return Answer(collector.ids if collector else None, result.texts[0])

    def origin_of(self, error: Exception, request: Question) -> str | None:
        """C++ leaves no traceback, so each suspect is tried alone."""
        tokenizer, message = self._pipeline.get_tokenizer(), last_line(error)
        suspects = {
            SETTINGS: lambda: self._configure(request).validate(),
            TEMPLATE: lambda: tokenizer.apply_chat_template(chat_history(request), True),
        }
        for part, run_alone in suspects.items():
            try:
                run_alone()
            except RuntimeError as again:
                if last_line(again) == message:
                    return part
        return super().origin_of(error, request)

    def _configure(self, request: Question) -> Any:
        config, default = self._pipeline.get_generation_config(), genai.GenerationConfig()
        for name, value in request.settings.items():
            is_neutral = value == FIELDS[name].neutral  # which GenAI spells in its own way
            if hasattr(default, name := {"early_stopping": "stop_criteria"}.get(name, name)):
                setattr(config, name, getattr(default, name) if is_neutral else value)
        config.min_new_tokens = min(config.min_new_tokens, request.max_new_tokens)  # the shorter limit is ours
        config.ignore_eos |= request.forced
        config.stop_token_ids = {*config.stop_token_ids, *request.probe.stop_ids}
        return config

    def _note_backend(self) -> None:
        """GenAI falls back from paged attention silently. Only that back end puts tokens on the batch axis."""
        shape = next((embeds.shape for embeds in self.recorder.seen(EMBEDS)), ())
        if shape and max(shape[:-1]) > 1:
            self.info["backend"] = "paged" if shape[0] > 1 else "sdpa"
