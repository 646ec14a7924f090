"""GOT-OCR 2: one picture of a fixed size. It ships no chat template, since its processor writes the prompt."""

from enabler_utils.prototype.inputs_embedder import InputsEmbedder


class GotOcr2InputsEmbedder(InputsEmbedder):
    # Adjacent images are the pages of one document, and share one pair of tags.
    default_chat_template = (
        "{% if messages[0].role != 'system' %}<|im_start|>system\n"
        "You should follow the instructions carefully and explain your answers in detail.<|im_end|>{% endif %}"
        "{% for message in messages %}<|im_start|>{{ message.role + '\n' }}"
        "{% for part in message.content %}{% if part.type != 'image' %}{{ part.text }}{% else %}"
        "{% if loop.first or loop.previtem.type != 'image' %}<img>{% endif %}<imgpad>"
        "{% if loop.last or loop.nextitem.type != 'image' %}{{ '</img>\n' }}{% endif %}"
        "{% endif %}{% endfor %}<|im_end|>{% endfor %}<|im_start|>{{ 'assistant\n' }}"
    )
