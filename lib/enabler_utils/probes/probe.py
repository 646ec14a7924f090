"""What a runner is asked. Workers use this: NumPy only."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from enabler_utils.errors import BadInput
from enabler_utils.probes.manner import USUAL, Manner

_USUAL_FRAMES, _USUAL_VIDEO_BYTES = 32, 200 * 2**20


def _given(pixels: np.ndarray, *_: object) -> np.ndarray:
    return pixels


def _identify(pixels: np.ndarray) -> tuple[int, int, str]:
    return pixels.shape[1], pixels.shape[0], hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as every runner gets it. Decoded on demand, so that many probes do not hold many images."""

    name: str
    decode: Callable[[], np.ndarray] = field(repr=False)  # [height, width, 3] uint8
    notes: tuple[str, ...] = ()  # what was assumed on reading its file, as sentences for the user
    number: int | None = None  # its place among the request's pictures, where the prompt cites them by number

    @classmethod
    def of(cls, pixels: np.ndarray, name: str = "picture") -> "Picture":
        return cls(name, partial(_given, pixels))

    def loaded(self) -> "Picture":
        return replace(self, decode=partial(_given, self.pixels()))

    @cached_property
    def _identity(self) -> tuple[int, int, str]:
        return _identify(self.decode())

    def pixels(self) -> np.ndarray:
        """Those that `digest` stands for."""
        pixels = self.decode()
        if _identify(pixels) != self._identity:
            raise BadInput(f"The image {self.name} has changed since it was loaded. Run again.")
        return pixels

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self._identity[:2]

    @property
    def digest(self) -> str:
        return "{}x{}-{}".format(*self._identity)


