"""The weightless description of a tiny checkpoint, and the parts that families share."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Each component is the name of a transformers class, with its arguments."""

    config: dict[str, Any]
    special_tokens: dict[str, int]
    stop_tokens: list[str]
    chat_template: str | None
    tokenizer: tuple[str, dict[str, Any]]
    image_processor: tuple[str, dict[str, Any]]
    processor: tuple[str, dict[str, Any]]
    other_components: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    adds_bos: bool = False
    dtype: str = "float32"


def decoder_config(special_tokens: dict[str, int], **settings: Any) -> dict[str, Any]:
    return {
        "vocab_size": max(special_tokens.values()) + 1,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,  # a head of 16 is the smallest that paged attention takes
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": False,
        **settings,
    }


def message_content(image: str, text_filter: str = "", video: str = "") -> str:
    """Jinja for a message's content, which transformers passes as a list of parts and GenAI as a string."""
    return (
        "{% if message['content'] is string %}{{ message['content']" + text_filter + " }}"
        "{% else %}{% for part in message['content'] %}"
        "{% if part['type'] == 'image' %}{{ "
        + repr(image)
        + " }}"
        + ("{% elif part['type'] == 'video' %}{{ " + repr(video) + " }}") * bool(video)
        + "{% elif part['type'] == 'text' %}{{ part['text']"
        + text_filter
        + " }}{% endif %}"
        "{% endfor %}{% endif %}"
    )


def chat_ml(image: str, video: str = "") -> str:
    """The chat template of Qwen and its relatives."""
    return (
        "{% if messages[0]['role'] != 'system' %}"
        "{{ '<|im_start|>system\\nYou describe pictures.<|im_end|>\\n' }}{% endif %}"
        "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}"
        + message_content(image, video=video)
        + "{{ '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
