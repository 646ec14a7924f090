"""A tiny Qwen2-VL with the real image geometry: patches of 14 pixels, merged two by two."""

from enabler_utils.models.example.recipe import Recipe, chat_ml, decoder_config
from enabler_utils.models.example.vocabulary import special_ids

IDS = special_ids(
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
TOKEN_SETTINGS = {
    "bos_token_id": IDS["<|endoftext|>"],
    "eos_token_id": IDS["<|im_end|>"],
    "vision_start_token_id": IDS["<|vision_start|>"],
    "vision_end_token_id": IDS["<|vision_end|>"],
    "image_token_id": IDS["<|image_pad|>"],
    "video_token_id": IDS["<|video_pad|>"],
}


def recipe() -> Recipe:
    return Recipe(
        config={
            "model_type": "qwen2_vl",
            **decoder_config(IDS, rope_theta=10000.0, rope_scaling={"type": "mrope", "mrope_section": [2, 3, 3]}),
            **TOKEN_SETTINGS,
            "vision_config": {"depth": 2, "embed_dim": 32, "hidden_size": 64, "num_heads": 2, "mlp_ratio": 2},
        },
        special_tokens=IDS,
        stop_tokens=["<|im_end|>", "<|endoftext|>"],
        chat_template=chat_ml(
            "<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>"
        ),
        tokenizer=("Qwen2TokenizerFast", {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "unk_token": None}),
        image_processor=("Qwen2VLImageProcessor", {"min_pixels": 56 * 56, "max_pixels": 28 * 28 * 1280}),
        processor=("Qwen2VLProcessor", {}),
        other_components={"video_processor": ("Qwen2VLVideoProcessor", {})},
    )
