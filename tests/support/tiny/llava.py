"""LLaVA and its relatives."""

from dataclasses import replace

from enabler_utils.models.example.templates import message_content

from .parts import encoder_config, square, token_settings, tokenizer, with_video
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<s>", "</s>", "<pad>")
_CLIP_TOKENS = {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
_LARGE = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 8, "tie_word_embeddings": True}
_GRIDS = ((1, 2), (2, 1), (2, 2), (3, 1), (1, 3))


def llava(side=112, large=False):
    """A `large` one has 25 million parameters, and ties its head to its embeddings."""
    ids = special_ids(*_ENDS, "<image>")
    return Recipe(
        config={
            "model_type": "llava",
            "image_token_index": ids["<image>"],
            "image_seq_length": (side // 14) ** 2,
            "tie_word_embeddings": large,
            "text_config": decoder_config(ids, model_type="llama", **token_settings(ids, *_ENDS))
            | (_LARGE if large else {}),
            "vision_config": encoder_config(side, 14, model_type="clip_vision_model", num_hidden_layers=3),
        },
        special_tokens=ids,
        stop_tokens=["</s>"],
        chat_template=(
            "{{ bos_token }}{% for message in messages %}{{ message['role'] | upper }}{{ ': ' }}"
            + message_content("<image>\n")
            + "{{ ' ' }}{% endfor %}{% if add_generation_prompt %}{{ 'ASSISTANT:' }}{% endif %}"
        ),
        tokenizer=tokenizer(*_ENDS, image_token="<image>"),
        image_processor=("CLIPImageProcessor", {"size": {"shortest_edge": side}, "crop_size": square(side)}),
        processor=("LlavaProcessor", _CLIP_TOKENS),
        adds_bos=True,
    )


def llava_next(side=56):
    base = llava(side)
    grids = {"image_grid_pinpoints": [[side * rows, side * columns] for rows, columns in _GRIDS]}
    return replace(
        base,
        config={**base.config, "model_type": "llava_next", **grids},
        image_processor=("LlavaNextImageProcessor", {**base.image_processor[1], **grids}),
        processor=("LlavaNextProcessor", _CLIP_TOKENS),
    )


def llava_next_video(side=56):
    base = llava_next(side)
    ids = special_ids(*base.special_tokens, "<video>")
    _, tokens = tokenizer(*_ENDS, image_token="<image>", video_token="<video>")
    frames = {name: base.image_processor[1][name] for name in ("size", "crop_size")}
    return replace(
        base,
        config={
            **base.config,
            "model_type": "llava_next_video",
            "video_token_index": ids["<video>"],
            "text_config": {**base.config["text_config"], "vocab_size": ids["<video>"] + 1},
        },
        special_tokens=ids,
        chat_template=with_video(base.chat_template, "<video>\n"),
        tokenizer=("LlamaTokenizerFast", {**tokens, "unk_token": None, "legacy": False}),  # the processor insists
        processor=("LlavaNextVideoProcessor", _CLIP_TOKENS),
        other_components={"video_processor": ("LlavaNextVideoVideoProcessor", frames)},
    )


def mistral3():
    ids = special_ids(*_ENDS, "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]")
    return Recipe(
        config={
            "model_type": "mistral3",
            "image_token_index": ids["[IMG]"],
            "spatial_merge_size": 2,
            "tie_word_embeddings": False,
            "text_config": decoder_config(
                ids, model_type="mistral", head_dim=16, sliding_window=None, **token_settings(ids, *_ENDS)
            ),
            "vision_config": encoder_config(224, 14, model_type="pixtral", head_dim=16),
        },
        special_tokens=ids,
        stop_tokens=["</s>"],
        chat_template=(
            "{{ bos_token }}{% for message in messages %}"
            "{% if message['role'] != 'assistant' %}{{ '[INST]' }}{% endif %}"
            + message_content("[IMG]")
            + "{{ eos_token if message['role'] == 'assistant' else '[/INST]' }}{% endfor %}"
        ),
        tokenizer=tokenizer(*_ENDS),
        image_processor=("PixtralImageProcessor", {"size": {"longest_edge": 224}, "patch_size": square(14)}),
        processor=("PixtralProcessor", {"patch_size": 14, "spatial_merge_size": 2}),
        adds_bos=True,
    )
