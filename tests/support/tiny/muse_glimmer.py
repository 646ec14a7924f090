"""Muse Glimmer."""

from enabler_utils.models.example.templates import message_content

from .parts import token_settings, tokenizer, with_video
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|begin_of_text|>", "<|eot|>", "<|pad|>")
_IMAGE = ("<|image_start|>", "<|image_end|>", "<|patch|>", "<|image|>")
_VIDEO = ("<|vid_start|>", "<|vid_end|>", "<|vid_frame_separator|>", "<|video|>")


def muse_glimmer():
    ids = special_ids(*_ENDS, "<|start|>", "<|message|>", *_IMAGE, *_VIDEO)
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    template = (
        "{{ bos_token }}{% for message in messages %}{{ '<|start|>' + message['role'] + '<|message|>' }}"
        + message_content("<|patch|>")
        + "{{ '<|eot|>' }}{% endfor %}{% if add_generation_prompt %}{{ '<|start|>assistant<|message|>' }}{% endif %}"
    )
    return Recipe(
        config={
            "model_type": "muse_glimmer",
            "image_token_id": ids["<|patch|>"],
            "video_token_id": ids["<|video|>"],
            "out_hidden_size": 128,
            "projector_hidden_size": 64,
            "text_config": decoder_config(ids, head_dim=16, sliding_window=32, **token_settings(ids, *_ENDS)),
            "vision_config": {**vision, "pos_emb_height": 8, "pos_emb_width": 8},
        },
        special_tokens=ids,
        stop_tokens=["<|eot|>"],
        chat_template=with_video(template, "<|video|>"),
        tokenizer=tokenizer(*_ENDS),
        image_processor=("MuseGlimmerImageProcessor", {"max_image_tokens": 256}),
        processor=("MuseGlimmerProcessor", {}),
        other_components={"video_processor": ("MuseGlimmerVideoProcessor", {"return_metadata": True})},
    )
