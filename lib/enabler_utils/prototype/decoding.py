"""The decode loop. It knows no family: every input brings its own rule."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

import numpy as np

from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.inputs import NamedInputs
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.search import Search

Embed = Callable[[np.ndarray], np.ndarray]
# The inputs of one step and each row's parent in the step before, to logits [rows, vocabulary].
Infer = Callable[[NamedInputs, np.ndarray], np.ndarray]
# Yields, after each step, the answer so far to each prompt.
Steps = Generator[list[list[int]], None, None]


class Backend(Protocol):
    input_names: list[str]  # what a family must supply

    def reuse(self, ids: np.ndarray) -> int:
        """Keep what the cache holds of the start of `ids` for the next `generate`, and return its length."""

    def generate(
        self, prompts: Sequence[Prompt], inputs: Sequence[NamedInputs], config: GenerationConfig, embed: Embed
    ) -> Steps: ...


def decode(infer: Infer, embed: Embed, inputs: NamedInputs, searches: Sequence[Search]) -> Steps:
    """Run the searches, which start with one row of `inputs` each, until all have ended."""
    running = [(search, 1) for search in searches]  # with the number of rows that each has
    parents = np.arange(len(searches))
    while True:
        logits = infer(inputs, parents)
        chosen, still_running, first_row = [], [], 0
        for search, rows in running:
            if continued := search.step(logits[first_row : first_row + rows]):
                chosen += [(first_row + parent, token) for parent, token in continued]
                still_running.append((search, len(continued)))
            first_row += rows
        yield [search.answer for search in searches]
        if not chosen:
            return
        running = still_running
        parents, tokens = np.array(chosen).T
        embeddings = embed(tokens[:, None])
        inputs = {name: tensor.follow(parents).advance(embeddings) for name, tensor in inputs.items()}
