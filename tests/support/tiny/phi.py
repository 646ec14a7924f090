"""Phi-4 Multimodal as transformers has it, with tiles of the size that GenAI fixes."""

from enabler_utils.models.example.templates import message_content

from .parts import encoder_config, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|endoftext|>", "<|end|>", "<|endoftext|>")
_MEDIA = {"image_token": "<|image|>", "audio_token": "<|audio|>"}


def phi4_multimodal():
    ids = special_ids(*_ENDS[:2], "<|system|>", "<|user|>", "<|assistant|>", *_MEDIA.values())
    widths = ("hidden_size", "intermediate_size", "ext_pw_out_channel", "depthwise_seperable_out_channel")
    return Recipe(
        config={
            "model_type": "phi4_multimodal",
            **decoder_config(ids, **token_settings(ids, *_ENDS)),
            "vision_config": encoder_config(448, 14, image_token_id=ids["<|image|>"]),
            "audio_config": {
                **dict.fromkeys((*widths, "nemo_conv_channels"), 32),
                "num_blocks": 1,
                "num_attention_heads": 2,
                "audio_token_id": ids["<|audio|>"],
            },
        },
        special_tokens=ids,
        stop_tokens=["<|end|>", "<|endoftext|>"],
        chat_template=(
            "{% for message in messages %}{{ '<|' + message['role'] + '|>' }}"
            + message_content("<|image|>")
            + "{{ '<|end|>' }}{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>' }}{% endif %}"
        ),
        tokenizer=("GPT2TokenizerFast", tokenizer(*_ENDS, **_MEDIA)[1]),
        image_processor=("Phi4MultimodalImageProcessorFast", {}),
        processor=("Phi4MultimodalProcessor", {}),
        other_components={"audio_processor": ("Phi4MultimodalFeatureExtractor", {})},
    )