@dataclass(frozen=True, eq=False)
class Video:
    """A video as every runner gets it: evenly spaced frames of its source, at the rate that they then have."""

    name: str
    source_frames: int
    source_fps: float
    size: tuple[int, int]  # width and height
    read: Callable[[range], np.ndarray] = field(repr=False)  # [frames, height, width, 3] uint8
    assumed: tuple[str, ...] = ()  # on reading its file, as sentences for the user
    most: int | None = None  # frames; None leaves it to their size

    @property
    def most_frames(self) -> int:
        return self.most or min(max(_USUAL_VIDEO_BYTES // (3 * math.prod(self.size)), 2), _USUAL_FRAMES)

    @property
    def taken(self) -> range:
        return range(0, self.source_frames, math.ceil(self.source_frames / self.most_frames))

    @property
    def fps(self) -> float:
        return self.source_fps / self.taken.step

    @property
    def notes(self) -> tuple[str, ...]:
        thinned = (
            f"The video {self.name} has {self.source_frames:,} frames. Every runner gets one in {self.taken.step}: "
            f"{len(self.taken)} frames at {self.fps:.3g} per second. Set max_video_frames for more."
        )
        return (*self.assumed, *[thinned] * (self.taken.step > 1))

    def loaded(self) -> "Video":
        frames = self.frames()
        return Video(self.name, len(frames), self.fps, self.size, partial(_given, frames), most=len(frames))

    @cached_property
    def digest(self) -> str:
        return self._digest_of(self.read(self.taken))

    def _digest_of(self, frames: np.ndarray) -> str:
        return f"{len(frames)}x{self.size[0]}x{self.size[1]}@{self.fps!r}-{_identify(frames)[2]}"

    def frames(self) -> np.ndarray:
        """Those that `digest` stands for."""
        if self._digest_of(frames := self.read(self.taken)) != self.digest:
            raise BadInput(f"The video {self.name} has changed since it was loaded. Run again.")
        return frames


Part = str | Picture | Video


@dataclass(frozen=True)
class Message:
    role: str
    parts: Sequence[Part]
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # for the template, such as tool_calls

    @property
    def media(self) -> list[Picture | Video]:
        return [part for part in self.parts if not isinstance(part, str)]


@dataclass(frozen=True)
class Turn:
    """The message that the model answers: text and media in their order, and how long the answer may be."""

    parts: tuple[Part, ...]
    max_new_tokens: int
    earlier: tuple[Message, ...] = ()  # given messages before it, such as a system prompt or a history
    role: str = "user"
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    answer_stays: bool = True  # in a chat's history; otherwise the next turn's given messages follow at once
    manner: Manner = USUAL

    @classmethod
    def ending(cls, messages: Sequence[Message], max_new_tokens: int) -> "Turn":
        *earlier, last = messages
        return cls(tuple(last.parts), max_new_tokens, tuple(earlier), last.role, last.fields)

    @property
    def messages(self) -> tuple[Message, ...]:
        return (*self.earlier, Message(self.role, self.parts, self.fields))

    @property
    def media(self) -> list[Picture | Video]:
        return [part for message in self.messages for part in message.media]

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.media if isinstance(part, Picture)]

    @property
    def videos(self) -> list[Video]:
        return [part for part in self.media if isinstance(part, Video)]

    def sent(self, **manner: Any) -> "Turn":
        return replace(self, manner=replace(self.manner, **manner))

    def __str__(self) -> str:
        return " ".join(part if isinstance(part, str) else f"[{part.name}]" for part in self.parts)

    def content(self) -> dict[str, Any]:
        def described(parts: Sequence[Part]) -> list[dict[str, str]]:
            return [{"text": p} if isinstance(p, str) else {type(p).__name__.lower(): p.digest} for p in parts]

        content = {"parts": described(self.parts), "max_new_tokens": self.max_new_tokens}
        if numbers := [picture.number for picture in self.pictures if picture.number is not None]:
            content["numbers"] = numbers
        if self.manner != USUAL:
            content["manner"] = self.manner.content()
        if self == Turn(self.parts, self.max_new_tokens, manner=self.manner):
            return content
        # As text, since a template sees the order of keys.
        given = [[message.role, described(message.parts), json.dumps(message.fields)] for message in self.messages]
        return content | {"messages": given, "answer_stays": self.answer_stays}


@dataclass(frozen=True)
class Probe:
    """Turns run in order on one pipeline: as one conversation with `chat`, else as separate requests."""

    name: str
    turns: tuple[Turn, ...]
    chat: bool = False
    num_beams: int = 1
    repetition_penalty: float | None = None  # None leaves the model's own default in force
    stop_ids: tuple[int, ...] = ()  # in addition to the model's own
    template_arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)  # `tools`, and switches
    own_settings: bool = False  # decode as the folder's generation_config.json says, sampling included
    notes: tuple[str, ...] = ()  # what of the user's request is not applied, as sentences
    decoding: Mapping[str, Any] = field(
        default_factory=dict, hash=False
    )  # its sampling, penalties, `stop` and `schema`
    unapplied: tuple[str, ...] = ()  # fields of the request that would change its answer
    condition: str = ""  # of serving. Each turn is then held against the same runner's answer to it alone
    pipeline: Mapping[str, Any] = field(
        default_factory=dict, hash=False
    )  # GenAI's `scheduler`, `lookup` and `batching`

    @classmethod
    def ask(cls, name: str, *parts: Part, max_new_tokens: int, **settings: Any) -> "Probe":
        return cls(name, (Turn(parts, max_new_tokens),), **settings)

    @property
    def media(self) -> list[Picture | Video]:
        return [part for turn in self.turns for part in turn.media]

    @property
    def pictures(self) -> list[Picture]:
        return [picture for turn in self.turns for picture in turn.pictures]

    @property
    def videos(self) -> list[Video]:
        return [video for turn in self.turns for video in turn.videos]

    @property
    def has_beams(self) -> bool:
        """A beam search cannot be forced along given tokens, and has a row of logits for each beam."""
        return self.num_beams > 1

    def _context(self, turn: int) -> tuple[Turn, ...]:
        return self.turns[0 if self.chat else turn : turn + 1]

    def messages_in_context(self, turn: int) -> list[Message]:
        """The given ones that the model can see while it answers that turn. Its own answers are not among them."""
        return [message for earlier in self._context(turn) for message in earlier.messages]

    def pictures_in_context(self, turn: int) -> list[Picture]:
        return [picture for earlier in self._context(turn) for picture in earlier.pictures]

    def videos_in_context(self, turn: int) -> list[Video]:
        return [video for earlier in self._context(turn) for video in earlier.videos]

    def with_beams(self) -> "Probe":
        """A dataset's sample is measured greedily, and keeps its number of beams in `decoding`."""
        rest = dict(self.decoding)
        return replace(self, num_beams=rest.pop("num_beams", self.num_beams), decoding=rest)

    def with_pictures(self, change: Callable[[Picture], Picture]) -> "Probe":
        return self._with_parts(lambda part: change(part) if isinstance(part, Picture) else part)

    def with_videos(self, change: Callable[[Video], Video]) -> "Probe":
        return self._with_parts(lambda part: change(part) if isinstance(part, Video) else part)

    def loaded(self) -> "Probe":
        """With its media in memory, to be sent to a worker."""
        media: dict[Part, Part] = {part: part.loaded() for part in dict.fromkeys(self.media)}
        return self._with_parts(lambda part: media.get(part, part))

    def _with_parts(self, change: Callable[[Part], Part]) -> "Probe":
        def changed(parts: Sequence[Part]) -> tuple[Part, ...]:
            return tuple(map(change, parts))

        def in_turn(turn: Turn) -> Turn:
            earlier = tuple(replace(message, parts=changed(message.parts)) for message in turn.earlier)
            return replace(turn, parts=changed(turn.parts), earlier=earlier)

        return replace(self, turns=tuple(map(in_turn, self.turns)))

    def content(self) -> dict[str, Any]:
        """All that can change a trace, as JSON. Names are left out, since they cannot."""
        return {
            "turns": [turn.content() for turn in self.turns],
            "chat": self.chat,
            "num_beams": self.num_beams,
            "repetition_penalty": self.repetition_penalty,
            "stop_ids": list(self.stop_ids),
            "own_settings": self.own_settings,
            **{name: dict(value) for name in ("decoding", "pipeline") if (value := getattr(self, name))},
            **({"template_arguments": json.dumps(self.template_arguments)} if self.template_arguments else {}),
        }
