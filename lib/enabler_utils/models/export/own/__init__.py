"""Exports a model of any type in the layout that GenAI loads, and proves it. For child processes.

There are always three graphs, with the ports of LLaVA's. Whatever else a decoder needs for each token rides in the
token's row, and whatever a vision tower works out from a picture's size is worked out in its graph.

What a trace freezes depends on the model's code and geometry, and not on its weights. So a large model's twin is
exported first, and proven at every size and length. The model itself is then proven on its cheapest samples.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import torch
import transformers

from enabler_utils.core.progress import announce
from enabler_utils.errors import Blocked, EnablerError
from enabler_utils.models.anatomy import load_model
from enabler_utils.models.export.own import embeddings, proof, samples
from enabler_utils.models.export.own.language import language_graph
from enabler_utils.models.export.own.proof import Disproven, Proof
from enabler_utils.models.export.own.samples import Sample
from enabler_utils.models.export.own.weights import hold_weights, save_description, save_graph
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.twin.child import twin_of
from enabler_utils.models.video import takes_video

_LARGE_MODEL = 20_000_000  # parameters
_SHOWN_LINES = 4
_BY_HAND = "Or export the model yourself, and give that folder as candidate_model."
_UNTRACEABLE = f"That code needs a form that can be traced, in models/export/own/substitutes.py. {_BY_HAND}"
_IN_PYTORCH = f"If the model's own code raised, a later transformers may run it. {_BY_HAND}"
_OTHER_STRUCTURE = f"Such a model needs an exporter of its own, as families/mllama/export is. {_BY_HAND}"


def export(checkpoint: ModelFiles, folder: Path, weight_format: str, trust_remote_code: bool) -> list[str]:
    """Returns findings for the user. An export that is not proven raises `Blocked`."""
    with _doing(checkpoint, "load the model in PyTorch", _IN_PYTORCH):
        # The model's own generation settings play no part in the graphs.
        model = load_model(checkpoint, trust_remote_code, transformers.GenerationConfig())
        processor = transformers.AutoProcessor.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)
        pictures = samples.samples_of(processor, model.config)
    twin = None
    if model.num_parameters() > _LARGE_MODEL:
        announce("Exporting the model's twin, to prove every size and length on it")
        try:
            with _doing(checkpoint, "make a twin"):
                tiny = twin_of(model.config, processor, str(checkpoint.folder), trust_remote_code).requires_grad_(False)
            if 2 * tiny.num_parameters() < model.num_parameters():
                twin = _Exported(checkpoint, tiny, processor, pictures)
        except Blocked as error:
            announce(f"The whole proof must run on the model itself, which is slow. Its twin failed: {error}")
    hold_weights(model, weight_format)
    exported = _Exported(checkpoint, model, processor, pictures, twin)
    for part in list(exported.graphs):
        save_graph(exported.graphs.pop(part), folder, part, weight_format)
    with _doing(checkpoint, "convert the tokenizer", "openvino-tokenizers must learn it first."):
        save_description(checkpoint, folder, trust_remote_code)
    on_twin = {f"{name}, on its twin": error for name, error in twin.proof.errors.items()} if twin else {}
    replace(exported.merge.layout, proof=exported.proof.errors | on_twin).save(folder)
    return exported.findings


@contextmanager
def _doing(checkpoint: ModelFiles, what: str, advice: str = _UNTRACEABLE) -> Iterator[list[str]]:
    """Gives a list for the lines that the trace froze."""
    frozen: list[str] = []
    try:
        with torch.no_grad():
            yield frozen
    except (EnablerError, MemoryError, OSError):
        raise
    except Exception as error:
        traceback.print_exc()
        why = f"{proof.last_line(error.__cause__ or error)}{_place(error)}."
        if isinstance(error, Disproven):
            lines = "".join(f"\n  {line}" for line in frozen[:_SHOWN_LINES])
            why = f"{error}." + (lines and f"\nTracing took a value for a constant at:{lines}")
        raise Blocked(
            f"{checkpoint.model_type!r} is not exported, since the exporter could not {what}: {why}\n{advice}"
        ) from error


def _place(error: Any) -> str:
    """The last line of the model's own code that ran."""
    causes = [error, error.__cause__ or error.__context__ or error]
    frames = [
        frame for one in causes for frame in traceback.extract_tb(one.__traceback__) if "modeling_" in frame.filename
    ]
    return f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""


