"""Chat templates for tiny models."""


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
