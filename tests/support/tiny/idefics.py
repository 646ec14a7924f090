"""Idefics3 and SmolVLM: up to 4 x 4 tiles and a global image, as in the real models, at 16 tokens each."""

from dataclasses import replace

from enabler_utils.models.example.templates import message_content

from .parts import HALF, encoder_config, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|im_start|>", "<end_of_utterance>", "<|im_end|>")
_TILE_TAGS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
_IDS = special_ids(*_ENDS, "<global-img>", *_TILE_TAGS, "<fake_token_around_image>", "<image>")
_GEOMETRY = {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 64}, **HALF}


def idefics3():
    return Recipe(
        config={
            "model_type": "idefics3",
            "image_token_id": _IDS["<image>"],
            "pad_token_id": _IDS["<|im_end|>"],
            "scale_factor": 2,
            "text_config": decoder_config(_IDS, model_type="llama", **token_settings(_IDS, *_ENDS)),
            "vision_config": encoder_config(64, 8),
        },
        special_tokens=_IDS,
        stop_tokens=["<end_of_utterance>"],
        chat_template=(
            "{{ '<|im_start|>' }}{% for message in messages %}{{ message['role'] | capitalize }}"
            "{% if message['content'] is not string and message['content'][0]['type'] == 'image' %}{{ ':' }}"
            "{% else %}{{ ': ' }}{% endif %}"
            + message_content("<image>")
            + "{{ '<end_of_utterance>\\n' }}{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:' }}{% endif %}"
        ),
        tokenizer=tokenizer(*_ENDS),
        image_processor=("Idefics3ImageProcessor", _GEOMETRY),
        processor=("Idefics3Processor", {"image_seq_len": 16}),
    )


def smolvlm():
    base = idefics3()
    return replace(
        base,
        config={**base.config, "model_type": "smolvlm"},
        image_processor=("SmolVLMImageProcessor", _GEOMETRY),
        processor=("SmolVLMProcessor", base.processor[1]),
        other_components={"video_processor": ("SmolVLMVideoProcessor", _GEOMETRY)},
    )
