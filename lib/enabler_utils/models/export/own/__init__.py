"""Exports a model of any type in the layout that GenAI loads, and proves it. For child processes.

There are always three graphs, with the ports of LLaVA's. Whatever else a decoder needs for each token rides in the
token's row, and whatever a vision tower works out from a picture's size is worked out in its graph.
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
from enabler_utils.models.export.own import embeddings, proof
from enabler_utils.models.export.own.language import language_graph
from enabler_utils.models.export.own.proof import Disproven, Proof
from enabler_utils.models.export.own.samples import Sample, large_samples, run, sample_of, samples_of
from enabler_utils.models.export.own.weights import hold_weights, save_description, save_graph
from enabler_utils.models.files import ModelFiles

# Settings past whose number of tokens a model attends or rotates in another way.
_THRESHOLDS = re.compile(r"sliding_window(_size)?|attention_chunk_size|index_topk|indexer_budget")
_LONGEST_PROMPT = 4096
_SHOWN_LINES = 4
_BY_HAND = "Or export the model yourself, and give that folder as candidate_model."
_UNTRACEABLE = f"That code needs a form that can be traced, in models/export/own/substitutes.py. {_BY_HAND}"
_IN_PYTORCH = f"If the model's own code raised, a later transformers may run it. {_BY_HAND}"


def export(checkpoint: ModelFiles, folder: Path, weight_format: str, trust_remote_code: bool) -> list[str]:
    """Returns findings for the user. An export that is not proven raises `Blocked`."""
    exporting = _Exporting(checkpoint, weight_format, trust_remote_code)
    graphs = {"vision_embeddings": exporting.vision(), "text_embeddings": exporting.text()}
    graphs["language"] = exporting.language(graphs["text_embeddings"])
    for part, graph in graphs.items():
        save_graph(graph, folder, part, weight_format)
    with exporting.doing("convert the tokenizer", "openvino-tokenizers must learn it first."):
        save_description(checkpoint, folder, trust_remote_code)
    replace(exporting.merge.layout, proof=exporting.proof.errors).save(folder)
    return exporting.findings


class _Exporting:
    def __init__(self, checkpoint: ModelFiles, weight_format: str, trust_remote_code: bool) -> None:
        self.model_type, self.proof = checkpoint.model_type, Proof()
        self.findings: list[str] = []
        self.frozen: list[str] = []
        with self.doing("run the model in PyTorch", _IN_PYTORCH):
            # The model's own generation settings play no part in the graphs.
            self.model = load_model(checkpoint, trust_remote_code, transformers.GenerationConfig())
            hold_weights(self.model, weight_format)
            self.processor = transformers.AutoProcessor.from_pretrained(
                checkpoint.folder, trust_remote_code=trust_remote_code
            )
            self.samples = samples_of(self.processor, self.model.config)
            richest = max(self.samples, key=lambda one: (len(one.inputs["input_ids"].unique()), -_length(one)))
            self.merge = embeddings.observe_merge(self.model, richest, run(self.model, richest, 1))

    @contextmanager
    def doing(self, what: str, advice: str = _UNTRACEABLE) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except (EnablerError, MemoryError, OSError):
            raise
        except Exception as error:
            traceback.print_exc()
            frozen = "".join(f"\n  {line}" for line in self.frozen[:_SHOWN_LINES])
            why = (
                str(error)
                if isinstance(error, Disproven)
                else proof.last_line(error.__cause__ or error) + _place(error)
            )
            raise Blocked(
                f"{self.model_type!r} is not exported, since the exporter could not {what}: {why}."
                + f"\nTracing took a value for a constant at:{frozen}" * bool(frozen and isinstance(error, Disproven))
                + f"\n{advice}"
            ) from error

    def vision(self) -> ov.Model:
        announce("Converting and proving the vision model")
        with self.doing("prove the vision model"):
            failures = []
            for layout in embeddings.ways_to_call(self.merge.layout, self.samples):
                self.merge = replace(self.merge, layout=layout)
                graph, self.frozen = embeddings.vision_graph(self.model, self.merge, self.samples)
                self.encoder = proof.compiled(graph)
                try:
                    branches = any(re.search(r"\b(if|while)\b", line) for line in self.frozen)
                    for one in [*self.samples, *(large_samples(self.processor, self.model.config) if branches else ())]:
                        noisy = partial(self._rows_in_pytorch, one.jittered())
                        self.proof.check(
                            f"a picture of {one.name}", partial(self._rows, one), self._rows_in_pytorch(one), noisy
                        )
                    return graph
                except Disproven as error:
                    failures.append(error)
            raise failures[-1]

    def _rows_in_pytorch(self, sample: Sample) -> np.ndarray:
        return embeddings.picture_rows(self.model, self.merge, sample.inputs).numpy()

    def _rows(self, sample: Sample) -> np.ndarray:
        calls = embeddings.vision_calls(sample, self.merge.layout, self.samples[0])
        return np.concatenate([proof.infer(self.encoder, call) for call in calls], axis=1)

    def text(self) -> ov.Model:
        with self.doing("convert the text embeddings"):
            return embeddings.text_graph(self.model, self.merge).graph

    def language(self, text: ov.Model) -> ov.Model:
        announce("Converting and proving the language model")
        self.frozen, table, layout = [], proof.compiled(text), self.merge.layout
        with self.doing("prove the language model"):
            short = min(self.samples, key=_length)
            words = max(self._longest_threshold() + 40 - _length(short), proof.CHUNK)
            long = sample_of(self.processor, self.model.config, (150, 100), words)
            runs = {one.name: run(self.model, one) for one in (short, long)}

            @cache
            def rows_of(name: str) -> tuple[np.ndarray, np.ndarray]:
                sample = short if name == short.name else long
                ids = sample.inputs["input_ids"].numpy()
                is_picture = np.isin(ids, layout.placeholder_ids)
                rows = proof.infer(table, {"input": np.where(is_picture, 0, ids)})
                rows[is_picture] = self._rows(sample)[0]
                return rows, proof.infer(table, {"input": [runs[name].answer]})

            def check(proven: Proof, how: str, sample: Sample, step: proof.Step) -> None:
                seen = runs[sample.name]
                # Tokens that attend to later ones must come in one piece.
                chunk = proof.CHUNK if sample is long and not layout.token_types else _length(sample)
                proven.check(
                    f"a prompt of {_length(sample)} tokens{how}, and decoding",
                    lambda: list(proof.replay(step, *rows_of(sample.name), seen, chunk)),
                    np.stack(seen.logits),
                    lambda: np.stack(run(self.model, sample.jittered()).logits),
                )

            is_picture = np.isin(short.inputs["input_ids"][0], layout.placeholder_ids)
            rows = torch.from_numpy(rows_of(short.name)[0][0, [is_picture.argmin(), is_picture.argmax()]])
            axes = tuple(runs[short.name].positions[0].shape[:-2])
            graph, self.frozen = language_graph(self.model, layout, rows, axes)
            decoder = proof.compiled(graph)
            check(self.proof, "", short, proof.with_state(decoder))
            check(self.proof, "", long, proof.with_state(decoder))
            check(self.proof, " in a padded batch", short, proof.in_a_batch(decoder))
            del decoder
        try:
            decoder = proof.paged(graph)
            for sample in (short, long):
                check(Proof(), "", sample, proof.with_pages(decoder, _length(sample) + proof.CHUNK))
            refusal = "its window is longer than the prompts that were tried" * bool(self.findings)
        except (RuntimeError, Disproven) as error:
            refusal = proof.last_line(error)
        self.merge = replace(
            self.merge, layout=replace(layout, paged_attention=not refusal, paged_attention_note=refusal)
        )
        return graph

    def _longest_threshold(self) -> int:
        """That the proof's prompt can pass. A longer one becomes a finding."""
        settings = self.model.config.get_text_config().to_dict()
        found = {key: value for key, value in settings.items() if _THRESHOLDS.fullmatch(key) and value}
        if (rope := settings.get("rope_parameters") or {}).get("rope_type") == "longrope":
            found["original_max_position_embeddings"] = rope.get("original_max_position_embeddings", 0)
        context = settings.get("max_position_embeddings") or float("inf")
        found = {key: value for key, value in found.items() if value < context}
        self.findings += [
            f"The export is not proven past {value:,} tokens, where {key} takes effect."
            for key, value in found.items()
            if value > _LONGEST_PROMPT
        ]
        return int(max((value for value in found.values() if value <= _LONGEST_PROMPT), default=0))


def _length(sample: Sample) -> int:
    return int(sample.inputs["input_ids"].shape[1])


def _place(error: Any) -> str:
    """The last line of the model's own code that ran."""
    causes = [error, error.__cause__ or error.__context__ or error]
    frames = [
        frame for one in causes for frame in traceback.extract_tb(one.__traceback__) if "modeling_" in frame.filename
    ]
    return f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
