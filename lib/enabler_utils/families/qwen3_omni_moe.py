"""Qwen3-Omni. Only its thinker, which reads images and writes text, is compared."""

from dataclasses import replace

from enabler_utils.families import qwen3_vl
from enabler_utils.models.traits import Family, TorchModules

FAMILY = Family(
    "qwen3_omni_moe",
    replace(
        qwen3_vl.IN_GENAI,
        folder="qwen3_omni",
        extra_parts=("vision_embeddings_pos", "audio_encoder"),
        vision_inputs=("hidden_states", "pos_embeds", "attention_mask", "rotary_pos_emb"),
        position_axes=4,
        functions={},
        derives_from=None,
    ),
    TorchModules(generator="thinker"),
    tensors=qwen3_vl.TENSORS,
    max_transformers="5.2.99",  # optimum-intel tells a decode step by `cache_position`, which 5.5 no longer passes
)
