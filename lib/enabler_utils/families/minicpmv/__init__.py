"""MiniCPM-V."""

from enabler_utils.models.traits import SLICES, Family, InGenAI, TensorRule, TorchModules, TwinSizes, preprocessed_in

FAMILY = Family(
    "minicpmv",
    InGenAI(
        "minicpm",
        SLICES,
        ("<image>", "</image>", "<slice>", "</slice>", "<unk>"),
        extra_parts=("resampler",),
        vision_inputs=("pixel_values", "patch_attention_mask", "position_ids"),
        functions=preprocessed_in(
            "slice_image",
            target_size="find_best_resize",
            normalize="encode",
            patch_positions="prepare_vis_position_ids",
        ),
    ),
    TorchModules(generator="llm"),
    placeholder="<unk>",
    twin=TwinSizes(width=128),  # its resampler has one head for each 128
    tensors=(  # how far a tile is padded depends on which others share the call
        TensorRule("resampler.in.key_padding_mask", "zero_count"),
        TensorRule("resampler.in.pos_embed", "unpadded", axis=1),
    ),
)
