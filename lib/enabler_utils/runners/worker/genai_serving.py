"""GenAI's objects for serving: the scheduler, adapters, the batching engine, and a view of the logits alone."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
import openvino_genai as genai

from enabler_utils.core.ir.graph import Graph
from enabler_utils.core.ir.parts import LOGITS
from enabler_utils.runners.serving import PEFT_PREFIX
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.failures import Unsupported
from enabler_utils.runners.worker.tap import Tap

Steer = Callable[[int, np.ndarray], np.ndarray]  # is given the step and its logits
_LOW_RANK = re.compile(r"(.*)[_.]lora[_.](?:A|B|down|up)\.weight")
_WHOLE = re.compile(r".*\b(lm_head|embed_tokens)\.weight")
_CLOSERS = '"}],:'
_HEAD_START = 2  # steps


def scheduler_config(fields: Mapping[str, Any]) -> Any:
    config = genai.SchedulerConfig()
    for name, value in fields.items():
        if name == "cache_eviction_config":
            mode = getattr(genai.AggregationMode, value["aggregation_mode"])
            value = genai.CacheEvictionConfig(**value | {"aggregation_mode": mode})
        elif name == "sparse_attention_config":
            mode = getattr(genai.SparseAttentionMode, value.get("mode", "TRISHAPE"))
            value = genai.SparseAttentionConfig(**value | {"mode": mode})
        setattr(config, name, value)
    return config


def applied_tensors(weights: Path, language_model: Path) -> list[str]:
    """Of an adapter, those that GenAI applies: it seeks each name within the names of the language model's nodes."""
    graph = Graph(language_model)

    def names(*kinds: str) -> str:
        found = "\n".join(node.name for kind in kinds for node in graph.of_kind(kind))
        return f"{found}\n{found.replace('.', '_')}"

    products, constants = names("MatMul", "Convolution"), names("Const", "Convert")

    def is_applied(name: str) -> bool:
        if low_rank := _LOW_RANK.fullmatch(name):
            return low_rank[1] in products
        return bool(_WHOLE.fullmatch(name)) and name in constants

    with weights.open("rb") as file:  # the user's interpreter may lack safetensors
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return sorted(
        name for name in header if name.startswith(PEFT_PREFIX) and is_applied(name.removeprefix(PEFT_PREFIX))
    )


@contextmanager
def _taps_call(see: Callable[[str, np.ndarray], np.ndarray]) -> Iterator[None]:
    """In place of the recorder."""
    recorder, Tap.recorder = Tap.recorder, cast(Recorder, SimpleNamespace(see=see))
    try:
        yield
    finally:
        Tap.recorder = recorder


@contextmanager
def logits_only(steer: Steer | None = None) -> Iterator[list[np.ndarray]]:
    """The taps record nothing meanwhile. Unless they are steered, each step's logits are kept, as rows."""
    steps, counter = list[np.ndarray](), itertools.count()

    def see(label: str, array: np.ndarray) -> np.ndarray:
        if label == LOGITS and array.size:
            if steer:
                return steer(next(counter), array)
            steps.append(array.reshape(-1, array.shape[-1]).copy())
        return array

    with _taps_call(see):
        yield steps


@contextmanager
def in_chunks() -> Iterator[None]:
    """Where GenAI does not find a model's last MatMul, each chunk of a prompt gives logits. Only the last counts."""
    recorder, held = Tap.recorder, list[np.ndarray]()

    def see(label: str, array: np.ndarray) -> np.ndarray:
        if label == LOGITS and array.size and not recorder.step:
            held[:] = [array[-1:].copy()]
            return recorder.forcing(array)
        if label.startswith("language.in."):  # another chunk, since no token was embedded
            held.clear()
        elif held and label.startswith("text_embeddings"):
            recorder.see(LOGITS, held.pop())
        return recorder.see(label, array)

    try:
        with _taps_call(see):
            yield
    finally:
        if held:
            recorder.see(LOGITS, held.pop())


