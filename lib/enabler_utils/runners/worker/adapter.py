"""What a worker needs from an implementation."""

import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.manner import USUAL, Manner
from enabler_utils.probes.probe import Message, Picture, Probe, Turn, Video
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.failures import LENGTH, SETTINGS, TEMPLATE, UNSUPPORTED, TooLong, Unsupported
from enabler_utils.runners.worker.generation_settings import CHOOSING, FIELDS, in_effect
from enabler_utils.runners.worker.logits_watch import WATCHED
from enabler_utils.runners.worker.messages import REFUSALS, Drawn, Setup
from enabler_utils.runners.worker.tapped_view import write_tapped_view

PENALTIES, SAMPLING = ("frequency_penalty", "presence_penalty"), ("do_sample", "temperature", "top_p", "top_k", "min_p")


@dataclass(frozen=True)
class Question:
    """One turn of a probe, with the conversation so far."""

    probe: Probe
    messages: list[Message]
    max_new_tokens: int
    new: int = 1  # how many of the messages came with this turn
    forced: bool = False  # the recorder picks the tokens, so no stop id may end the answer
    without: tuple[str, ...] = ()  # fields of generation_config.json that are to have no effect
    manner: Manner = USUAL

    @classmethod
    def of(cls, *messages: Message) -> "Question":
        """For a look at its prompt."""
        return cls(Probe("prompt", (Turn.ending(messages, 1),)), list(messages), 1, len(messages))

    @property
    def neutral(self) -> dict[str, Any]:
        """The settings that are to have no effect, whatever the model's file says."""
        names = [name for name, known in FIELDS.items() if known.treatment == "overridden"]
        return {name: FIELDS[name].neutral for name in (*names, *(CHOOSING if self.forced else self.without))}

    @property
    def asked(self) -> dict[str, Any]:
        """The fields of the probe's `decoding` that hold for this pass. Stages are compared without sampling."""
        names = [*(*PENALTIES, "stop") * (not self.forced), *(*SAMPLING, "seed") * self.manner.sampled]
        names += ["schema"] * self.manner.structured
        return {name: value for name, value in self.probe.decoding.items() if name in names}

    def until_stop(self, text: str) -> str:
        return text[: min((text.index(stop) for stop in self.asked.get("stop", ()) if stop in text), default=len(text))]

    @property
    def settings(self) -> dict[str, Any]:
        """What the probe puts over the model's generation_config.json, by that file's names."""
        length, penalty = {"max_new_tokens": self.max_new_tokens}, self.probe.repetition_penalty
        chosen = {"num_beams": self.probe.num_beams} | ({"repetition_penalty": float(penalty)} if penalty else {})
        chosen |= {name: value for name, value in self.asked.items() if name in SAMPLING}
        return length if self.probe.own_settings else self.neutral | chosen | length

    @property
    def is_plain(self) -> bool:
        """Whether it is one user message, which GenAI takes as a string."""
        first, *rest = self.messages
        return first.role == "user" and not (rest or first.fields or self.probe.chat or self.probe.template_arguments)

    @property
    def continues(self) -> bool:
        return self.new < len(self.messages)

    def pictures(self, messages: slice = slice(None)) -> list[Picture]:
        return [part for message in self.messages[messages] for part in message.parts if isinstance(part, Picture)]

    def new_pictures(self) -> list[Picture]:
        """Those of this turn, as GenAI is handed them."""
        new = self.pictures(slice(-self.new, None))
        numbered = {one.number: one for one in new if one.number is not None and self.manner.numbered}
        return [numbered[number] for number in sorted(numbered)] or new

    def videos(self, messages: slice = slice(None)) -> list[Video]:
        return [part for message in self.messages[messages] for part in message.parts if isinstance(part, Video)]

    def tagged_history(self) -> list[dict[str, Any]]:
        """The messages as GenAI takes them. Media of one kind that lead a user's message need no tag."""
        history, counts = [], {"image": 0, "video": 0}
        for message in self.messages:
            kinds = [
                None if isinstance(p, str) else "video" if isinstance(p, Video) else "image" for p in message.parts
            ]
            leads = kinds == sorted(kinds, key=lambda kind: kind is None) and len(set(kinds) - {None}) == 1
            needs_tags, content = message.role != "user" or not leads, ""
            for part, kind in zip(message.parts, kinds, strict=True):
                if isinstance(part, Picture) and part.number is not None and self.manner.numbered:
                    content += f"<ov_genai_image_{part.number}>"
                elif kind:
                    content += f"<ov_genai_{kind}_{counts[kind]}>" * needs_tags
                    counts[kind] += 1
                else:
                    content += str(part)
            history.append({"role": message.role, "content": content, **message.fields})
        return history


@contextmanager
def overridden(settings: dict[str, Any], **values: Any) -> Iterator[None]:
    before = dict(settings)
    settings.update(values)
    try:
        yield
    finally:
        settings.clear()
        settings.update(before)


class Answer(NamedTuple):
    ids: list[int] | None
    text: str


class Adapter(ABC):
    model: Any  # in PyTorch, for the runner that has one

    def __init__(self, setup: Setup, recorder: Recorder) -> None:
        self.setup, self.recorder = setup, recorder
        self.files = ModelFiles(setup.folder)
        self.info: dict[str, Any] = {}
        self.streamed_at: list[float] = []  # when each token of the last answer came, if it was streamed
        self.pipeline_settings: Mapping[str, Any] = {}  # those of the probe for which it is renewed
        self.drawn: Drawn | None = None  # the last sampled answer, if its sampler shows what it did

    def tapped_view(self, folder: Path, paged: bool) -> Path:
        return write_tapped_view(
            folder, self.setup.scratch / "tapped", paged, WATCHED if self.setup.logits_only else ()
        )

    def note_refusal(self, who: str, message: str) -> None:
        """It would raise on the model's generation settings, had we not overridden some."""
        self.info.setdefault(REFUSALS, {})[who] = message

    def origin_of(self, error: Exception, request: Question) -> str | None:
        """The part of the pipeline that raised, where the tensors seen so far could not tell."""
        if isinstance(error, TooLong):
            return LENGTH
        if isinstance(error, Unsupported):
            return UNSUPPORTED
        frames = [frame for one in (error, error.__cause__) if one for frame in traceback.extract_tb(one.__traceback__)]
        if any("jinja2" in Path(frame.filename).parts for frame in frames):
            return TEMPLATE
        named = set(re.findall(r"\w+", str(error)))
        return SETTINGS if named & set(in_effect(self.files.generation_config, "kept")) else None

    @abstractmethod
    def renew(self) -> None:
        """Load the model if need be, and forget all earlier requests, as a new pipeline would."""

    @abstractmethod
    def generate(self, request: Question) -> Answer: ...

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        raise NotImplementedError(f"{type(self).__name__} does not show its tokenizer")

    def observe_geometry(self, request: Question) -> None:
        """Pass at least the prompt's ids and the vision model's inputs to the recorder."""
        self.generate(request)
