"""Which PyTorch modules stand for the sub-models of an export, as data. The default fits most families."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TorchModules:
    """Module names, most likely first. A model that has none of them is simply not observed there."""

    encoder: tuple[str, ...] = ("vision_tower", "vision_model", "visual", "vision_encoder", "vpm")
    projector: tuple[str, ...] = ("multi_modal_projector", "connector", "embed_vision", "mlp1", "resampler", "visual")
    encoder_inputs: tuple[str, ...] = ("patch_attention_mask", "aspect_ratio_ids", "aspect_ratio_mask")
    language_inputs: tuple[str, ...] = ("visual_pos_masks", "deepstack_visual_embeds", "per_layer_inputs")
    model_inputs: tuple[str, ...] = ("attention_mask", "token_type_ids")  # read before the model turns them into masks
    # Modules whose output leaves the export's vision model and enters its language model, and its name there.
    handed_over: dict[str, str] = field(default_factory=dict)


FAMILIES = {
    "mllama": TorchModules(
        projector=(),
        model_inputs=("attention_mask", "cross_attention_mask"),
        handed_over={
            r".*layers\.(\d+)\.cross_attn\.k_norm": r"cross_key.\1",
            r".*layers\.(\d+)\.cross_attn\.v_proj": r"cross_value.\1",
        },
    ),
}
