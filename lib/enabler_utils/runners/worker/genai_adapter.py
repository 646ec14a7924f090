"""The `genai` and `genai-sdpa` runners: the real `VLMPipeline`, observed through taps in its sub-models."""

import gc
import re
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai

from enabler_utils.core.ir.parts import EMBEDS, LOGITS
from enabler_utils.probes.manner import CLOSING_TOKENS
from enabler_utils.runners.serving import ADAPTER_WEIGHTS, CUT, GENAI_TENSORS, UNLIMITED, WIDEST_STEP
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import PENALTIES, Adapter, Answer, Question
from enabler_utils.runners.worker.failures import SETTINGS, TEMPLATE, Unsupported, lack_in, last_line
from enabler_utils.runners.worker.genai_serving import (
    Engine,
    Submission,
    accepted_rows,
    applied_tensors,
    in_chunks,
    logits_only,
    own_rows,
    scheduler_config,
    towards_the_end,
)
from enabler_utils.runners.worker.generation_settings import FIELDS, FILE
from enabler_utils.runners.worker.messages import Drawn, Setup
from enabler_utils.runners.worker.tap import Tap

_NO_VIDEO = "Video preprocessing isn't implemented|does not support 'video' input"
_NO_PAGING = "does not support paged attention"  # as a port says that needs SDPA
_BEFORE_CANCEL = 2  # tokens


class _IdCollector(genai.StreamerBase):
    """`generate` returns text alone; only a streamer gets the ids."""

    def __init__(self, cancels: bool) -> None:
        super().__init__()
        self._cancels = cancels
        self.ids: list[int] = []
        self.counts: list[int] = []  # of the tokens that came together
        self.times: list[float] = []

    def write(self, tokens: int | list[int]) -> Any:
        self.ids += (new := tokens if isinstance(tokens, list) else [tokens])
        self.counts += [len(new)] * bool(new)
        self.times += [time.perf_counter()] * (len(self.ids) - len(self.times))
        is_over = self._cancels and len(self.ids) >= _BEFORE_CANCEL
        return genai.StreamingStatus.CANCEL if is_over else genai.StreamingStatus.RUNNING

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
    media: dict[str, list[Any]] = {"images": [ov.Tensor(picture.decode()) for picture in request.new_pictures()]}
    for clip in request.videos(slice(-request.new, None)):
        metadata = genai.VideoMetadata()
        metadata.fps = clip.fps
        media.setdefault("videos", []).append(ov.Tensor(clip.frames()))
        media.setdefault("videos_metadata", []).append(metadata)
    return media


