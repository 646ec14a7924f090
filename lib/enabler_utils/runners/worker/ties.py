"""Near ties where a decoder picks the best of some scores: its experts, or the tokens that sparse attention reads.

Rounding decides such a tie, and the token's row then differs by far more than rounding. So PyTorch notes each one, and
can be told to decide it the other way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from enabler_utils.runners.worker.messages import Tie

_GAP = 1e-4  # of a row's largest score: the tolerance of the rows from which the scores come
_MOST_NOTED = 2000


class Ties:
    def __init__(self, decided: Sequence[Sequence[int]] = ()) -> None:
        self.noted: list[Tie] = []  # each with the way in which it was not decided
        self._decided = [Tie(*one) for one in decided]
        self._tokens, self._choice = range(0), 0

    def enter_decoder(self, tokens: range) -> None:
        self._tokens, self._choice = tokens, 0

    def leave_decoder(self) -> None:
        self._tokens = range(0)

    @contextmanager
    def watched(self) -> Iterator[None]:
        usual = torch.topk

        def topk(input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
            __tracebackhide__ = True  # what raises here would raise in torch's own operation
            found = usual(input, k, dim, largest, sorted)
            by_token = dim in (-1, input.ndim - 1) and input.shape[:-1].numel() == len(self._tokens)
            if not (by_token and largest and input.is_floating_point() and 0 < k < input.shape[-1]):
                return found
            scores, indices = input.reshape(len(self._tokens), -1), found.indices.reshape(-1, k).clone()
            self._decide(scores, usual(scores, k + 1).values, indices)
            indices = indices.reshape(found.indices.shape)
            return torch.return_types.topk((input.gather(-1, indices), indices))

        with patch.object(torch, "topk", topk), patch.object(torch.Tensor, "topk", topk):
            yield

    def _decide(self, scores: torch.Tensor, best: torch.Tensor, indices: torch.Tensor) -> None:
        """`best` holds one score more than is taken. Masked scores lie far below the others, and are no tie."""
        size, border = best[:, 0].abs(), best[:, -2]
        is_tie = (border - best[:, -1] <= _GAP * size) & (border > torch.finfo(torch.float32).min / 2)
        for row in is_tie.nonzero().flatten().tolist():
            above = scores[row] - border[row]
            # Where many scores are equal, as after a ReLU, one that is barely larger is no part of their tie.
            gap = _GAP * size[row] * (border[row] != best[row, -1])
            sure, tied = (one.nonzero().flatten() for one in (above > gap, above.abs() <= gap))
            for takes_first in (True, False):
                tie = Tie(self._tokens[row], self._choice, takes_first)
                taken = torch.cat([sure, tied if takes_first else tied.flip(0)])[: indices.shape[1]]
                if tie in self._decided:
                    indices[row] = taken
                elif set(taken.tolist()) != set(indices[row].tolist()) and len(self.noted) < _MOST_NOTED:
                    self.noted.append(tie)
        self._choice += 1
