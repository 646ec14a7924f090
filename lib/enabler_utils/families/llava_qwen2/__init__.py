"""nanoLLaVA. Its prompt has one placeholder for each image, which the model itself widens."""

from enabler_utils.models.traits import FIXED, NEGATIVE_ID, Family, InGenAI, TorchModules, TwinSizes, preprocessed_in

FAMILY = Family(
    "llava-qwen2",
    InGenAI(
        "nanollava",
        FIXED,
        ("<image>",),
        vision_inputs=("images",),
        functions=preprocessed_in("preprocess_clip_image_nanollava", merge="merge_text_and_image_embeddings_nanollava"),
    ),
    TorchModules(projector=("mm_projector",), language_inputs=("attention_mask",), model_inputs=()),
    placeholder=NEGATIVE_ID,
    twin=TwinSizes(kept=("mm_hidden_size",)),
)
