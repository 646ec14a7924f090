"""The prototype beside transformers, on the same conversation."""

import re
from collections import defaultdict
from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from enabler_utils.core.links import link
from enabler_utils.prototype import VLMPipeline
from support import tiny

STRICT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
TOLERANCE = 1e-4  # relative L2 of each step's logits
GREEDY = {"max_new_tokens": 8, "do_sample": False}


def picture(height, width, seed=0):
    """Noise over a gradient, so that any wrong resize, crop or order shows."""
    random = np.random.default_rng([seed, height, width])
    rows, columns = np.mgrid[:height, :width]
    ramp = np.stack([rows / height, columns / width, np.full(rows.shape, random.random())], axis=-1)
    return (ramp[..., random.permutation(3)] * 180 + random.integers(0, 75, (height, width, 3))).astype(np.uint8)


def tag(number):
    return f"<ov_genai_image_{number}>"


def chat(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


def error(candidate, reference):
    """The largest relative L2 distance of any row."""
    candidate, reference = np.asarray(candidate), np.asarray(reference)
    assert candidate.shape == reference.shape
    return (np.linalg.norm(candidate - reference, axis=-1) / np.linalg.norm(reference, axis=-1)).max()


def linked_copy(folder, target, without=()):
    target.mkdir(exist_ok=True)
    for path in folder.iterdir():
        if path.is_file() and path.name not in without:
            link(path, target / path.name)
    return target


def _as_exported(embeddings, module, arguments):
    """These two are exported under transformers 4, which gives each patch the learned position before its own."""
    side = embeddings.num_patches_per_side
    return ((arguments[0] // side - 1).clamp(min=0) * side + (arguments[0] % side - 1).clamp(min=0),)


class Reference:
    def __init__(self, checkpoint):
        self.model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32).eval()
        has_only_fast = self.model.config.model_type == "llama4"
        self.processor = AutoProcessor.from_pretrained(checkpoint, use_fast=has_only_fast)
        if self.model.config.model_type in ("idefics3", "smolvlm"):
            embeddings = self.model.model.vision_model.embeddings
            embeddings.position_embedding.register_forward_pre_hook(partial(_as_exported, embeddings))

    def template(self, prompt):
        messages = []
        for message in chat(prompt) if isinstance(prompt, str) else prompt:
            pieces = filter(None, re.split(r"(<ov_genai_image_\d+>)", message["content"]))
            content = [
                {"type": "image"} if "ov_genai" in piece else {"type": "text", "text": piece} for piece in pieces
            ]
            messages.append({**message, "content": content})
        return self.processor.apply_chat_template(messages, add_generation_prompt=True)

    def inputs(self, prompt, images, **options):
        """`prompt` has a tag for each image, and `images` are in the order of those tags."""
        text, bos = self.template(prompt), self.processor.tokenizer.bos_token
        return self.processor(
            text=text,
            images=[[Image.fromarray(image) for image in images]] if images else None,
            add_special_tokens=not (bos and text.startswith(bos)),
            return_token_type_ids=False,
            return_tensors="pt",
            **options,
        ).to(torch.float32)  # Llama 4's pixels come in bf16

    def generate(self, prompt, images=(), **settings):
        return self.generate_from(self.inputs(prompt, images), **settings)

    def generate_from(self, inputs, **settings):
        """The new ids, and the logits [steps, rows, vocabulary]."""
        output = self.model.generate(
            **inputs, **{**GREEDY, **settings}, output_logits=True, return_dict_in_generate=True
        )
        return output.sequences[0, inputs["input_ids"].shape[1] :].tolist(), torch.stack(output.logits).numpy()


class Candidate:
    """A pipeline in strict f32, with all that its tap saw in the last call."""

    def __init__(self, folder, **options):
        self.seen = defaultdict(list)
        self.pipeline = VLMPipeline(folder, tap=self._record, **STRICT, **options)

    def _record(self, label, array):
        self.seen[label].append(array)
        return array

    def generate(self, prompt, images=(), **settings):
        self.pipeline.finish_chat()
        return self.go_on(prompt, images, **settings)

    def go_on(self, prompt, images=(), **settings):
        self.seen.clear()
        return self.pipeline.generate(prompt, images, **{**GREEDY, **settings})

    def fed_ids(self):
        return next(
            values[0][0].tolist() for label, values in self.seen.items() if label.startswith("text_embeddings.in")
        )

    def assert_matches(self, result, expected):
        ids, logits = expected
        assert result.token_ids == [ids]
        assert error(np.concatenate(self.seen["language.out.logits"]), logits) < TOLERANCE


@cache
def reference(family, **options):
    return Reference(tiny.checkpoint(family, **options))


@cache
def candidate(family, backend="stateful", **options):
    return Candidate(tiny.export(family, **options), backend=backend)


def assert_same_answer(family, prompt, images=(), backend="stateful", **settings):
    ours = candidate(family, backend)
    ours.assert_matches(
        ours.generate(prompt, images, **settings), reference(family).generate(prompt, images, **settings)
    )