class GenAIAdapter(Adapter):
    always_batching = False

    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        super().__init__(setup, recorder)
        Tap.recorder = recorder
        self._pipeline: Any = None
        self._history: Any = None
        self._view: Path | None = None
        self._used = self._in_chat = False
        self._built_with: Any = None
        self._tap_errors: dict[str, str] = {}  # by the settings of the pipelines that cannot run taps
        self.info |= {
            "openvino-genai": genai.get_version(),
            "openvino": ov.get_version(),
            "module": str(Path(genai.__file__).parent),
            "requested_backend": "paged" if setup.paged else "sdpa",
        }
        if refusal := refusal_of_settings(setup.folder):
            self.note_refusal("GenAI", refusal)
        if adapter := setup.serving.adapter:
            self.info[GENAI_TENSORS] = applied_tensors(adapter / ADAPTER_WEIGHTS, self.files.ir_parts["language"])

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        tokenizer = genai.Tokenizer(self.setup.folder)
        return [tokenizer.encode(text, add_special_tokens=False).input_ids.data[0].tolist() for text in texts]

    def renew(self) -> None:
        if self._pipeline is not None and not self._used and self._built_with == self.pipeline_settings:
            return
        self._built_with, settings = self.pipeline_settings, repr(self.pipeline_settings)
        for of_the_last in (WIDEST_STEP, CUT, "tap_error"):
            self.info.pop(of_the_last, None)
        self._pipeline, self._used, self._in_chat = None, False, False  # nothing less empties its prefix cache
        gc.collect()
        error = self._tap_errors.get(settings)
        if self.setup.taps and error is None:
            try:
                self._view = self._view or self.tapped_view(self.setup.folder, self.setup.paged)
                self._pipeline = self._load(self._view, extensions=[Tap])
            except RuntimeError as raised:
                if lack_in(str(raised)):
                    raise
                error = self._tap_errors[settings] = str(raised).strip()[-500:]
        self.info |= {"tapped": self._pipeline is not None, "backend": "unknown" if self.setup.paged else "sdpa"}
        self.info |= {"tap_error": error} if error else {}
        if self._pipeline is None:
            self._pipeline = self._load(self.setup.folder)  # raises too if the taps were not to blame

    @cached_property
    def _adapters(self) -> Any:
        serving = self.setup.serving
        return serving.adapter and genai.AdapterConfig(genai.Adapter(serving.adapter / ADAPTER_WEIGHTS), serving.alpha)

    @property
    def _splits_prompts(self) -> bool:
        fields = self.setup.serving.scheduler_with(self.pipeline_settings.get("scheduler", {}))
        return self.setup.paged and bool(fields["max_num_batched_tokens"] < UNLIMITED)

    def _load(self, folder: Path, **properties: Any) -> Any:
        serving, wanted = self.setup.serving, self.pipeline_settings
        is_batching = self.always_batching or wanted.get("batching")
        if not self.setup.paged:
            properties["ATTENTION_BACKEND"] = "SDPA"
        elif is_batching or "scheduler" in wanted or serving.scheduler is not None:
            properties["scheduler_config"] = scheduler_config(serving.scheduler_with(wanted.get("scheduler", {})))
        if wanted.get("lookup"):
            properties["prompt_lookup"] = True
        if serving.adapter:
            properties["adapters"] = self._adapters
        pipeline = Engine if is_batching else genai.VLMPipeline
        return pipeline(folder, self.setup.device, **self.setup.properties, **properties)

    def generate(self, request: Question) -> Answer:
        manner, steer, self._used = request.manner, None, True
        if manner.structured:  # a model may go on for ever within its grammar, and only a whole answer can be valid
            stop_ids = sorted(self._configure(request).stop_token_ids)
            steer = towards_the_end(self._pipeline.get_tokenizer(), stop_ids, request.max_new_tokens - CLOSING_TOKENS)
        is_apart = manner.crowded or manner.sampled or manner.structured or self.pipeline_settings.get("lookup")
        ask = self._ask_engine if isinstance(self._pipeline, Engine) else self._ask_pipeline
        try:
            with ExitStack() as stack:
                if self._splits_prompts:
                    stack.enter_context(in_chunks())
                steps = stack.enter_context(logits_only(steer)) if is_apart else []
                answer, score, rows = ask(request, steps)
        finally:
            self._note_backend()
        if manner.structured:
            self.info[CUT] = len(answer.ids or ()) >= request.max_new_tokens
        elif manner.sampled:
            last_rows = [rows[-1] for rows in steps[-len(answer.ids or ()) :]]  # earlier ones are of a prompt's chunks
            self.drawn = Drawn(answer.ids, last_rows, score) if answer.ids and steps else None
        elif steps:
            self.info[WIDEST_STEP] = max(self.info.get(WIDEST_STEP, 0), *map(len, steps[1:]), 0)
            for row in rows:
                self.recorder.see(LOGITS, row[None, None])
        return answer

    def _ask_pipeline(self, request: Question, steps: list[np.ndarray]) -> tuple[Answer, float, list[np.ndarray]]:
        """With its score, and the request's own rows of `steps` where those hold others too."""
        manner = request.manner
        if self._in_chat and not request.continues:
            self._pipeline.finish_chat()  # a ChatHistory leaves GenAI in chat mode, which later requests would join
        self._in_chat = not request.is_plain and not manner.leaves_chat_open
        self._history = chat_history(request, self._history if request.continues else None)
        config, pieces = self._configure(request), list[str]()
        is_single = config.num_beams == config.num_return_sequences == 1  # it streams one
        collector = _IdCollector(manner.ends == "cancelled") if is_single and not manner.streamed else None
        streamer = pieces.append if manner.streamed else collector
        try:
            result = self._pipeline.generate(
                request.tagged_history()[0]["content"] if request.is_plain else self._history,
                **new_media(request),
                generation_config=config,
                **({"streamer": streamer} if streamer else {}),
            )
        except RuntimeError as error:
            if request.videos() and re.search(_NO_VIDEO, str(error)):
                raise Unsupported(f"GenAI takes no video for this model: {last_line(error)}") from error
            if _NO_PAGING in str(error):
                raise Unsupported(last_line(error)) from error
            raise
        self.streamed_at = collector.times if collector else []
        rows = accepted_rows(steps, collector.counts) if collector and self.pipeline_settings.get("lookup") else []
        text = "".join(pieces) if manner.streamed else result.texts[0]
        return Answer(collector.ids if collector else None, text), result.scores[0], rows

    def _ask_engine(self, request: Question, steps: list[np.ndarray]) -> tuple[Answer, float, list[np.ndarray]]:
        beside = [
            turn for turn in request.probe.turns if request.manner.crowded and turn.messages[-1] != request.messages[-1]
        ]
        others = [self._submission(replace(request, messages=list(turn.messages))) for turn in beside]
        for other in others:
            other.config.ignore_eos = True  # so that they are still in flight
        ids, score, places = self._pipeline.answer(self._submission(request), others)
        answer = Answer(None if request.probe.has_beams else ids, self._pipeline.get_tokenizer().decode(ids))
        return answer, score, own_rows(steps, places) if others else []

    def _submission(self, request: Question) -> Submission:
        prompt, images = request.tagged_history()[0]["content"], new_media(request)["images"]
        return Submission(prompt, images, self._configure(request))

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
            # GenAI spells the value that has no effect in its own way.
            is_neutral = FIELDS[name].treatment != "inert" and value == FIELDS[name].neutral
            if hasattr(default, name := {"early_stopping": "stop_criteria"}.get(name, name)):
                setattr(config, name, getattr(default, name) if is_neutral else value)
        config.min_new_tokens = min(config.min_new_tokens, request.max_new_tokens)  # the shorter limit is ours
        config.ignore_eos |= request.forced or request.manner.ends == "cancelled"
        config.stop_token_ids = {*config.stop_token_ids, *request.probe.stop_ids}
        asked = request.asked
        penalties = {name: asked[name] for name in PENALTIES if name in asked}
        for name, value in {**penalties, **request.manner.settings}.items():
            setattr(config, name, value)
        config.stop_strings = {*config.stop_strings, *asked.get("stop", ())}
        if "seed" in asked:
            config.rng_seed = asked["seed"] % 2**32
        if "schema" in asked:
            config.structured_output_config = genai.StructuredOutputConfig(json_schema=asked["schema"])
        if self.setup.serving.adapter:
            config.adapters = genai.AdapterConfig() if request.manner.adapter_off else self._adapters
        return config

    def _note_backend(self) -> None:
        """GenAI falls back from paged attention silently. Only that back end puts tokens on the batch axis."""
        shape = next((embeds.shape for embeds in self.recorder.seen(EMBEDS)), ())
        if shape and max(shape[:-1]) > 1:
            self.info["backend"] = "paged" if shape[0] > 1 else "sdpa"
