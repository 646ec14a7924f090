"""How alike two answers are in meaning, by the model and threshold of GenAI's own accuracy benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import log_file
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import FACTS, in_child, place_of, remembered
from enabler_utils.errors import Blocked
from enabler_utils.runners.bench import Bench

MODEL = "sentence-transformers/all-mpnet-base-v2"
THRESHOLD = 0.95
_MAX_TOKENS = 384  # what the model was trained on


def similarities(bench: Bench, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """A cosine for each pair. The model is loaded only if some pair differs."""
    differing = sorted({(a, b) for a, b in pairs if a != b})
    scores = dict(zip(differing, _score(bench, differing), strict=True)) if differing else {}
    return [scores.get((a, b), 1.0) for a, b in pairs]


def _score(bench: Bench, pairs: list[tuple[str, str]]) -> list[float]:
    def score() -> Made[list[float]]:
        bench.close()
        log = log_file(bench.folder, "semantic")
        try:
            return in_child(Score(pairs), log, "Scoring the answers that differ", timeout=bench.timeout)
        except Blocked as error:
            raise Blocked(f"The answers differ, and {MODEL} could not score them. {error}") from error

    return remembered(place_of(bench.folder, FACTS, "semantic", [MODEL, pairs]), list[float], score)


@dataclass(frozen=True)
class Score(Request[list[float]]):
    preloads = WITH_TRANSFORMERS

    pairs: list[tuple[str, str]]

    def perform(self) -> list[float]:
        import torch
        from transformers import AutoModel, AutoTokenizer

        tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL, use_safetensors=True)

        @cache  # one answer is often in several pairs
        def embed(text: str) -> torch.Tensor:
            inputs = tokenizer(text, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
            return model(**inputs).last_hidden_state.mean(dim=1)

        with torch.inference_mode():
            return [torch.cosine_similarity(embed(a), embed(b)).item() for a, b in self.pairs]
