"""InternVL's `generate` relies on its `chat` to have looked up the placeholder."""

from typing import Any

from enabler_utils.families.internvl_chat import PLACEHOLDER


def prepare(model: Any, tokenizer: Any) -> None:
    model.img_context_token_id = tokenizer.convert_tokens_to_ids(PLACEHOLDER)
