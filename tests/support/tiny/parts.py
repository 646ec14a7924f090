"""Settings that several recipes share."""

HALF = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}


def encoder_config(image_size, patch_size, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return {**sizes, "image_size": image_size, "patch_size": patch_size, **settings}


def tokenizer(bos, eos, pad, **named_tokens):
    extra = {"extra_special_tokens": named_tokens} if named_tokens else {}
    return "PreTrainedTokenizerFast", {"bos_token": bos, "eos_token": eos, "pad_token": pad, **extra}


def token_settings(ids, bos, eos, pad):
    return {"bos_token_id": ids[bos], "eos_token_id": ids[eos], "pad_token_id": ids[pad]}


def square(side):
    return {"height": side, "width": side}


def with_video(template, video):
    """The chat template with a branch for a message's videos."""
    text = "{% elif part['type'] == 'text' %}"
    return template.replace(text, "{% elif part['type'] == 'video' %}{{ " + repr(video) + " }}" + text)
