"""Qwen3-VL."""

from dataclasses import replace

from enabler_utils.families import qwen2_vl
from enabler_utils.models.traits import Family, TensorRule

IN_GENAI = replace(
    qwen2_vl.IN_GENAI,
    folder="qwen3_vl",
    extra_parts=("vision_embeddings_merger", "vision_embeddings_pos"),
    extra_language_inputs=("visual_pos_masks", "deepstack_visual_embeds"),
    functions={"embed": "run_video_image_embeddings_merger", "get_inputs_embeds": "get_inputs_embeds"},
    derives_from=qwen2_vl.IN_GENAI,
)
TENSORS = (
    TensorRule("*.deepstack_*", "first_axis", axis=-2, handed_over_as="deepstack"),
    TensorRule("language.in.deepstack_visual_embeds", placed_by="visual_pos_masks"),
    *qwen2_vl.TENSORS,
)
FAMILY = Family("qwen3_vl", IN_GENAI, tensors=TENSORS)
