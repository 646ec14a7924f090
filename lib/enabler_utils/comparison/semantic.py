"""How alike two answers are in meaning, by the model and threshold of GenAI's own accuracy benchmark."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from enabler_utils.errors import Blocked
from enabler_utils.jobs.connection import run_jobs
from enabler_utils.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.jobs.protocol import Request
from enabler_utils.runners.bench import Bench
from enabler_utils.storage import Corrupt, digest, locked, log_file, read_record, write_record

MODEL = "sentence-transformers/all-mpnet-base-v2"
THRESHOLD = 0.95
_MAX_TOKENS = 384  # what the model was trained on


def similarities(bench: Bench, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """A cosine for each pair. The model is loaded only if some pair differs."""
    differing = sorted({(a, b) for a, b in pairs if a != b})
    scores = dict(zip(differing, _score(bench, differing), strict=True)) if differing else {}
    return [scores.get((a, b), 1.0) for a, b in pairs]


def _score(bench: Bench, pairs: list[tuple[str, str]]) -> list[float]:
    path = bench.folder / "traces" / f"semantic-{digest([MODEL, pairs])}.json"
    with locked(path):
        with contextlib.suppress(Corrupt, KeyError):
            return read_record(path)["scores"]
        bench.close()
        log = log_file(bench.folder, "semantic")
        try:
            (scores,) = run_jobs([Score(pairs)], log, "Scoring the answers that differ", timeout=bench.timeout)
        except Blocked as error:
            raise Blocked(f"The answers differ, and {MODEL} could not score them. {error}") from error
        write_record(path, {"pairs": pairs, "scores": scores})
        return scores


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
