"""VideoChat-Flash."""

from enabler_utils.models.traits import FIXED, NEGATIVE_ID, Family, InGenAI

FAMILY = Family(
    "videochat_flash_qwen",
    InGenAI(
        "videochat_flash",
        FIXED,
        ("<|image_1|>",),
        ("vision_projection",),
        vision_inputs=("hidden_states", "rotary_pos_emb"),
    ),
    placeholder=NEGATIVE_ID,
)
