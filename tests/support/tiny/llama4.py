"""Llama 4, whose processor normalises pixels in bf16."""

from enabler_utils.models.example.templates import message_content

from .parts import encoder_config, square, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|begin_of_text|>", "<|eot|>", "<|finetune_right_pad|>")
_IMAGE = ("<|image_start|>", "<|image_end|>", "<|tile_x_separator|>", "<|tile_y_separator|>", "<|image|>", "<|patch|>")
_IDS = special_ids(*_ENDS, "<|header_start|>", "<|header_end|>", *_IMAGE)


def llama4(side=56):
    return Recipe(
        config={
            "model_type": "llama4",
            "boi_token_index": _IDS["<|image_start|>"],
            "eoi_token_index": _IDS["<|image_end|>"],
            "image_token_index": _IDS["<|patch|>"],
            "text_config": decoder_config(
                _IDS, head_dim=16, intermediate_size_mlp=128, num_local_experts=2, **token_settings(_IDS, *_ENDS)
            ),
            "vision_config": encoder_config(
                side, 14, intermediate_size=128, projector_input_dim=64, projector_output_dim=64, vision_output_dim=64
            ),
        },
        special_tokens=_IDS,
        stop_tokens=["<|eot|>"],
        chat_template=(
            "{{ bos_token }}{% for message in messages %}"
            "{{ '<|header_start|>' + message['role'] + '<|header_end|>\\n\\n' }}"
            + message_content("<|image|>")
            + "{{ '<|eot|>' }}{% endfor %}"
            "{% if add_generation_prompt %}{{ '<|header_start|>assistant<|header_end|>\\n\\n' }}{% endif %}"
        ),
        tokenizer=tokenizer(*_ENDS),
        image_processor=("Llama4ImageProcessorFast", {"size": square(side), "max_patches": 4}),
        processor=("Llama4Processor", {"patch_size": 14}),
        adds_bos=True,
    )