class _Exported:
    """A model's three graphs, each of them proven. The first of `pictures` is traced."""

    def __init__(
        self,
        checkpoint: ModelFiles,
        model: Any,
        processor: Any,
        pictures: list[Sample],
        twin: "_Exported | None" = None,
    ) -> None:
        self.model, self.processor, self.pictures, self.twin = model, processor, pictures, twin
        self.proof, self.graphs, self.frozen = Proof(), dict[str, ov.Model](), set[str]()
        self.run, self.features = cache(partial(samples.run, model)), cache(self._features)
        self.threshold, self.findings = samples.longest_threshold(model.config)
        with _doing(checkpoint, "run the model in PyTorch", _IN_PYTORCH):
            seen = self.run(sample := self._with_most_tokens())
        with _doing(checkpoint, "find where a picture enters the model", _OTHER_STRUCTURE):
            self.merge: embeddings.Merge = embeddings.observe_merge(model, sample, seen, self.features(sample)[0])
        with _doing(checkpoint, "prove the vision model") as frozen:
            self._vision(frozen)
        if takes_video(checkpoint):
            self._note(video_note=twin.merge.layout.video_note if twin else self._video_refusal())
        with _doing(checkpoint, "convert the text embeddings"):
            self.graphs["text_embeddings"] = embeddings.text_graph(model, self.merge).graph
        with _doing(checkpoint, "prove the language model") as frozen:
            self._language(frozen)

    def _note(self, **facts: Any) -> None:
        self.merge = replace(self.merge, layout=replace(self.merge.layout, **facts))

    def _features(self, sample: Sample) -> list[torch.Tensor]:
        return samples.features_of(self.model, sample.inputs)

    def _with_most_tokens(self) -> Sample:
        """Of those that the model treats in a way of their own, which only a twin can tell beforehand."""
        matter = {*self.twin.merge.special, *self.twin.merge.layout.placeholder_ids} if self.twin else None
        first = [*samples.cheapest(self.pictures), *self.pictures] if self.twin else sorted(self.pictures, key=len)
        return max(first, key=lambda one: len(one.tokens & (matter or one.tokens)))

    def _is_rehearsed(self, frozen: list[str]) -> bool:
        """Whether the twin's trace froze all that this one did, so that its proof holds for this one too."""
        self.frozen.update(frozen)
        return self.twin is not None and set(frozen) <= self.twin.frozen

    def _vision(self, frozen: list[str]) -> None:
        announce("Converting and proving the vision model")
        *first, last = [self.twin.merge.layout.vision_calls] if self.twin else samples.ways_to_call(self.pictures)
        for calls in first:
            try:
                return self._vision_called(calls, frozen)
            except Exception:  # the trace fails in the model's own ways
                traceback.print_exc()
        return self._vision_called(last, frozen)

    def _vision_called(self, calls: str, frozen: list[str]) -> None:
        self._note(vision_calls=calls, optional=samples.optional_inputs(self.pictures))
        graph, frozen[:] = embeddings.vision_graph(self.model, self.merge, self.pictures)
        self.graphs["vision_embeddings"], self.encoder = graph, proof.compiled(graph)
        self.rows, chosen = cache(self._rows), self.pictures
        if self._is_rehearsed(frozen):
            chosen = samples.cheapest(self.pictures)
        elif any(re.search(r"\b(if|while)\b", line) for line in frozen):
            chosen = [*chosen, *samples.large_samples(self.processor, self.model.config)]
        for one in sorted(chosen, key=Sample.cost):
            noisy = partial(self._rows_in_pytorch, one.jittered())
            self.proof.check(f"a picture of {one.name}", partial(self.rows, one), self._rows_in_pytorch(one), noisy)

    def _rows_in_pytorch(self, sample: Sample) -> np.ndarray:
        return embeddings.picture_rows(self.merge, self.features(sample)).numpy()

    def _rows(self, sample: Sample) -> np.ndarray:
        calls = embeddings.vision_calls(sample, self.merge.layout, self.pictures[0])
        return np.concatenate([proof.infer(self.encoder, call) for call in calls], axis=1)

    def _video_refusal(self) -> str:
        """Why a video's frames cannot go through the vision graph as pictures do. Empty if they can."""
        try:
            video = samples.video_sample(self.processor)
            theirs = embeddings.merged_rows(self.model, self.merge, video, self.run(video))
            groups = samples.frame_groups(video, self.pictures[0])
            self.proof.check("a video", lambda: np.concatenate(list(map(self.rows, groups)), 1), theirs, lambda: theirs)
        except Exception as error:  # processors and models refuse a video in their own ways
            traceback.print_exc()
            return proof.last_line(error)
        return ""

    def _language(self, frozen: list[str]) -> None:
        announce("Converting and proving the language model")
        self.table, layout = proof.compiled(self.graphs["text_embeddings"]), self.merge.layout
        short = min(samples.cheapest(self.pictures) if self.twin else self.pictures, key=len)
        is_picture = np.isin(short.inputs["input_ids"][0], layout.placeholder_ids)
        kinds = torch.from_numpy(self._prompt_rows(short)[0, [is_picture.argmin(), is_picture.argmax()]])
        graph, frozen[:] = language_graph(self.model, layout, kinds, self.run(short))
        self.graphs["language"], prompts = graph, [short]
        if not self._is_rehearsed(frozen):
            words = max(self.threshold + 40 - len(short), proof.CHUNK)
            prompts.append(samples.sample_of(self.processor, self.model.config, (150, 100), words))
        decoder = proof.compiled(graph)
        for sample in prompts:
            self._check_prompt(self.proof, sample, proof.with_state(decoder), in_chunks=sample is not short)
        self._check_prompt(self.proof, short, proof.in_a_batch(decoder), how=" in a padded batch")
        del decoder  # it holds a copy of the weights
        try:
            decoder = proof.paged(graph)
            for sample in prompts:
                step = proof.with_pages(decoder, len(sample) + proof.CHUNK)
                self._check_prompt(Proof(), sample, step, in_chunks=sample is not short)
            refusal = "its window is longer than the prompts that were tried" * bool(self.findings)
        except (RuntimeError, Disproven) as error:
            refusal = proof.last_line(error)
        refusal = refusal or (self.twin.merge.layout.paged_attention_note if self.twin else "")
        self._note(paged_attention=not refusal, paged_attention_note=refusal)

    def _prompt_rows(self, sample: Sample) -> np.ndarray:
        ids = sample.inputs["input_ids"].numpy()
        is_picture = np.isin(ids, self.merge.layout.placeholder_ids)
        rows = proof.infer(self.table, {"input": np.where(is_picture, 0, ids)})
        rows[is_picture] = self.rows(sample)[0]
        return rows

    def _check_prompt(
        self, proven: Proof, sample: Sample, step: proof.Step, in_chunks: bool = False, how: str = ""
    ) -> None:
        seen = self.run(sample)
        answer = proof.infer(self.table, {"input": [seen.answer]})
        # Tokens that attend to later ones must come in one piece.
        chunk = proof.CHUNK if in_chunks and not self.merge.layout.token_types else len(sample)
        proven.check(
            f"a prompt of {len(sample)} tokens{how}, and decoding",
            lambda: list(proof.replay(step, self._prompt_rows(sample), answer, seen, chunk)),
            np.stack(seen.logits),
            lambda: np.stack(self.run(sample.jittered()).logits),
        )
