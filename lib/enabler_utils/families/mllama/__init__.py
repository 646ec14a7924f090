"""Llama 3.2 Vision."""

from enabler_utils.models.traits import Family, TensorRule, TorchModules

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
    tensors=(
        TensorRule("*.cross_key*", "first_axis", axis=-2, handed_over_as="*"),
        TensorRule("*.cross_value*", "first_axis", axis=-2, handed_over_as="*"),
    ),
    pixel_scheme="padded to a grid of tiles",
    port="mllama",
)
