"""A request's penalties, stop strings and sampling in transformers, which lacks OpenAI's form of the first two."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import LogitsProcessorList, StoppingCriteriaList, TopPLogitsWarper

from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.failures import Unsupported
from enabler_utils.runners.worker.messages import Drawn

_LEAST_NOISE, _NOISE_FACTOR = 1e-5, 5


def generate_arguments(request: Question, tokenizer: Any, prompt_length: int) -> dict[str, Any]:
    """The penalties count the answer's own tokens, and a stop string is sought in the answer alone."""
    asked = request.asked
    frequency, presence = asked.get("frequency_penalty", 0), asked.get("presence_penalty", 0)

    def penalised(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        answer = ids[:, prompt_length:]
        counts = torch.zeros_like(scores).scatter_add_(1, answer, torch.ones_like(answer, dtype=scores.dtype))
        return scores - frequency * counts - presence * (counts > 0)

    def stops(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        texts = tokenizer.batch_decode(ids[:, prompt_length:], skip_special_tokens=True)
        return torch.tensor([request.until_stop(text) != text for text in texts])

    arguments: dict[str, Any] = {"logits_processor": LogitsProcessorList([penalised])} if frequency or presence else {}
    return arguments | ({"stopping_criteria": StoppingCriteriaList([stops])} if "stop" in asked else {})


class _Found(Exception):
    pass


def log_probability(generate: Callable[[], object], drawn: Drawn) -> tuple[float, float]:
    """The least and the most that float32 can make of the log probability of another runner's sample.

    `generate` runs until it would choose its first token. Its own penalties and filters then get the other's logits.
    """
    found: list[Any] = []

    def caught(processors: Any, ids: torch.Tensor, *_: Any, **__: Any) -> None:
        found.extend((processors, ids))
        raise _Found

    with patch.object(LogitsProcessorList, "__call__", caught), suppress(_Found):
        generate()
    if not found:
        raise Unsupported("Its `generate` does not sample with transformers' logits processors.")
    processors, prompt = found
    bounds = np.zeros(2)
    for step, (token, logits) in enumerate(zip(drawn.ids, drawn.logits, strict=True)):
        ids = torch.cat([prompt, torch.tensor([drawn.ids[:step]], dtype=prompt.dtype)], 1)
        values = list(_within_rounding(processors, ids, torch.from_numpy(logits)[None].clone(), token))
        bounds += min(values), max(values)
    return float(bounds[0]), float(bounds[1])


def _within_rounding(processors: Any, ids: torch.Tensor, scores: torch.Tensor, token: int) -> Iterator[float]:
    """A float32 sum of many small probabilities is inexact, which also moves the edge of `top_p`."""
    nucleus = next((one for one in processors if isinstance(one, TopPLogitsWarper)), None)
    whole = LogitsProcessorList(one for one in processors if one is not nucleus)(ids, scores.clone())[0].numpy()
    weights = np.exp(whole - whole.max())
    noise = _NOISE_FACTOR * max(abs(np.cumsum(weights)[-1] / weights.sum(dtype=np.float64) - 1), _LEAST_NOISE)
    for error in (-noise, noise):
        moved = TopPLogitsWarper(min(nucleus.top_p * (1 + float(error)), 1.0)) if nucleus else None
        chosen = LogitsProcessorList(moved if one is nucleus else one for one in processors)(ids, scores.clone())
        value = float(chosen[0].double().log_softmax(0)[token])
        yield from (value - noise, value + noise)
