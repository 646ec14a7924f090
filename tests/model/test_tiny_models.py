"""The tiny models that other tests rely on are real enough for the real GenAI."""

import numpy as np
import openvino
import openvino_genai
import pytest

from enabler_utils.models.source import resolve_model
from support import tiny

IN_GENAI = ["llava", "llava_next", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma3", "gemma3n", "gemma4"]


def families(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in tiny.SLOW)) for name in names]


@pytest.mark.parametrize("name", families(tiny.RECIPES))
def test_each_family_exports_to_a_complete_ir(name):
    source = resolve_model(str(tiny.export(name)))
    assert (source.kind, source.files.model_type) == ("ir", name)
    assert source.files.image_token
    assert source.files.stop_ids


@pytest.mark.parametrize("backend", ["PA", "SDPA"])
@pytest.mark.parametrize("name", families(IN_GENAI))
def test_genai_answers_depend_on_the_image(name, backend):
    pipeline = openvino_genai.VLMPipeline(tiny.export(name), "CPU", ATTENTION_BACKEND=backend)
    dark = np.random.default_rng(0).integers(0, 100, (1, 90, 130, 3), dtype=np.uint8)
    first, second = (
        pipeline.generate("Describe the image.", images=[openvino.Tensor(pixels)], max_new_tokens=8).texts[0]
        for pixels in (dark, 255 - dark)
    )
    assert first.strip()
    assert first != second


def test_qwen2_vl_has_the_real_geometry():
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(tiny.checkpoint("qwen2_vl"))
    batch = processor(images=[np.zeros((350, 350, 3), np.uint8)], text="<|image_pad|>")
    assert len(batch["input_ids"][0]) == 144
