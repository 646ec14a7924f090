"""Qwen2.5-VL."""

from dataclasses import replace

from enabler_utils.families import qwen2_vl
from enabler_utils.models.traits import Family, TensorRule

FAMILY = Family(
    "qwen2_5_vl",
    replace(
        qwen2_vl.IN_GENAI,
        folder="qwen2_5_vl",
        functions={"embed": "run_video_image_embeddings_merger"},
        derives_from=qwen2_vl.IN_GENAI,
    ),
    tensors=(TensorRule("*.in.window_index", "indices"), *qwen2_vl.TENSORS),
)
