"""The traits of the families in GenAI 2026.4, against which a new model is ranked.

This says what each family looks like. Whether GenAI runs a given model is learned from the installed GenAI.
"""

from dataclasses import dataclass, replace

FIXED = "one image of fixed size"
TILES = "tiles of fixed size"
VARIABLE = "images of variable size"
PATCHES = "a sequence of patches"

STANDARD_PARTS = ("language", "text_embeddings", "vision_embeddings")
STANDARD_INPUTS = ("inputs_embeds", "attention_mask", "position_ids", "beam_idx")


@dataclass(frozen=True)
class GenAIFamily:
    model_type: str
    folder: str  # in src/cpp/src/visual_language
    preprocessing: str
    image_tokens: tuple[str, ...]
    extra_parts: tuple[str, ...] = ()
    extra_language_inputs: tuple[str, ...] = ()
    vision_inputs: tuple[str, ...] = ("pixel_values",)
    position_axes: int = 1


_GEMMA_TOKENS = ("<start_of_image>", "<image_soft_token>", "<end_of_image>")
_PER_LAYER = ("text_embeddings_per_layer",), ("per_layer_inputs",)
_QWEN2 = GenAIFamily(
    "qwen2_vl",
    "qwen2vl",
    PATCHES,
    ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    extra_parts=("vision_embeddings_merger",),
    vision_inputs=("hidden_states",),
    position_axes=3,
)
_QWEN3 = replace(_QWEN2, extra_parts=("vision_embeddings_merger", "vision_embeddings_pos"))

# Simpler families come first, and win a tie.
GENAI_FAMILIES = (
    GenAIFamily("llava", "llava", FIXED, ("<image>",)),
    GenAIFamily("llava_next", "llava_next", TILES, ("<image>",)),
    GenAIFamily("internvl_chat", "internvl_chat", TILES, ("<img>", "<IMG_CONTEXT>", "</img>")),
    GenAIFamily("llava-qwen2", "nanollava", FIXED, ("<image>",), vision_inputs=("images",)),
    GenAIFamily(
        "llava_next_video", "llava_next_video", TILES, ("<image>",), ("multi_modal_projector", "vision_resampler")
    ),
    GenAIFamily(
        "minicpmv",
        "minicpm",
        TILES,
        ("<image>", "</image>", "<slice>", "</slice>", "<unk>"),
        extra_parts=("resampler",),
        vision_inputs=("pixel_values", "patch_attention_mask", "position_ids"),
    ),
    GenAIFamily("phi3_v", "phi3_vision", TILES, ("<|image_1|>",), ("vision_projection",)),
    GenAIFamily(
        "phi4mm",
        "phi4mm",
        TILES,
        ("<|image_1|>",),
        extra_parts=("vision_projection",),
        vision_inputs=("pixel_values", "patch_attention_mask", "patch_position_ids"),
    ),
    GenAIFamily("gemma3", "gemma3", FIXED, _GEMMA_TOKENS, extra_language_inputs=("token_type_ids",)),
    GenAIFamily("gemma3n", "gemma3n", FIXED, _GEMMA_TOKENS, *_PER_LAYER),
    GenAIFamily(
        "gemma4",
        "gemma4",
        PATCHES,
        ("<|image>", "<|image|>", "<image|>"),
        *_PER_LAYER,
        vision_inputs=("pixel_values", "image_position_ids"),
    ),
    _QWEN2,
    replace(_QWEN2, model_type="qwen2_5_vl", folder="qwen2_5_vl"),
    replace(
        _QWEN3,
        model_type="qwen3_vl",
        folder="qwen3_vl",
        extra_language_inputs=("visual_pos_masks", "deepstack_visual_embeds"),
    ),
    replace(_QWEN3, model_type="qwen3_5", folder="qwen3_5", position_axes=4),
)
