"""Named inputs of the language model. The class of each is its rule: how it changes from one step to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class LanguageInput:
    """A tensor with rows on `batch_axis` and, unless it is set once, tokens on the axis after it."""

    value: np.ndarray
    batch_axis: int = 0

    @property
    def token_axis(self) -> int | None:
        return self.batch_axis + 1

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        """The value for the next step, which feeds one token of `embeddings` [rows, 1, hidden] to each row."""
        raise NotImplementedError

    def last(self) -> np.ndarray:
        return np.take(self.value, [-1], axis=self.token_axis)

    def follow(self, parents: np.ndarray) -> Self:
        """Make row `i` continue row `parents[i]`, as beams fork and finished rows leave."""
        return replace(self, value=np.take(self.value, parents, axis=self.batch_axis))

    def advance(self, embeddings: np.ndarray) -> Self:
        return replace(self, value=self.next_value(embeddings))


class Embeddings(LanguageInput):
    """Becomes the embedding of the token just chosen."""

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings


class AppendOne(LanguageInput):
    """Covers cached tokens too, and grows by a one: the attention mask."""

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return np.concatenate([self.value, np.ones_like(self.last())], axis=self.token_axis)


class Increment(LanguageInput):
    """The last token's value plus one: positions."""

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return self.last() + 1


class Zero(LanguageInput):
    """Zero for every generated token: token types."""

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return np.zeros_like(self.last())


class RepeatLast(LanguageInput):
    """A generated token gets what the one before it had: a cross-attention mask."""

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return self.last()


@dataclass(frozen=True)
class SetOnce(LanguageInput):
    """Belongs to a prompt and not to its tokens: cross-attention keys and values."""

    prompts: tuple[int, ...] = ()  # the prompt behind each row, once rows have moved

    @property
    def token_axis(self) -> None:
        return None

    def next_value(self, embeddings: np.ndarray) -> np.ndarray:
        return self.value

    def follow(self, parents: np.ndarray) -> Self:
        before = self.prompts or tuple(range(self.value.shape[self.batch_axis]))
        after = tuple(before[parent] for parent in parents)
        # Beams of one prompt swap places at most steps, and these tensors can take hundreds of megabytes.
        return self if after == before else replace(super().follow(parents), prompts=after)


NamedInputs = dict[str, LanguageInput]


def stack(rows: Sequence[Mapping[str, LanguageInput]]) -> NamedInputs:
    """One batch from the inputs of several prompts. Zeros pad tokens on the left and other axes on the right."""
    if len(rows) == 1:
        return dict(rows[0])
    batch = {}
    for name, first in rows[0].items():
        values = [row[name].value for row in rows]
        largest = np.max([value.shape for value in values], axis=0)
        padded = []
        for value in values:
            lacking = enumerate(largest - value.shape)
            padded.append(np.pad(value, [(n, 0) if axis == first.token_axis else (0, n) for axis, n in lacking]))
        batch[name] = replace(first, value=np.concatenate(padded, axis=first.batch_axis))
    return batch
