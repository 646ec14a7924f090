"""Faults planted as family files: a built-in family with one method overridden."""

import textwrap
from dataclasses import replace

from benchmarks.faults.trial import (
    BEAMS,
    CHAT,
    IMAGE,
    LONG_ANSWER,
    PHOTOGRAPH,
    REQUESTS,
    SLIVER,
    STOPS,
    TWO,
    Site,
    Trial,
)

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner

_FAMILY_FILE = """
from dataclasses import replace
import numpy as np
from PIL import Image
from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.inputs import Increment, Zero

SIZE, COUNT = {size}, {count}
Sound = load_family({family!r})

class Encoder(Sound.vision_encoder_class):
{encoder}

class Embedder(Sound):
    vision_encoder_class = Encoder
{embedder}
"""
_ENCODER_METHODS = {
    "encode": "image",
    "preprocess": "image",
    "split": "image",
    "target_size": "height, width",
    "resize": "image, height, width",
    "normalize": "image",
    "patch_positions": "side",
    "embed": "preprocessed",
}
_EMBEDDER_METHODS = {
    "apply_chat_template": "messages",
    "expand_image": "image",
    "tokenize": "prompt",
    "embed_tokens": "ids",
    "merge": "text, prompt",
    "get_language_model_inputs": "prompt",
}


def overriding(
    name: str,
    family: str,
    stage: str | None,
    cause: str | None,
    method: str,
    *body: str,
    probe: Probe = IMAGE,
    quick: bool = False,
    pattern: str | None = None,
    words: str = "",
) -> Trial:
    """In `body`, `sound` is the method that it replaces, SIZE is drawn from 0.05 to 0.4, and COUNT from 1 to 3."""

    def plant(site: Site) -> Runner:
        arguments = (_ENCODER_METHODS | _EMBEDDER_METHODS)[method]
        lines = "\n    ".join([f"def {method}(self, {arguments}):", f"sound = super().{method}", *body])
        code = textwrap.indent(lines, "    ")
        encoder, embedder = (code, "") if method in _ENCODER_METHODS else ("    pass", code)
        size, count = round(site.random.uniform(0.05, 0.4), 3), site.random.randint(1, 3)
        path = site.folder / "family.py"
        text = _FAMILY_FILE.format(size=size, count=count, family=family, encoder=encoder, embedder=embedder)
        path.write_text(text, encoding="utf-8")
        return replace(site.sound, family_file=path)

    return Trial(name, family, "prototype", stage, cause, plant, probe, quick, pattern=pattern, words=words)


def with_input(name: str, value: str) -> tuple[str, ...]:
    return (
        "get_language_model_inputs",
        "inputs = sound(prompt)",
        f"old = inputs[{name!r}]",
        f"return inputs | {{{name!r}: {value}}}",
    )


def with_pixels(value: str) -> tuple[str, ...]:
    return (
        "preprocess",
        "done = sound(image)",
        "pixels = done.inputs['pixel_values']",
        f"done.inputs['pixel_values'] = {value}",
        "return done",
    )


