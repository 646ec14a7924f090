"""The Gemma families, each with a sliding window that an ordinary prompt exceeds."""

from dataclasses import replace

from enabler_utils.models.example.templates import message_content

from .parts import HALF, encoder_config, square, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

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


def gemma3n():
    audio = {"boa_token": "<start_of_audio>", "eoa_token": "<end_of_audio>", "audio_token": "<audio_soft_token>"}
    # As in the real model, the last ids belong to the vision and audio embedders, two each.
    embedded = ["<end_of_image>", "<image_soft_token>", "<end_of_audio>", "<audio_soft_token>"]
    ids = special_ids(*_ENDS, *_TURNS, "<start_of_image>", "<start_of_audio>", *embedded)
    return Recipe(
        config={
            "model_type": "gemma3n",
            **{f"{name}_id": ids[token] for name, token in {**_IMAGE, **audio}.items()},
            "vision_soft_tokens_per_image": 16,
            "tie_word_embeddings": False,
            "text_config": _per_layer_decoder(
                ids, vocab_size_per_layer_input=ids["<end_of_image>"], laurel_rank=8, altup_num_inputs=2
            ),
            "vision_config": {
                "vocab_offset": ids["<end_of_image>"],
                "vocab_size": 2,
                "model_args": {"channel_multiplier": 0.02, "msfa_output_resolution": 4},
            },
            "audio_config": {
                "vocab_offset": ids["<end_of_audio>"],
                "vocab_size": 2,
                "hidden_size": 32,
                "conf_num_hidden_layers": 1,
            },
        },
        special_tokens=ids,
        stop_tokens=["<eos>", "<end_of_turn>"],
        chat_template=_template("<image_soft_token>", *_TURNS),
        tokenizer=tokenizer(*_ENDS, **_IMAGE, **audio),
        image_processor=("SiglipImageProcessor", {"size": square(128), "resample": 2, "do_normalize": False, **HALF}),
        processor=("Gemma3nProcessor", {"image_seq_length": 16}),
        other_components={"feature_extractor": ("Gemma3nAudioFeatureExtractor", {})},
        adds_bos=True,
    )


def gemma4(bidirectional=False):
    """In the larger models, the tokens of an image see each other."""
    seeing = {"use_bidirectional_attention": "vision"} if bidirectional else {}
    image = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    audio = dict.fromkeys(("audio_token", "boa_token", "eoa_token"), "<|audio|>")  # its processor insists on them
    ids = special_ids(*_ENDS, "<|turn>", "<turn|>", *image.values(), "<|audio|>", "<|video|>")
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 16}
    return Recipe(
        config={
            "model_type": "gemma4",
            **{f"{name}_id": ids[token] for name, token in image.items()},
            "audio_token_id": ids["<|audio|>"],
            "video_token_id": ids["<|video|>"],
            "tie_word_embeddings": False,
            "text_config": _per_layer_decoder(
                ids, vocab_size_per_layer_input=ids["<|video|>"] + 1, global_head_dim=32, **seeing
            ),
            "vision_config": {
                **vision,
                "num_attention_heads": 2,
                "num_key_value_heads": 2,
                "position_embedding_size": 256,
            },
        },
        special_tokens=ids,
        stop_tokens=["<eos>", "<turn|>"],
        chat_template=_template("<|image|>", "<|turn>", "<turn|>"),
        tokenizer=tokenizer(*_ENDS, **image, **audio),
        image_processor=("Gemma4ImageProcessor", {"max_soft_tokens": 70}),
        processor=("Gemma4Processor", {"image_seq_length": 70}),
        other_components={
            "feature_extractor": ("Gemma4AudioFeatureExtractor", {}),
            "video_processor": ("Gemma4VideoProcessor", {}),
        },
    )


def gemma4_unified():
    base = gemma4()
    return replace(
        base,
        config={
            **base.config,
            "model_type": "gemma4_unified",
            "text_config": _decoder(base.special_tokens, 32, layer_types=_LAYERS, global_head_dim=32),
            "vision_config": {"mm_embed_dim": 64, "output_proj_dims": 64},
        },
        image_processor=("Gemma4UnifiedImageProcessor", base.image_processor[1]),
        processor=("Gemma4UnifiedProcessor", base.processor[1]),
        other_components={
            "feature_extractor": ("Gemma4UnifiedAudioFeatureExtractor", {}),
            "video_processor": ("Gemma4UnifiedVideoProcessor", {}),
        },
    )


def _per_layer_decoder(ids, **settings):
    """Four layers with inputs of their own, of which the last two reuse the caches of the first two."""
    layers = {"num_hidden_layers": 4, "layer_types": _LAYERS * 2, "num_kv_shared_layers": 2}
    return _decoder(ids, 32, hidden_size_per_layer_input=16, **layers, **settings)