def towards_the_end(tokenizer: Any, stop_ids: Sequence[int], start: int) -> Steer:
    """From step `start` on, what closes a JSON value is likeliest. The grammar still decides what is allowed."""
    vocabulary = tokenizer.get_vocab()
    others = [chr(code) for code in range(33, 127) if chr(code) not in f"{_CLOSERS}\\"]
    ranked = [*stop_ids, *(vocabulary[char.encode()] for char in (*_CLOSERS, *others) if char.encode() in vocabulary)]

    def steer(step: int, logits: np.ndarray) -> np.ndarray:
        if step < start:
            return logits
        ids = [token for token in ranked if token < logits.shape[-1]]
        steered = logits.copy()
        steered[..., ids] = np.abs(logits).max() + 100.0 * np.arange(len(ids), 0, -1)
        return steered

    return steer


class Submission(NamedTuple):
    prompt: str
    images: list[Any]
    config: Any


class Place(NamedTuple):
    """Of the request in a step that gave tokens."""

    among: int  # how many requests got one
    at: int | None  # None if it got none
    is_newest: bool


class Engine:
    """`ContinuousBatchingPipeline`, driven as a server drives it: by `add_request` and `step`."""

    def __init__(self, folder: Path, device: str, scheduler_config: Any, **properties: Any) -> None:
        self._pipeline = genai.ContinuousBatchingPipeline(folder, scheduler_config, device, properties)
        self.get_tokenizer, self.get_generation_config = self._pipeline.get_tokenizer, self._pipeline.get_config
        self._ids = itertools.count()

    def answer(self, request: Submission, others: Sequence[Submission] = ()) -> tuple[list[int], float, list[Place]]:
        """Its ids and their log probability. One of the others is in flight when it comes, and the rest come later."""
        start = _HEAD_START * bool(others)
        arrivals = {0: others[:1], start: [request], start + _HEAD_START: others[1:]}
        handles: list[Any] = []
        own, ids, total, places = None, list[int](), 0.0, list[Place]()
        for step in itertools.count():
            for one in arrivals.pop(step, ()):
                handles.append(self._pipeline.add_request(next(self._ids), *one))
                own = handles[-1] if one is request else own
            if not self._pipeline.has_non_finished_requests():
                break
            self._pipeline.step()
            given = [(handle, output) for handle in handles if (output := _news(handle))]
            for handle, output in given:
                if handle is own:
                    ids += output.generated_ids
                    total += sum(output.generated_log_probs)
            if given:
                at = next((at for at, (one, _) in enumerate(given) if one is own), None)
                places.append(Place(len(given), at, handles[-1] is own))
        if any(handle.get_status() == genai.GenerationStatus.IGNORED for handle in handles):
            raise RuntimeError("GenAI's scheduler is out of memory for its cache. Raise cache_size or num_kv_blocks.")
        return ids, total, places


def _news(handle: Any) -> Any:
    """A step gives new tokens, or at the end all beams."""
    best = max(handle.read().values(), key=lambda output: output.score, default=None) if handle.can_read() else None
    return best if best and best.generated_ids else None


def own_rows(steps: list[np.ndarray], places: Sequence[Place]) -> list[np.ndarray]:
    """A batch has a row of logits for each request that gets a token, in the order in which the requests came.

    Some models give a row for each token of a prompt too.
    """
    own = [(rows, place) for rows, place in zip(steps, places, strict=False) if place.at is not None]
    if len(steps) != len(places) or not own or (len(own[0][0]) != own[0][1].among and not own[0][1].is_newest):
        raise Unsupported("The logits of a batch could not be told apart by request.")
    return [rows[-1 if place.is_newest else place.at] for rows, place in own]


def accepted_rows(steps: list[np.ndarray], counts: Sequence[int]) -> list[np.ndarray]:
    """A step that tries guessed tokens has a row of logits for each. Those of the tokens that it gave come first."""
    steps = [*(rows[-1:] for rows in steps[:1]), *steps[1:]]  # the prompt has no guesses, and may have all its rows
    if len(steps) != len(counts) or any(len(rows) < count for rows, count in zip(steps, counts, strict=True)):
        raise Unsupported("The logits of accepted tokens could not be told from those of rejected guesses.")
    return [row for rows, count in zip(steps, counts, strict=True) for row in rows[:count]]