_IN_FLOATS = (
    "resize",
    "planes = [Image.fromarray(image[..., channel].astype(np.float32)) for channel in range(3)]",
    "planes = [plane.resize((width, height), self.settings['resample']) for plane in planes]",
    "return np.stack(planes, axis=-1).round().clip(0, 255).astype(np.uint8)",
)
TWO_GRIDS = Probe.ask("two grids", card(168, 112), "and", card(112, 168, 1), "What differs?", max_new_tokens=2)
_I, _M, _L = "idefics3", "mistral3", "mllama"
# fmt: off
FAULTS = [
    overriding("BOS dropped", _M, "tokens", "bos_token", "tokenize", "return sound(prompt)[1:]"),
    overriding("no generation prompt", _I, "tokens", "chat_template",
               "apply_chat_template", "return sound(messages).removesuffix('Assistant:')"),
    overriding("newlines after an image", _I, "tokens", "whitespace",
               "expand_image", r"return sound(image) + '\n' * COUNT", quick=True),
    overriding("no end-of-image marker", _M, "tokens", "image_markers",
               "expand_image", "return sound(image).removesuffix('[IMG_END]')"),
    overriding("image after the text", _M, "tokens", "image_position", "apply_chat_template",
               "return sound([m | {'content': m['content'][::-1]} for m in messages])"),
    overriding("last token of an answer lost", _I, "tokens", "history_token_lost", "tokenize",
               "ids, end = sound(prompt), self.files.added_tokens['<end_of_utterance>']",
               "ends = [at for at, token in enumerate(ids) if token == end]",
               "return ids if len(ends) < 2 else ids[: ends[1] - 1] + ids[ends[1] :]", probe=CHAT),
    overriding("each picture with the other's grid", _I, "tokens", "media_order",
               "expand_image", "return sound(replace(image, grid=image.grid[::-1]))", probe=TWO_GRIDS),
    overriding("prompt in capitals", _I, "tokens", "unknown",
               "tokenize", "return sound(prompt.replace('What is it', 'WHAT IS IT'))"),

    overriding("another resize filter", _I, "processor", "resize_filter", "resize",
               "self.settings['resample'] = (0, 2, 3)[COUNT - 1]", "return sound(image, height, width)", quick=True),
    # Unlike bilinear, bicubic overshoots at edges, and 8-bit passes clip that: more than rounding.
    overriding("bicubic in floats", _M, "processor", "resize_filter", *_IN_FLOATS, probe=PHOTOGRAPH),
    overriding("deviation too large", _L, "processor", "normalization", "normalize",
               "self.settings['image_std'] = 0.3 + SIZE", "return sound(image)"),
    overriding("rescaled twice", _I, "processor", "normalization", "normalize",
               "self.settings['rescale_factor'] = 1 / 255**2", "return sound(image)", probe=PHOTOGRAPH),
    overriding("BGR", _M, "processor", "channel_order", "preprocess", "return sound(image[..., ::-1].copy())"),
    overriding("interleaved read as planar", _I, "processor", "pixel_layout",
               *with_pixels("np.moveaxis(pixels, 1, -1).reshape(pixels.shape)")),
    overriding("thumbnail first", _I, "processor", "tile_order",
               *with_pixels("np.roll(pixels, 1, axis=0)"), quick=True),
    overriding("picture turned", _I, "processor", "orientation",
               "preprocess", "return sound(np.rot90(image, COUNT).copy())", probe=PHOTOGRAPH),
    overriding("crop shifted", _M, "processor", "crop_shift", *with_pixels("np.roll(pixels, COUNT, axis=-1)")),
    overriding("padded with grey", _L, "processor", "pad_value", "normalize",
               "empty = ~image.any(axis=-1, keepdims=True)",
               "return sound(np.where(empty, np.uint8(40 * COUNT), image))"),
    overriding("size rounded down", _M, "processor", "size_rounding",
               "target_size", "rows, columns = sound(height, width)", "return rows - self.token_side, columns"),
    overriding("size limit ignored", _I, "processor", "size_limit", "target_size",
               "self.settings['size'] = {'longest_edge': (128, 192, 320)[COUNT - 1]}", "return sound(height, width)"),
    overriding("wrong aspect ratio id", _L, "processor", "tile_metadata", "preprocess", "done = sound(image)",
               "done.inputs['aspect_ratio_ids'] = done.inputs['aspect_ratio_ids'] - COUNT", "return done"),
    overriding("flat picture refused", _I, "processor", "image_refused", "preprocess",
               "assert min(image.shape[:2]) > 16, 'too small'", "return sound(image)", probe=SLIVER),
    overriding("gamma curve", _I, "processor", "unknown", "preprocess",
               "return sound((255 * (image / 255) ** (1.1 + SIZE)).astype(np.uint8))", quick=True,
               pattern="curve", words="gamma"),
    overriding("noise in the picture", _M, "processor", "unknown",
               *with_pixels("pixels + np.random.RandomState(0).normal(0, SIZE, pixels.shape)"), pattern="noise"),

    overriding("patch positions not bucketed", _I, "vision", "patch_positions",
               "patch_positions", "return np.arange(side * side)", quick=True),
    overriding("patches merged in another order", _M, "vision", "unknown", "embed",
               "patches = self.parts['vision_embeddings'].first_output(preprocessed.inputs['pixel_values'])",
               "return self.parts['multi_modal_projector'].first_output(patches.reshape(-1, 4 * patches.shape[-1]))"),
    overriding("first image's tiles kept", _I, "processor", "state_leak", "preprocess",
               "return vars(self).setdefault(f'kept {image.shape}', sound(image))", probe=TWO),

    overriding("one placeholder too many", _I, "placement", "placeholder_count",
               "expand_image", "more = COUNT * (image.grid[0] * image.grid[1] + 1)",
               "return sound(replace(image, embeddings=np.zeros(len(image.embeddings) + more)))", quick=True),
    overriding("images merged in reverse", _I, "placement", "row_order",
               "merge", "return sound(text, replace(prompt, images=prompt.images[::-1]))", probe=TWO),
    overriding("image rows one position late", _M, "placement", "image_offset",
               "merge", "return sound(text, replace(prompt, ids=np.roll(prompt.ids, COUNT)))"),
    overriding("image not merged", _I, "placement", "image_not_merged", "merge", "return text"),

    overriding("image rows scaled", _I, "lm_inputs", "embedding_scale",
               "embed", "return sound(preprocessed) * (1 + SIZE)", quick=True),
    overriding("embeddings cast to fp16", _M, "lm_inputs", "hidden_cast",
               "merge", "return sound(text, prompt).astype(np.float16).astype(np.float32)"),
    overriding("decoding skips positions", _I, "lm_inputs", "position_offset", *with_input("position_ids",
               "type('Late', (Increment,), {'next_value': lambda s, _: s.last() + 1 + COUNT * (s.value.size > 1)})"
               "(old.value)")),
    overriding("cross-attention mask zero after the prompt", _L, "lm_inputs", "cross_attention_mask",
               *with_input("cross_attention_mask", "Zero(old.value)"), probe=BEAMS),
    overriding("generated tokens embedded as their neighbours", _I, "lm_inputs", "decode_embedding",
               "embed_tokens", "return sound(abs(ids - COUNT) if ids.shape[1] == 1 else ids)"),
    overriding("first tokens masked", _I, "lm_inputs", "attention_mask",
               *with_input("attention_mask", "replace(old, value=old.value * (np.arange(old.value.size) >= COUNT))")),
    overriding("earlier request left in the embeddings", _I, "lm_inputs", "state_leak", "merge",
               "merged, kept = sound(text, prompt), vars(self).get('kept', 0)", "self.kept = merged[:, -9:].copy()",
               "merged[:, :9] += SIZE * kept", "return merged", probe=REQUESTS),
    overriding("positions doubled", _M, "lm_inputs", "unknown",
               *with_input("position_ids", "Increment(old.value * 2)"), pattern="curve", words="times 2"),
    overriding("embeddings clipped", _I, "lm_inputs", "unknown", "merge", "merged = sound(text, prompt)",
               "return merged.clip(None, merged.max() * SIZE)", pattern="curve", words="clipped above"),

    overriding("stop ids ignored", _I, "generation", "stop_token", "tokenize",
               "GenerationConfig.stops = set()", "return sound(prompt)", probe=STOPS, quick=True),
    overriding("a default repetition penalty", _M, "generation", "repetition_penalty", "tokenize",
               "GenerationConfig.repetition_penalty = property(lambda _: 1.5 + SIZE)", "return sound(prompt)",
               probe=LONG_ANSWER),
]
HARMLESS = [
    overriding("all positions shifted", _I, None, None,
               *with_input("position_ids", "Increment(old.value + COUNT)"), quick=True),
    overriding("bilinear in floats", _L, None, None, *_IN_FLOATS),
    overriding("normalised in another order", _L, None, None, "normalize",
               "mean, std = (np.float32(self.settings[name]) * 255 for name in ('image_mean', 'image_std'))",
               "return np.moveaxis((image - mean) * (1 / std), -1, -3)"),
]
# fmt: on
