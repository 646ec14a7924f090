"""The conditions under which a request must get the answer that it gets alone on a new pipeline."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from enabler_utils.core.storage import digest
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.length import whole_text_tokenizer
from enabler_utils.probes.probe import Message, Picture, Probe, Turn
from enabler_utils.probes.suite import plain_cards
from enabler_utils.runners.kind import Ability
from enabler_utils.runners.serving import WIDEST_STEP
from enabler_utils.runners.traces.trace import Trace

IN_SEQUENCE = "in-sequence"
_LONGEST_SEQUENCE = 8  # requests
_TOKENS, _TOKENS_TO_CANCEL = 8, 256
_HISTORY = (Message("user", ("Name a colour.",)), Message("assistant", ("Blue, like the sea.",)))
# Characters of two, three and four bytes, and spaces that a detokenizer may drop at the start of a piece.
_HARD_TO_STREAM = "Naïve café, 鑫森淼 🦜🧑‍🚀 it's 1 ,2 .\n  indented\n\nEnd 𝒳"  # noqa: RUF001


@dataclass(frozen=True)
class Requests:
    """What the conditions send. They share these, since each needs a run of its own to be held against."""

    picture: Turn
    other_question: Turn
    nearly_the_same: Turn
    tall: Turn
    text: Turn
    spoken: Turn

    @classmethod
    def of(cls, files: ModelFiles) -> "Requests":
        wide, _, tall = plain_cards(geometry_of(files))
        question = "Describe this image. Describe this image in one sentence."  # with words that a lookup can find
        pixels, (width, height) = wide.pixels().copy(), wide.size
        pixels[height * 3 // 4 :, width * 7 // 8 :] ^= 0x80
        tokenizer, text = whole_text_tokenizer(files), Turn(("What is the capital of France?",), _TOKENS)
        ids = tokenizer.encode(_HARD_TO_STREAM, add_special_tokens=False).ids if tokenizer else []
        return cls(
            Turn((wide, question), _TOKENS),
            Turn((wide, "Which colours does it have?"), _TOKENS),
            Turn((Picture.of(pixels, f"{wide.name}, with another corner"), question), _TOKENS),
            Turn((tall, "What is it?"), _TOKENS),
            text,
            text.sent(says=tuple(ids)),
        )

    def with_pictures(self) -> "Requests":
        """For a model that takes no text alone."""
        text, spoken = (replace(one, parts=(*self.tall.pictures, *one.parts)) for one in (self.text, self.spoken))
        return replace(self, text=text, spoken=spoken)

    @property
    def chat(self) -> Turn:
        return replace(self.tall, earlier=_HISTORY).sent(compared=False)

    @property
    def errors(self) -> tuple[Turn, ...]:
        """One that raises once its picture is encoded, and one that does so once its prompt is embedded."""
        failing = self.tall.sent(compared=False, ends="failed")
        citing = replace(failing, parts=(*failing.parts, " And <ov_genai_image_7>?"))
        return citing, failing.sent(settings={"max_length": 2})

    @property
    def citing(self) -> Turn:
        first, second = (replace(one.pictures[0], number=n) for n, one in enumerate((self.picture, self.tall)))
        return Turn((second, "Compare this with", first), _TOKENS).sent(numbered=True)

    @property
    def cancelled(self) -> Turn:
        return replace(self.other_question, max_new_tokens=_TOKENS_TO_CANCEL).sent(compared=False, ends="cancelled")


@dataclass(frozen=True)
class Condition:
    name: str
    words: str  # as the coverage lists it
    turns: Callable[[Requests], Sequence[Turn]]  # on one pipeline, in this order
    needs: Ability = Ability.NONE
    scheduler: Mapping[str, Any] = field(default_factory=dict)  # over the fields in force
    pipeline: Mapping[str, Any] = field(default_factory=dict)
    arose: Callable[[Trace], object] = lambda trace: True  # if not, its agreement says nothing
    in_suite: bool = True

    def probe(self, requests: Requests, **scheduler: Any) -> Probe:
        fields = {**self.scheduler, **scheduler}
        pipeline = {**self.pipeline, **({"scheduler": fields} if fields else {})}
        return Probe(self.name, tuple(self.turns(requests)), condition=self.name, pipeline=pipeline)


def _came_in_chunks(trace: Trace) -> bool:
    return sum((call.part, call.step) == ("language", 0) for call in trace.turns[0].calls) > 1


def _had_wide_step(trace: Trace) -> bool:
    return bool(trace.info.get(WIDEST_STEP, 0) > 1)


CHUNKS = Condition(  # its chunks end in the middle of the picture, which a run alone shows
    "chunked-prefill",
    "prefill in chunks, with a picture across a border",
    lambda asked: [asked.picture],
    Ability.SCHEDULER,
    arose=_came_in_chunks,
)
CACHE = Condition(
    "prefix-cache",
    "the prefix cache, cold and warm, and after a picture that is nearly the same",
    lambda asked: [asked.picture, asked.picture, asked.other_question, asked.nearly_the_same],
    Ability.SCHEDULER,
    arose=lambda trace: any(turn.offset for turn in trace.turns),
)
_ALL = (
    CHUNKS,
    CACHE,
    Condition(
        "beside-others",
        "other requests of other lengths, added in mid-flight",
        lambda asked: [
            asked.text.sent(crowded=True),
            asked.picture.sent(crowded=True),
            asked.tall.sent(compared=False),
        ],
        Ability.SCHEDULER,
        scheduler={"enable_prefix_caching": False},  # or each would find itself there, from its turn as a neighbour
        pipeline={"batching": True},
        arose=_had_wide_step,
    ),
    Condition("after-a-chat", "requests after a chat", lambda asked: [asked.chat, asked.text, asked.picture]),
    Condition(
        "chat-left-open",
        "requests after a chat, without finish_chat()",
        lambda asked: [asked.chat.sent(leaves_chat_open=True), asked.text, asked.picture],
        Ability.STREAMER,
        in_suite=False,  # GenAI 2026.4 fails it in every family, so it says nothing about a port
    ),
    Condition(
        "after-an-error",
        "requests after an error",
        lambda asked: [*asked.errors, asked.picture, asked.text],
        arose=lambda trace: any(turn.text is None for turn in trace.turns),
    ),
    Condition(
        "after-a-cancel",
        "requests after a cancelled stream",
        lambda asked: [asked.cancelled, asked.other_question, asked.text],
        Ability.STREAMER,
        arose=lambda trace: len(trace.turns[0].ids or ()) < _TOKENS_TO_CANCEL,
    ),
    Condition("numbered-pictures", "pictures that are cited out of order", lambda asked: [asked.citing], Ability.TAGS),
    Condition(
        "adapter-switch",
        "the adapter switched off and on",
        lambda asked: [asked.picture, asked.picture.sent(adapter_off=True), asked.picture],
        Ability.ADAPTER,
    ),
    Condition(
        "prompt-lookup",
        "prompt lookup",
        lambda asked: [asked.picture.sent(settings={"num_assistant_tokens": 3, "max_ngram_size": 2})],
        Ability.LOOKUP,
        pipeline={"lookup": True},
        arose=_had_wide_step,
    ),
    Condition(
        "streaming",
        "streamed pieces against the final text, with characters that span tokens",
        lambda asked: [asked.spoken.sent(streamed=True)],
        Ability.STREAMER,
        arose=lambda trace: not (trace.turns[0].text or "").isascii(),
    ),
)
CONDITIONS = {condition.name: condition for condition in _ALL}


def middle_of_picture(alone: Trace, files: ModelFiles) -> int:
    """As a count of the prompt's rows. Some runners embed only the text, of which a picture's prompt has little."""
    turn = alone.turns[0]
    places = np.flatnonzero(turn.tensors.get("tokens/ids", np.zeros(0)) == files.image_token_id)
    return max(int(places[len(places) // 2]) if len(places) > 1 else turn.prefill_rows // 2, 1)


def as_numbered(probes: Sequence[Probe]) -> Iterator[Probe]:
    """Stages are compared with the pictures in the prompt's order. The user's numbering must change nothing."""
    for probe in probes:
        if any(picture.number is not None for picture in probe.pictures):
            turns = tuple(turn.sent(numbered=True) for turn in probe.turns)
            yield replace(probe, name=f"{probe.name}-as-numbered", turns=turns, condition="as-numbered")


def _lone_request(alike: Sequence[Probe]) -> list[Probe]:
    """The only request, or the only one with media. Unless it is sent twice, its sub-models run only when new."""
    telling = [probe for probe in alike if probe.media] or list(alike)
    return [] if telling[1:] else telling


def sequences_of(passed: Sequence[Probe], repeating: bool) -> Iterator[tuple[Probe, list[Probe]]]:
    """The user's own requests, one after another: each joined probe and its members. Their content orders them."""
    alike = defaultdict(list)
    for probe in sorted(passed, key=lambda probe: digest(probe.content())):
        if len(probe.turns) == 1 and not probe.chat:
            alike[digest(probe.content() | {"turns": None})].append(probe)
    groups = []
    for same in alike.values():  # in their settings, which hold for a whole probe
        same += _lone_request(same) if repeating else []
        count = math.ceil(len(same) / _LONGEST_SEQUENCE)
        groups += [same[start::count] for start in range(count)]
    for number, members in enumerate((group for group in groups if len(group) > 1), 1):
        name, turns = IN_SEQUENCE + f"-{number}" * (number > 1), tuple(one.turns[0] for one in members)
        yield replace(members[0], name=name, turns=turns, notes=(), unapplied=(), condition=IN_SEQUENCE), members
