"""Qwen2-VL and its successors, with the real image geometry."""

from dataclasses import replace

from enabler_utils.models.example.templates import chat_ml

from .parts import HALF
from .recipe import Recipe, decoder_config, special_ids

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
_ENCODER = {"hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def qwen2_vl():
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


def qwen2_5_vl():
    base = qwen2_vl()
    vision = {**_ENCODER, "depth": 2, "window_size": 112, "fullatt_block_indexes": [1], "tokens_per_second": 2}
    return replace(
        base,
        config={**base.config, "model_type": "qwen2_5_vl", "vision_config": vision},
        processor=("Qwen2_5_VLProcessor", {}),
    )


def qwen3_vl():
    rope = {"rope_type": "default", "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    geometry = {"patch_size": 16, "size": {"shortest_edge": 64 * 64, "longest_edge": 1024 * 1024}, **HALF}
    return replace(
        qwen2_vl(),
        config={
            "model_type": "qwen3_vl",
            **TOKEN_SETTINGS,
            "text_config": decoder_config(IDS, num_hidden_layers=3, head_dim=16, rope_theta=10000.0, rope_scaling=rope),
            "vision_config": {
                **_ENCODER,
                "depth": 3,
                "deepstack_visual_indexes": [0, 1],
                "num_position_embeddings": 64,
            },
        },
        image_processor=("Qwen2VLImageProcessorFast", geometry),
        processor=("Qwen3VLProcessor", {}),
        other_components={"video_processor": ("Qwen3VLVideoProcessor", geometry)},
    )


def qwen3_5():
    return _hybrid("qwen3_5")


def qwen3_5_moe():
    return _hybrid("qwen3_5_moe", **_EXPERTS, shared_expert_intermediate_size=32)


def _hybrid(model_type, **settings):
    """One layer of linear attention, whose state is not a cache of keys and values, and one of full attention."""
    base = qwen3_vl()
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    linear = {"key_head_dim": 16, "value_head_dim": 16, "num_key_heads": 2, "num_value_heads": 4}
    decoder = decoder_config(
        IDS,
        head_dim=32,
        layer_types=["linear_attention", "full_attention"],
        rope_parameters={**rope, "partial_rotary_factor": 0.25},
        **{f"linear_{name}": size for name, size in linear.items()},
        **settings,
    )
    return replace(
        base,
        config={
            **base.config,
            "model_type": model_type,
            "text_config": decoder,
            "vision_config": {**_ENCODER, "depth": 2, "num_position_embeddings": 64},
        },
    )


def qwen3_omni_moe():
    """With a talker, which optimum-intel cannot leave out."""
    base = qwen3_vl()
    sound = {"audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>", "audio_token": "<|audio_pad|>"}
    sight = {"vision_bos_token": "<|vision_start|>", "vision_eos_token": "<|vision_end|>"}
    named = {**sound, **sight, "image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    ids = special_ids(*IDS, *sound.values())
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
    decoder = decoder_config(ids, head_dim=16, rope_parameters=rope, **_EXPERTS)
    voice = decoder_config(ids, head_dim=16, num_hidden_layers=1)
    hearing = {"d_model": 32, "encoder_ffn_dim": 32, "encoder_layers": 1, "encoder_attention_heads": 2}
    waves = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "decoder_dim": 16}
    return replace(
        base,
        config={
            "model_type": "qwen3_omni_moe",
            "thinker_config": {
                **TOKEN_SETTINGS,
                "audio_token_id": ids["<|audio_pad|>"],
                "audio_start_token_id": ids["<|audio_start|>"],
                "text_config": {**decoder, "num_hidden_layers": 3},
                "vision_config": base.config["vision_config"],
                "audio_config": {**hearing, "output_dim": 64, "downsample_hidden_size": 8},
            },
            "talker_config": {
                "text_config": {**decoder, "num_hidden_layers": 1, "shared_expert_intermediate_size": 32},
                "code_predictor_config": {**voice, "num_code_groups": 2},
                "num_code_groups": 2,
                "thinker_hidden_size": 64,
                "accept_hidden_layer": 1,
                "spatial_merge_size": 2,
                "speaker_id": {"ethan": 1},
            },
            "code2wav_config": {
                **waves,
                "num_attention_heads": 2,
                "num_key_value_heads": 2,
                "num_quantizers": 2,
                "upsample_rates": [2],
                "upsampling_ratios": [2],
            },
        },
        special_tokens=ids,
        tokenizer=(base.tokenizer[0], {**base.tokenizer[1], "extra_special_tokens": named}),
        processor=("Qwen3OmniMoeProcessor", {}),
        other_components={
            "video_processor": ("Qwen2VLVideoProcessor", base.image_processor[1]),
            "feature_extractor": ("WhisperFeatureExtractor", {"feature_size": 128}),
        },
    )
