"""The Gemma families, each with a sliding window that an ordinary prompt exceeds."""

from enabler_utils.model.example.recipe import Recipe, decoder_config, message_content
from enabler_utils.model.example.vocabulary import special_ids

from .parts import HALF, encoder_config, square, token_settings, tokenizer

_ENDS = ("<bos>", "<eos>", "<pad>")
_TURNS = ("<start_of_turn>", "<end_of_turn>")
_IMAGE = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
_LAYERS = ["sliding_attention", "full_attention"]


def _template(image, start, end):
    return (
        "{{ bos_token }}{% for message in messages %}"
        "{{ '"
        + start
        + "' + ('model' if message['role'] == 'assistant' else message['role']) + '\\n' }}"
        + message_content(image, " | trim")
        + "{{ '"
        + end
        + "\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '"
        + start
        + "model\\n' }}{% endif %}"
    )


def _decoder(ids, sliding_window, **settings):
    return decoder_config(ids, head_dim=16, sliding_window=sliding_window, **token_settings(ids, *_ENDS), **settings)


def gemma3(sliding_window=32):
    ids = special_ids(*_ENDS, *_TURNS, *_IMAGE.values())
    return Recipe(
        config={
            "model_type": "gemma3",
            **{f"{name}_index": ids[token] for name, token in _IMAGE.items()},
            "mm_tokens_per_image": 16,
            "tie_word_embeddings": False,
            "text_config": _decoder(ids, sliding_window, layer_types=_LAYERS, query_pre_attn_scalar=16),
            "vision_config": encoder_config(112, 14, vision_use_head=False),
        },
        special_tokens=ids,
        stop_tokens=["<eos>", "<end_of_turn>"],
        chat_template=_template("<start_of_image>", *_TURNS),
        tokenizer=tokenizer(*_ENDS, **_IMAGE),
        image_processor=("Gemma3ImageProcessor", {"size": square(112), "resample": 2, **HALF}),
        processor=("Gemma3Processor", {"image_seq_length": 16}),
        adds_bos=True,
    )


def gemma3n(): ...
def gemma4(): ...
