"""InternVL."""

from enabler_utils.models.traits import TILES, Family, InGenAI, TorchModules, preprocessed_in

START, PLACEHOLDER, END = "<img>", "<IMG_CONTEXT>", "</img>"
FAMILY = Family(
    "internvl_chat",
    InGenAI(
        "internvl_chat",
        TILES,
        (START, PLACEHOLDER, END),
        functions=preprocessed_in(
            "split_image_internvl",
            normalize="get_pixel_values_internvl",
            merge="merge_text_and_image_embeddings_internvl",
        ),
    ),
    TorchModules(generator="language_model"),
    placeholder=PLACEHOLDER,
)
