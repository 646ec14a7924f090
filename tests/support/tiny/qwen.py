"""The successors of Qwen2-VL, whose own recipe ships with the product."""

from dataclasses import replace

from enabler_utils.families.qwen2_vl.example import IDS, TOKEN_SETTINGS, recipe
from enabler_utils.model.example.recipe import decoder_config

from .parts import HALF, with_video

_ENCODER = {"hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"


def qwen2_vl():
    return recipe()


def qwen2_5_vl():
    base = recipe()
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
        recipe(),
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
        chat_template=with_video(base.chat_template, _VIDEO),
    )
