"""GOT-OCR2. Its processor always writes 256 placeholders, which fixes the image at 1024 pixels."""

from .parts import encoder_config, square, token_settings, tokenizer
from .recipe import Recipe, decoder_config, special_ids

_ENDS = ("<|endoftext|>", "<|im_end|>", "<|endoftext|>")
_IDS = special_ids("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<img>", "</img>", "<imgpad>")


def got_ocr2():
    vision = encoder_config(1024, 16, num_attention_heads=1, mlp_dim=64, output_channels=32, global_attn_indexes=[1])
    return Recipe(
        config={
            "model_type": "got_ocr2",
            "image_token_index": _IDS["<imgpad>"],
            "image_seq_length": 256,
            "tie_word_embeddings": False,
            "text_config": decoder_config(_IDS, model_type="qwen2", **token_settings(_IDS, *_ENDS)),
            "vision_config": vision,
        },
        special_tokens=_IDS,
        stop_tokens=["<|im_end|>"],
        chat_template=None,  # the real model has none either
        tokenizer=tokenizer(*_ENDS),
        image_processor=("GotOcr2ImageProcessor", {"size": square(1024)}),
        processor=("GotOcr2Processor", {}),
    )
