"""What the two answers to one sample show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from enabler_utils.quality.answers import Expected
from enabler_utils.quality.requests import TIED, Answer
from enabler_utils.quality.statistics import Estimate, positive_mean, share
from enabler_utils.verdict.stages.tokens import first_difference

Flag = Literal["nan", "raised", "loop", "empty", "prompt", "decoding"]
_LEAST_REPEATS, _LEAST_LOOP_TOKENS = 3, 12


def loops(ids: Sequence[int]) -> bool:
    """Whether the answer ends in a phrase said three times or more. It then stopped only at its length limit."""
    for period in range(1, len(ids) // _LEAST_REPEATS + 1):
        tail = ids[-max(_LEAST_REPEATS * period, _LEAST_LOOP_TOKENS) :]
        if len(tail) >= _LEAST_LOOP_TOKENS and tail[period:] == tail[:-period]:
            return True
    return False


def flaws_of(answer: Answer) -> list[Flag]:
    if answer.raised:
        return ["raised"]
    found: dict[Flag, bool] = {
        "nan": not answer.finite or any(map(math.isnan, answer.kl_divergences)),
        "loop": loops(answer.ids),
        "empty": not answer.text.strip(),
    }
    return [flag for flag, is_there in found.items() if is_there]


@dataclass(frozen=True)
class Sample:
    expected: Expected
    answer: Answer  # the candidate's
    semantic_score: float | None = None
    penalised: bool = False  # both sides change scores alike, and so may pass over their best token

    @property
    def name(self) -> str:
        return self.expected.probe.name

    @property
    def kl_divergences(self) -> list[float]:
        """Without the steps that have none, for which the sample is flagged."""
        return [value for value in self.answer.kl_divergences if not math.isnan(value)]

    @property
    def kl_divergence(self) -> float | None:
        return sum(values) / len(values) if (values := self.kl_divergences) else None

    @property
    def agreements(self) -> list[bool]:
        return [ours == theirs for ours, theirs in zip(self.answer.top_ids, self.expected.top_ids, strict=False)]

    @property
    def first_flip(self) -> int | None:
        """The first step, from 0, at which the candidate ranks another token first."""
        return next((step for step, agrees in enumerate(self.agreements) if not agrees), None)

    @property
    def is_changed(self) -> bool:
        return self.answer.text.strip() != self.expected.answer.text.strip()

    @property
    def flags(self) -> list[Flag]:
        """The flaws that only the candidate's answer has."""
        own = [flag for flag in flaws_of(self.answer) if flag not in flaws_of(self.expected.answer)]
        apart: dict[Flag, bool] = {"prompt": self.has_other_prompt, "decoding": self.departure is not None}
        return own + [flag for flag, is_there in apart.items() if is_there]

    @property
    def shows_prompt(self) -> bool:
        """Some runners embed only the text between the media, and taps cannot run on every device."""
        theirs, ours = self.expected.answer.prompt, self.answer.prompt
        return bool(
            theirs.tokens
            and ours.tokens
            and (not self.expected.probe.media or (theirs.media_tokens and ours.media_tokens))
        )

    @property
    def has_other_prompt(self) -> bool:
        return self.shows_prompt and self.answer.prompt != self.expected.answer.prompt

    @property
    def departure(self) -> int | None:
        """The step at which the answer leaves the reference's although no logit has flipped: a fault of decoding."""
        theirs, ours = self.expected.answer, self.answer
        if not ours.ids or ours.ids == theirs.ids or ("stop" in self.expected.probe.decoding and not self.is_changed):
            return None
        step = first_difference(theirs.ids, ours.ids)
        if step == min(len(theirs.ids), len(ours.ids)):
            return step  # one goes on where the other stops
        best = ours.best_ids[step : step + 1]
        return step if not self.penalised and best == theirs.best_ids[step : step + 1] != [TIED] else None

    @property
    def is_cut_short(self) -> bool:
        """Whether the reference's answer ended at the length limit, so that its end was not compared."""
        return len(self.expected.answer.ids) >= self.expected.probe.turns[-1].max_new_tokens


def kl_divergence_of(samples: Sequence[Sample]) -> Estimate | None:
    groups = [sample.kl_divergences for sample in samples if sample.kl_divergences]
    return positive_mean(groups) if groups else None


def agreement_of(samples: Sequence[Sample]) -> Estimate | None:
    groups = [sample.agreements for sample in samples if sample.agreements]
    return share(groups) if groups else None
