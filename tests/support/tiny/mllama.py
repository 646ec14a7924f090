"""Llama 3.2 Vision, whose language model reads images through cross-attention."""

from enabler_utils.models.example.templates import message_content

from .parts import square, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|begin_of_text|>", "<|eot_id|>", "<|finetune_right_pad_id|>")
_IDS = special_ids(*_ENDS, "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>", "<|image|>")

# As in the real model's template, a conversation gets a system header only if none of its parts is an image.
_DATED_HEADER = (
    "{% set seen = namespace(image=false) %}{% for message in messages %}{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}{% set seen.image = true %}{% endif %}{% endfor %}{% endfor %}"
    "{% if not seen.image %}"
    "{{ '<|start_header_id|>system<|end_header_id|>\\n\\nToday is 1 May.<|eot_id|>' }}{% endif %}"
)


def mllama(max_image_tiles=4, image_size=56, patch_size=14, dated_system_header=False):
    counts = range(1, max_image_tiles + 1)
    return Recipe(
        config={
            "model_type": "mllama",
            "image_token_index": _IDS["<|image|>"],
            "text_config": decoder_config(
                _IDS,
                vocab_size=_IDS["<|image|>"],  # as in the real model, the image token has an embedding and no logit
                num_hidden_layers=5,
                cross_attention_layers=[1, 3],
                rope_scaling={"rope_type": "default"},
                **token_settings(_IDS, *_ENDS),
            ),
            "vision_config": {
                "hidden_size": 32,
                "intermediate_size": 64,
                "attention_heads": 2,
                "num_hidden_layers": 3,
                "num_global_layers": 1,
                "intermediate_layers_indices": [0, 2],
                "vision_output_dim": 96,
                "image_size": image_size,
                "patch_size": patch_size,
                "max_num_tiles": max_image_tiles,
                "supported_aspect_ratios": [[a, b] for a in counts for b in counts if a * b <= max_image_tiles],
            },
        },
        special_tokens=_IDS,
        stop_tokens=["<|end_of_text|>", "<|eot_id|>"],
        chat_template=(
            "{{ bos_token }}" + _DATED_HEADER * dated_system_header + "{% for message in messages %}"
            "{{ '<|start_header_id|>' + message['role'] + '<|end_header_id|>\\n\\n' }}"
            + message_content("<|image|>")
            + "{{ '<|eot_id|>' }}{% endfor %}"
            "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}"
        ),
        tokenizer=tokenizer(*_ENDS),
        image_processor=(
            "MllamaImageProcessor",
            {
                "size": square(image_size),
                "max_image_tiles": max_image_tiles,
                "image_mean": [0.48145466, 0.4578275, 0.40821073],
                "image_std": [0.26862954, 0.26130258, 0.27577711],
            },
        ),
        processor=("MllamaProcessor", {}),
        adds_bos=True,
    )
