"""GOT-OCR 2: one picture of a fixed size. It ships no chat template, since its processor writes the prompt."""

from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import EncodedImage


class GotOcr2InputsEmbedder(InputsEmbedder):
    traits = frozenset({"size", "image_seq_length"})
    default_chat_template = (
        "{% if messages[0].role != 'system' %}<|im_start|>system\n"
        "You should follow the instructions carefully and explain your answers in detail.<|im_end|>{% endif %}"
        "{% for message in messages %}<|im_start|>{{ message.role + '\n' }}"
        "{% for part in message.content %}{{ '<img><imgpad></img>\n' if part.type == 'image' else part.text }}"
        "{% endfor %}<|im_end|>{% endfor %}<|im_start|>{{ 'assistant\n' }}"
    )

    def normalize_prompt(self, prompt: str, images: list[EncodedImage]) -> str:
        # Adjacent images are the pages of one document, and share one pair of tags.
        return super().normalize_prompt(prompt.replace("</img>\n<img>", ""), images)
