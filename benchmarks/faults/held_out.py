"""Faults of kinds that the other lists lack, written once the methods of diagnosis were fixed.

They measure how those methods do on what they were not made for. So do not change a method to suit one of these
without moving the fault to another list.
"""

from typing import Any

import numpy as np
import openvino.opset13 as ops
from benchmarks.faults.in_prototype import overriding, with_input, with_pixels
from benchmarks.faults.tampering import after_output, constant, graph, node, splice
from benchmarks.faults.trial import PHOTOGRAPH, Site, Trial

_VISION = "vision_embeddings"


def _from_picture(*lines: str) -> tuple[str, ...]:
    """The lines change `picture`, a Pillow image."""
    start = ("import io", "from PIL import ImageEnhance, ImageFilter, ImageOps", "picture = Image.fromarray(image)")
    return ("preprocess", *start, *lines, "return sound(np.asarray(picture.convert('RGB')))")


def _halves_turned(output: Any, _: Site) -> Any:
    first, second = ops.split(output, np.int64(-1), 2).outputs()
    return ops.concat([ops.negative(second), first], -1)


def _quantized_by_feature(output: Any, _: Site) -> Any:
    step = ops.divide(ops.reduce_max(ops.abs(output), np.int64(-2), keep_dims=True), np.float32(7))
    return ops.multiply(ops.round(ops.divide(output, step), "half_to_even"), step)


def _centred(output: Any, _: Site) -> Any:
    return ops.subtract(output, ops.reduce_mean(output, np.int64(-2), keep_dims=True))


def _last_tokens_banned(logits: Any, _: Site) -> Any:
    size = logits.get_partial_shape()[-1].get_length()
    return ops.select(ops.constant(np.arange(size) < size - 40), logits, np.float32(-100))


def _another_activation(model: Any, _: Site) -> None:
    swish = [op for op in model.get_ordered_ops() if op.get_type_name() == "Swish"][-1]
    splice(swish.output(0), lambda _: ops.gelu(swish.input_value(0), "erf"))


def _attention_scale(model: Any) -> Any:
    return node(model, "ScaledDotProductAttention").input_value(4).get_node()


_I, _M, _L, _G = "idefics3", "mistral3", "llava", "gemma3"
_AT_PIXELS = ("processor", "unknown")
# fmt: off
FAULTS = [
    overriding("saved as JPEG on the way", _M, *_AT_PIXELS, *_from_picture(
               "picture.save(file := io.BytesIO(), 'JPEG', quality=30)", "picture = Image.open(file)"),
               probe=PHOTOGRAPH, pattern="edges"),
    overriding("a median filter", _I, *_AT_PIXELS,
               *_from_picture("picture = picture.filter(ImageFilter.MedianFilter(5))"),
               probe=PHOTOGRAPH, pattern="edges"),
    overriding("colours washed out", _I, *_AT_PIXELS,
               *_from_picture("picture = ImageEnhance.Color(picture).enhance(1 - SIZE)"),
               probe=PHOTOGRAPH, pattern="mix", words="channels"),
    overriding("histogram equalised", _M, *_AT_PIXELS, *_from_picture("picture = ImageOps.equalize(picture)"),
               probe=PHOTOGRAPH, pattern="curve"),
    overriding("bytes read as signed", _M, *_AT_PIXELS, "normalize",
               "return sound(image) - np.moveaxis(image > 127, -1, -3) * (sound(image * 0 + 255) - sound(image * 0))",
               pattern="curve", words="a curve that takes"),
    overriding("odd rows repeat the even ones", _M, *_AT_PIXELS,
               *with_pixels("pixels[..., ::2, :].repeat(2, axis=-2)"), pattern="copies", words="pixel row"),
    overriding("green plane out of register", _M, *_AT_PIXELS,
               *with_pixels("np.stack([pixels[:, 0], np.roll(pixels[:, 1], COUNT, axis=-1), pixels[:, 2]], axis=1)"),
               probe=PHOTOGRAPH, pattern="warp", words="only in green.*pixels right"),
    overriding("thumbnail never written", _I, *_AT_PIXELS, "preprocess", "done = sound(image)",
               "pixels = done.inputs['pixel_values'].copy()", "pixels.reshape(-1, *pixels.shape[-3:])[-1] = 0.25",
               "done.inputs['pixel_values'] = pixels", "return done", pattern="constant", words="only in tile 12"),
    overriding("one tile's embeddings for all", _I, "placement", "unknown", "embed", "rows = sound(preprocessed)",
               "tiles = rows.reshape(13, -1, rows.shape[-1])", "return tiles[:1].repeat(13, axis=0)", pattern="copies"),
    overriding("positions kept in one byte", _I, "lm_inputs", "unknown",
               *with_input("position_ids", "Increment(old.value % 256)"), pattern="curve", words="modulo 256"),
    overriding("odd features leak into even ones", _I, "lm_inputs", "unknown", "merge",
               "merged = sound(text, prompt)", "merged[..., ::2] += SIZE * merged[..., 1::2]", "return merged",
               pattern="mix", words="32 of 64 columns"),

    Trial("halves of the features turned", _L, "genai", "vision", "unknown", after_output(_VISION, _halves_turned),
          pattern="mix", words="features"),
    Trial("four bits for each feature", _L, "genai", "vision", "unknown", after_output(_VISION, _quantized_by_feature),
          pattern="rounding"),
    Trial("a running sum over the rows", _L, "genai", "vision", "unknown",
          after_output(_VISION, lambda output, _: ops.cum_sum(output, np.int64(1))), pattern="mix", words="rows"),
    Trial("the mean row taken off", _G, "genai", "vision", "embedding_offset", after_output(_VISION, _centred)),
    Trial("the last tokens banned", _L, "genai-sdpa", "logits", "unknown",
          after_output("language", _last_tokens_banned), pattern="constant", words="only in 40 of.*-100"),
    Trial("GELU for SiLU in one layer", _L, "genai-sdpa", "logits", "unknown", graph("language", _another_activation),
          pattern="diffuse", words=r"Gelu.*layers\.1\.mlp"),
    Trial("another scale of attention", _L, "genai-sdpa", "logits", "graph_constant",
          constant("language", _attention_scale, lambda values, site: values * site.random.uniform(1.5, 3))),
]
# fmt: on
