"""Llama 3.2 Vision."""

from enabler_utils.models.traits import Family, TorchModules

FAMILY = Family(
    "mllama",
    torch_modules=TorchModules(
        projector=(),
        model_inputs=("attention_mask", "cross_attention_mask"),
        handed_over={
            r".*layers\.(\d+)\.cross_attn\.k_norm": r"cross_key.\1",
            r".*layers\.(\d+)\.cross_attn\.v_proj": r"cross_value.\1",
        },
    ),
    pixel_scheme="padded to a grid of tiles",
    port="mllama",
)
