"""Paged attention on GenAI's continuous-batching engine, fed with the embeddings that the family merged."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import openvino_genai as genai

from enabler_utils.core.links import link
from enabler_utils.core.progress import announce
from enabler_utils.errors import Blocked
from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.decoding import Embed, Steps
from enabler_utils.prototype.inputs import NamedInputs
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
from enabler_utils.prototype.stateful import family_inputs
from enabler_utils.prototype.submodel import Runtime

EngineHook = Callable[[Path], tuple[Path, dict[str, Any]]]
_INPUTS = ("inputs_embeds", "attention_mask", "position_ids")
_LINKED = ("language_model", "text_embeddings_model", "tokenizer", "detokenizer")
_STOP_CRITERIA = {True: "EARLY", False: "HEURISTIC", "never": "NEVER"}


def fits_engine(model: ov.Model, family: type[InputsEmbedder]) -> bool:
    """The engine takes a prompt's embeddings and nothing else. It counts positions and embeds new tokens itself."""
    return (
        set(family_inputs(model)) == set(_INPUTS)
        and len(model.input("position_ids").get_partial_shape()) == 2
        and family.embed_tokens is InputsEmbedder.embed_tokens
    )


def _present_as_llava(runtime: Runtime, folder: Path) -> None:
    """GenAI loads only families that it knows, and LLaVA is the one that asks least."""
    for stem, suffix in itertools.product(_LINKED, ("xml", "bin")):
        link(runtime.files.folder / f"openvino_{stem}.{suffix}", folder / f"openvino_{stem}.{suffix}")
    (folder / "config.json").write_text('{"model_type": "llava"}', encoding="utf-8")
    (folder / "preprocessor_config.json").write_text("{}", encoding="utf-8")
    # The engine compiles a vision model that it will never run. The real one would be in memory twice.
    pixels = ops.parameter([-1, 3, -1, -1], np.float32, name="pixel_values")
    unused = ov.Model([ops.relu(pixels)], [pixels])
    unused.output(0).get_tensor().set_names({"last_hidden_state"})
    ov.save_model(unused, folder / "openvino_vision_embeddings_model.xml")


def _engine_config(config: GenerationConfig) -> genai.GenerationConfig:
    settings = genai.GenerationConfig()
    names = ["max_new_tokens", "repetition_penalty", "num_beams", "do_sample"]
    names += ["temperature", "top_p"] if config.do_sample else []
    for name in names:
        setattr(settings, name, getattr(config, name))
    settings.min_new_tokens = min(config.min_new_tokens, config.max_new_tokens)
    settings.stop_token_ids = config.stops
    settings.ignore_eos = not config.stops
    if config.stops:
        settings.eos_token_id = min(config.stops)  # or the tokenizer's would join the stop ids
    if config.do_sample:
        settings.top_k = config.top_k or settings.top_k
        settings.rng_seed = int(np.random.default_rng(config.rng_seed).integers(2**31))
    if config.num_beams > 1:
        settings.length_penalty = config.length_penalty
        settings.stop_criteria = getattr(genai.StopCriteria, _STOP_CRITERIA[config.early_stopping])
    return settings


class EngineBackend:
    def __init__(self, runtime: Runtime, hook: EngineHook | None) -> None:
        self.input_names = list(_INPUTS)
        scheduler = genai.SchedulerConfig()
        scheduler.max_num_batched_tokens = 2**31 - 1  # a prompt is one step, as in GenAI's own VLMPipeline
        # Removed as soon as it is loaded: a worker is ended by a kill, which would leave it behind.
        with tempfile.TemporaryDirectory(prefix="enabler-engine-", ignore_cleanup_errors=True) as links:
            _present_as_llava(runtime, Path(links))
            folder, extra = hook(Path(links)) if hook else (Path(links), {})
            try:
                self._engine = genai.ContinuousBatchingPipeline(
                    folder, scheduler, runtime.device, {**runtime.properties, **extra}
                )
            except RuntimeError as error:
                raise Blocked(f"GenAI's engine cannot load this model: {error} Use backend='stateful'.") from error
        self._request_ids = itertools.count()

    def reuse(self, ids: np.ndarray) -> int:
        return 0  # a request's blocks are freed when it ends

    def generate(
        self, prompts: Sequence[Prompt], inputs: Sequence[NamedInputs], config: GenerationConfig, embed: Embed
    ) -> Steps:
        self._check(inputs, config)
        settings = _engine_config(config)
        embeddings = [ov.Tensor(np.ascontiguousarray(named["inputs_embeds"].value, np.float32)) for named in inputs]
        handles = [self._engine.add_request(next(self._request_ids), tensor, settings) for tensor in embeddings]
        answers: list[list[int]] = [[] for _ in handles]
        try:
            while self._engine.has_non_finished_requests():
                self._engine.step()
                for handle, answer in zip(handles, answers, strict=True):
                    if handle.get_status() == genai.GenerationStatus.IGNORED:
                        raise Blocked("GenAI's engine ran out of memory for its cache. Use fewer or shorter prompts.")
                    while handle.can_read():  # new tokens, or all beams at the end
                        if outputs := handle.read().values():
                            answer += max(outputs, key=lambda output: output.score).generated_ids
                yield answers
        finally:
            for handle in handles:
                handle.cancel()

    @staticmethod
    def _check(inputs: Sequence[NamedInputs], config: GenerationConfig) -> None:
        """Say what the engine would otherwise ignore in silence."""
        for named in inputs:
            positions, mask = named["position_ids"].value, named["attention_mask"].value
            if not (np.array_equal(positions[0], np.arange(positions.shape[1])) and mask.all()):
                raise Blocked("GenAI's engine cannot take this family's positions or mask. Use backend='stateful'.")
        if config.no_repeat_ngram_size:
            raise Blocked("GenAI's engine has no prompt ids for no_repeat_ngram_size. Use backend='stateful'.")
        if config.repetition_penalty != 1:
            announce("GenAI's engine gets embeddings, so repetition_penalty covers the answer but not the prompt.")
