"""What the defaults of transformers' classes lack to make a working model of a type. Most types need nothing."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Hints:
    like: str | None = None  # the type whose processor it uses, where the library's tables do not say
    config: dict[str, Any] = field(default_factory=dict)  # arguments of the config, before it is made small
    tiny: dict[str, Any] = field(default_factory=dict)  # laid over the small config
    processor: dict[str, Any] = field(default_factory=dict)
    parts: dict[str, dict[str, Any]] = field(default_factory=dict)  # arguments of `image_processor` and the like
    tokenizer: str = "PreTrainedTokenizerFast"
    tokens: dict[str, str] = field(default_factory=dict)  # the tokenizer's named tokens
    ids: dict[str, str] = field(default_factory=dict)  # the tokens whose ids the config holds, by the key's stem
    id_lists: dict[str, list[str]] = field(default_factory=dict)  # the same for keys that hold several
    template: bool | str = True  # a text is what the template writes for a picture
    window: int = 128  # a prompt with a picture passes it. It must hold a picture whose tokens see each other


def _timm(architecture: str, width: int, **arguments: Any) -> dict[str, Any]:
    return {"vision_config": {"architecture": architecture, "hidden_size": width, "model_args": arguments}}


def _square(side: int) -> dict[str, int]:
    return {"height": side, "width": side}


# GenAI writes the markers of its own families' real checkpoints, so the examples of those must have the same.
_GEMMA4 = Hints(
    config={"vision_config": {}},
    tokens={f"{name}_token": f"<|{name}|>" for name in ("audio", "boa", "eoa", "image")}
    | {"boi_token": "<|image>", "eoi_token": "<image|>"},
    template="<|image|>",
)
_LLAMA4_WIDTHS = ("projector_input_dim", "projector_output_dim", "vision_output_dim")
_LLAVA_NEXT = Hints(parts={"image_processor": {"size": {"shortest_edge": 336}, "crop_size": _square(336)}})
_OMNI = Hints(tiny={"vision_start_token_id": 0, "vision_end_token_id": 0})
_MOLMO = {"adapter_config": {"vision_feature_layer": [2, 1]}}
_ROPE = {"rope_type": "default", "rope_theta": 10000.0}
_INDEXER = {"n_heads": 16, "kv_heads": 1, "head_dim": 64, "budget": 128, "compress_ratio": 4}
_SAM = {"num_attention_heads": 1, "global_attn_indexes": [1], "output_channels": 16}  # it attends over 4,096 patches
_CODES = range(32)  # of a picture's tokenizer. They stand for the first tokens of the vocabulary
_DEEPSEEK_OCR = Hints(tiny={"vision_config": {"sam_config": _SAM | {"downsample_channels": [32, 64]}}})

HINTS = {
    "apertus1p5": Hints(
        tiny={"image_token_offset": 0, "audio_token_offset": len(_CODES), "text_config": {"output_vocab_size": None}}
        | {f"{kind}_config": {"codebook_size": len(_CODES)} for kind in ("vision", "audio")},
        parts={"image_processor": {"size": {"min_pixels": 64 * 64, "max_pixels": 192 * 192}}},
    ),
    "chameleon": Hints(
        tiny={
            "vq_config": {"num_embeddings": len(_CODES)},
            "vocabulary_map": {f"IMGIMG{code}Z": code for code in _CODES},
        },
        parts={"image_processor": {"size": {"shortest_edge": 128}, "crop_size": _square(128)}},
    ),
    "cohere_compass": Hints(
        tiny={"text_config": {"rope_parameters": {"full_attention": _ROPE | {"mrope_section": [4, 2, 2]}}}}
    ),
    "cosmos3_omni": Hints(like="qwen3_vl"),
    "deepseek_ocr2": _DEEPSEEK_OCR,
    "dots3_note": Hints(tiny={"audio_config": {"adapter_input_size": 64}}),
    "emu3": Hints(
        tiny={
            "vq_config": {"codebook_size": len(_CODES), "hidden_size": 128},
            "vocabulary_map": {f"<|visual token {code:06}|>": code for code in _CODES},
        },
        parts={"image_processor": {"min_pixels": 48 * 48, "max_pixels": 96 * 96}},
        tokens={"image_token": "<image>", "eol_token": "<|extra_200|>"},
    ),
    "ernie4_5_vl_moe": Hints(
        tiny={"text_config": {"moe_intermediate_size": [64, 32]}}, parts={"video_processor": {"draw_on_frames": False}}
    ),
    "fast_vlm": Hints(
        like="llava",
        tiny=_timm("fastvit_t8", 768, inference_mode=True),
        processor={"patch_size": 32},
    ),
    "fuyu": Hints(tokens={"image_token": "|SPEAKER|"}),
    "gemma3": Hints(
        tiny={"vision_config": {"patch_size": 14}},
        tokens={"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"},
        template="<start_of_image>",
        window=288,
    ),
    "gemma4": _GEMMA4,
    "gemma4_unified": _GEMMA4,
    "glmga": Hints(like="glm4v"),
    "got_ocr2": Hints(
        tiny={"vision_config": _SAM, "image_seq_length": 256},
        parts={"image_processor": {"size": _square(1024)}},
        template=False,
    ),
    "granite4_vision": Hints(
        config={"text_config": {"model_type": "granite4_vision_text"}, "downsample_rate": "4/8"},
        tiny={"deepstack_layer_map": [[-1, 0], [-2, 1]], "spatial_target_layers": [2]}
        | {"vision_feature_select_strategy": "full", "vision_config": {"image_size": 336, "patch_size": 14}},
    ),
    "internvl": Hints(
        tokens={"start_image_token": "<img>", "context_image_token": "<IMG_CONTEXT>", "end_image_token": "</img>"},
        parts={"image_processor": {"max_patches": 12}},
    ),
    "lfm2_vl": Hints(tiny={"text_config": {"layer_types": ["conv", "full_attention", "conv"]}}),
    "llama4": Hints(tiny={"vision_config": {"intermediate_size": 256, **dict.fromkeys(_LLAMA4_WIDTHS, 64)}}),
    "llava_next": _LLAVA_NEXT,
    "llava_next_video": replace(_LLAVA_NEXT, tokenizer="LlamaTokenizerFast"),
    "molmo2": Hints(tiny=_MOLMO, ids={"image_patch": "<im_patch>"}),
    "molmo3": Hints(tiny=_MOLMO),
    "muse_glimmer": Hints(template="<|patch|>"),
    "ovis2": Hints(
        id_lists={"visual_indicator_token_ids": ["<IMG_START>", "<IMG_GRID>", "<IMG_COL>", "<IMG_ROW>", "<IMG_END>"]}
    ),
    "paligemma": Hints(parts={"image_processor": {"image_seq_length": 256}}, template=False),
    "perception_lm": Hints(
        tiny={"projector_pooling_ratio": 2}
        | _timm("vit_pe_core_tiny_patch16_384", 64, embed_dim=64, depth=2, num_heads=4, img_size=448, global_pool=""),
        processor={"patch_size": 16},
    ),
    "pp_chart2table": Hints(tiny={"vision_config": _SAM}, ids={"image": "<imgpad>"}, template="<imgpad>" * 256),
    "qwen2_5_omni_thinker": _OMNI,
    "qwen2_vl": Hints(tiny={"vision_config": {"hidden_size": 64}}),
    "qwen3_omni_moe_thinker": _OMNI,
    "qwen4_exp": Hints(tiny={"text_config": {f"indexer_{key}": value for key, value in _INDEXER.items()}}),
    "unlimited_ocr": _DEEPSEEK_OCR,
}
