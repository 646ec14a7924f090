"""Choosing tokens for one prompt: greedily, by sampling or by beam search, with transformers' results."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from enabler_utils.errors import Blocked
from enabler_utils.prototype.config import GenerationConfig


class Search(Protocol):
    answer: list[int]

    def step(self, logits: np.ndarray) -> list[tuple[int, int]]:
        """From logits [rows, vocabulary], the next rows as (parent row, token). None are left at the end."""


def search_for(prompt_ids: np.ndarray, config: GenerationConfig) -> Search:
    return (BeamSearch if config.num_beams > 1 else SingleSearch)(prompt_ids.tolist(), config)


def penalize(scores: np.ndarray, prompt: list[int], answer: list[int], config: GenerationConfig) -> None:
    """Apply, in place, the settings that depend on the tokens so far."""
    if config.repetition_penalty != 1:
        seen = _within(scores, prompt + answer)
        penalty = config.repetition_penalty
        scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    if size := config.no_repeat_ngram_size:
        ids = prompt + answer
        tail = ids[len(ids) - size + 1 :]
        repeats = [ids[end] for end in range(size - 1, len(ids)) if ids[end - size + 1 : end] == tail]
        scores[_within(scores, repeats)] = -np.inf
    if len(answer) < config.min_new_tokens:
        scores[_within(scores, list(config.stops))] = -np.inf


def _within(scores: np.ndarray, ids: Sequence[int]) -> np.ndarray:
    """An image token may have an embedding but no logit."""
    array = np.array(ids, np.int64)
    return array[array < len(scores)]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    largest = logits.max(axis=-1, keepdims=True)
    if not np.isfinite(largest).all():
        raise Blocked("The logits hold NaN or infinity. Try INFERENCE_PRECISION_HINT='f32'.")
    shifted = logits - largest
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Indices of the `count` highest scores, highest first."""
    top = np.argpartition(scores, -count)[-count:] if 0 < count < len(scores) else np.arange(len(scores))
    return top[np.lexsort((top, -scores[top]))]


class SingleSearch:
    def __init__(self, prompt: list[int], config: GenerationConfig) -> None:
        self.answer: list[int] = []
        self._prompt = prompt
        self._config = config
        self._random = np.random.default_rng(config.rng_seed)

    def step(self, logits: np.ndarray) -> list[tuple[int, int]]:
        config, scores = self._config, logits[0].copy()
        penalize(scores, self._prompt, self.answer, config)
        token = self._sample(scores) if config.do_sample else int(scores.argmax())
        self.answer.append(token)
        return [] if token in config.stops or len(self.answer) == config.max_new_tokens else [(0, token)]

    def _sample(self, scores: np.ndarray) -> int:
        tokens = _best(scores, self._config.top_k)
        chances = np.exp(_log_softmax(scores[tokens].astype(np.float64) / self._config.temperature))
        chances = chances[: np.searchsorted(chances.cumsum(), self._config.top_p) + 1]
        return int(self._random.choice(tokens[: len(chances)], p=chances / chances.sum()))


class BeamSearch:
    def __init__(self, prompt: list[int], config: GenerationConfig) -> None:
        self.answer: list[int] = []
        self._prompt = prompt
        self._config = config
        self._beams: list[list[int]] = [[]]
        self._scores = np.zeros(1, np.float32)
        self._finished: list[tuple[float, list[int]]] = []  # best first

    def step(self, logits: np.ndarray) -> list[tuple[int, int]]:
        config, width = self._config, self._config.num_beams
        scores = _log_softmax(logits)
        for row, beam in zip(scores, self._beams, strict=True):
            penalize(row, self._prompt, beam, config)
        totals = (scores + self._scores[:, None]).ravel()
        length = len(self._beams[0]) + 1

        running: list[tuple[int, int]] = []
        # Enough candidates to fill every beam even if each beam's best ones are all stop ids.
        for rank, index in enumerate(_best(totals, (1 + len(config.stops)) * width)):
            parent, token = divmod(int(index), logits.shape[1])
            if token in config.stops or length == config.max_new_tokens:
                if rank < width:
                    score = float(totals[index]) / length**config.length_penalty
                    self._finished.append((score, [*self._beams[parent], token]))
            elif len(running) < width:
                running.append((parent, token))

        self._finished = sorted(self._finished, key=lambda entry: -entry[0])[:width]
        self._beams = [[*self._beams[parent], token] for parent, token in running]
        self._scores = np.array([totals[parent * logits.shape[1] + token] for parent, token in running], np.float32)
        if running and self._can_improve(length):
            return running
        self.answer = self._finished[0][1]
        return []

    def _can_improve(self, length: int) -> bool:
        config = self._config
        if len(self._finished) < config.num_beams:
            return True
        if config.early_stopping == "never" and config.length_penalty > 0:
            length = config.max_new_tokens
        best = float(self._scores[0]) / length**config.length_penalty
        return config.early_stopping is not True and best > self._finished[-1][0]
