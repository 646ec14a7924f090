"""What a server's count of prompt tokens says. If it is off, the request is taken apart until it is right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from enabler_utils.core.words import counted
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.length import whole_text_tokenizer
from enabler_utils.probes.probe import Message, Part, Picture, Probe, Turn
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import REPLIES
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN, Diagnosis

SYSTEM_PROMPT, PICTURE_IGNORED, PICTURE_TOKENS = "system_prompt", "picture_ignored", "picture_tokens"
_TEMPLATE = "chat_template"
_TAG = "<ov_genai_image_0>\n"  # what OpenVINO Model Server counts in a picture's place
_MARKERS = 2  # tokens beside a picture


class Counts(NamedTuple):
    reference: int
    server: int

    @property
    def excess(self) -> int:
        return self.server - self.reference

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.reference - other.reference, self.server - other.server)

    def __str__(self) -> str:
        return f"{self.server} against {self.reference}"


def counts_of(wanted: Trace, found: Trace, index: int) -> Counts:
    turn = wanted.turns[index]
    return Counts(turn.offset + turn.prefill_rows, found.info[REPLIES][index]["prompt_tokens"])


class _NoCount(Exception):
    pass


@dataclass(frozen=True)
class Counter:
    bench: Bench
    reference: Runner
    server: Runner

    def _count(self, name: str, messages: list[Message], like: Probe) -> Counts:
        probe = replace(like, name=f"{like.name}, {name}", turns=(Turn.ending(messages, 1),), chat=False)
        wanted = self.bench.trace(self.reference, probe)
        if failure := wanted.failure or (found := self.bench.trace(self.server, probe)).failure:
            raise _NoCount(f"{name}, the request fails: {failure.message}")
        return counts_of(wanted, found, 0)

    def faults(self, probe: Probe, messages: list[Message], whole: Counts) -> dict[Stage, Diagnosis]:
        """Empty if the server only leaves the pictures' tokens out of its count."""
        try:
            found = dict(self._faults(probe, messages, whole))
        except _NoCount as reason:
            found = {Stage.TOKENS: Diagnosis(UNKNOWN, f"No more could be told, since {reason}")}
        start = f"the server counts {counted(whole.server, 'prompt token')}, against {whole.reference}"
        return {stage: replace(one, evidence=f"{start}. {one.evidence}") for stage, one in found.items()}

    def _faults(self, probe: Probe, messages: list[Message], whole: Counts) -> Iterator[tuple[Stage, Diagnosis]]:
        has_pictures, bare = any(one.media for one in messages), _with_pictures(messages, None)
        text = self._count("without pictures", bare, probe) if has_pictures else whole
        if (whole - text).excess and (found := self._of_pictures(probe, messages, text, whole - text)):
            yield found
        if text.excess:
            yield Stage.TOKENS, self._of_text(probe, bare, text)

    def _of_text(self, probe: Probe, messages: list[Message], text: Counts) -> Diagnosis:
        rest = [one for one in messages if one.role != "system"]
        if rest != messages and not (plain := self._count("without its system message", rest, probe)).excess:
            how = "drops it" if plain.server == text.server else "writes it otherwise"
            fix = "In the server's chat template, where it writes a system message"
            evidence = f"Without the system message both count {plain.server}, so the server {how}"
            return Diagnosis(SYSTEM_PROMPT, evidence, 0.0, fix)
        evidence = f"With text alone it is {text}, so the template or the tokenizer is another"
        hint = ". One more is mostly a second BOS token, which a template and a tokenizer each add" * (text.excess == 1)
        fix = "Give the server the checkpoint's chat template and tokenizer, and see that it adds no message of its own"
        return Diagnosis(_TEMPLATE, evidence + hint, fix=fix)

    def _of_pictures(
        self, probe: Probe, messages: list[Message], text: Counts, taken: Counts
    ) -> tuple[Stage, Diagnosis] | None:
        if not taken.server:
            evidence = "It counts as many without the pictures, so it drops them"
            fix = "Serve the model with its vision part, and with a template that writes a picture's placeholder"
            return Stage.PLACEMENT, Diagnosis(PICTURE_IGNORED, evidence, fix=fix)
        geometry, pictures = geometry_of(self.reference.files), sum(len(one.media) for one in messages)
        side = min(2 * geometry.native[0], geometry.largest_side)
        by_size = {"as given": taken}
        for size in (geometry.native, (side, max(side // 3, 4))):
            name, other = "at {}x{}".format(*size), _with_pictures(messages, card(*size))
            by_size[name] = self._count(f"with a picture {name}", other, probe) - text
        if len({counts.server for counts in by_size.values()}) == 1 and self._is_tag(taken.server / pictures):
            return None
        table = "The pictures take " + ", ".join(f"{counts} {name}" for name, counts in by_size.items())
        if len({counts.excess for counts in by_size.values()}) > 1:
            evidence = f"{table}. That depends on the size, so it resizes or tiles otherwise"
            fix = "Give the server the checkpoint's preprocessor_config.json, and drop its limits on pixels or tiles"
            return Stage.PROCESSOR, Diagnosis(PICTURE_TOKENS, evidence, fix=fix)
        evidence = f"{table}. That is off by the same at each size"
        if abs(taken.excess) <= _MARKERS * pictures:
            fix = "In the server's chat template, or in how it joins the parts of a message"
            return Stage.TOKENS, Diagnosis(_TEMPLATE, f"{evidence}, as by a marker or a line break", fix=fix)
        fix = "Give the server the checkpoint's config.json and processor files"
        return Stage.PLACEMENT, Diagnosis(PICTURE_TOKENS, f"{evidence}, so a picture becomes other rows", fix=fix)

    def _is_tag(self, tokens: float) -> bool:
        """Whether a picture is counted as the text that stands for it, before that is expanded."""
        tokenizer = whole_text_tokenizer(self.reference.files)
        tag = len(tokenizer.encode(_TAG, add_special_tokens=False)) if tokenizer else 0
        return tokens <= _MARKERS or abs(tokens - tag) <= 1


def _with_pictures(messages: list[Message], picture: Picture | None) -> list[Message]:
    """With this one in the place of each, or with none."""

    def parts(message: Message) -> tuple[Part, ...]:
        changed = (picture if isinstance(part, Picture) else part for part in message.parts)
        return tuple(part for part in changed if part is not None) or ("",)

    return [replace(message, parts=parts(message)) for message in messages]
