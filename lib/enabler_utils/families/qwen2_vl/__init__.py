"""Qwen2-VL."""

from enabler_utils.models.traits import PATCHES, Family, InGenAI, TensorRule

IN_GENAI = InGenAI(
    "qwen2vl",
    PATCHES,
    ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    extra_parts=("vision_embeddings_merger",),
    vision_inputs=("hidden_states",),
    position_axes=3,
    functions={
        "target_size": "smart_resize",
        "resize": "create_bicubic_resize",
        "normalize": "create_normalization",
        "preprocess": "patch_preprocess_into_model",
        "patch_positions": "get_rotary_pos_emb",
        "embed": "run_video_image_embeddings_merger",
        "merge": "merge_text_and_video_image_embeddings",
        "get_position_ids": "get_position_ids",
    },
)
TENSORS = (
    TensorRule("vision_embeddings_merger.in.*attention_mask", "square_mask"),
    TensorRule("vision_embeddings_merger.*", videos_first=True),  # only GenAI runs one call for both kinds
)
FAMILY = Family("qwen2_vl", IN_GENAI, tensors=TENSORS)
