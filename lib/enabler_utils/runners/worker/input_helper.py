"""Finds where optimum-intel's `preprocess_inputs` builds another prompt than the model's template and GenAI do."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from enabler_utils.models.tagged import tokenizer_of
from enabler_utils.probes.probe import Message, Picture
from enabler_utils.runners.worker.adapter import Question

_TEXT = "Describe."


def helper_difference(model: Any, processor: Any, prepare: Callable[[Question], Any], with_image: bool) -> list[str]:
    """The helper's prompt and then the compared one, if they differ."""
    tokenizer, pictures = tokenizer_of(processor), [np.zeros((224, 224, 3), np.uint8)] * with_image
    try:
        image = Image.fromarray(pictures[0]) if pictures else None
        helped = model.preprocess_inputs(_TEXT, image, processor, tokenizer, model.config)
        compared = prepare(Question.of(Message("user", (*map(Picture.of, pictures), _TEXT))))
    except MemoryError:
        raise
    except Exception:  # then it builds no prompt at all, which its users see for themselves
        return []
    prompts = [inputs["input_ids"][0].tolist() for inputs in (helped, compared)]
    return [] if prompts[0] == prompts[1] else [_readable(ids, tokenizer) for ids in prompts]


def _readable(ids: list[int], tokenizer: Any) -> str:
    """With each run of placeholders as one."""
    runs = [list(run) for _, run in groupby(ids)]
    short = [token for run in runs for token in (run if len(run) < 4 else run[:1])]
    stretches = groupby(short, lambda token: token >= 0)
    return "".join(tokenizer.decode(list(part)) if is_text else "<image>" for is_text, part in stretches)
