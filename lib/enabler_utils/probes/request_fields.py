"""What becomes of the fields of a request that are not applied: a refusal, a verdict that is no pass, or a note."""

import re
from typing import Any

_NAMES_ONLY = ("model", "user", "metadata", "store", "service_tier", "id", "request_id", "custom_id")
# Some server lets each of these change the answer. Other names are taken for a dataset's own columns.
_CHANGING = re.compile(
    r"n|best_of|logit_bias|tool_choice|function_call|parallel_tool_calls|ignore_eos|prediction|grammar|json_schema"
    r"|generation_config|structured_outputs|guided_\w+|use_beam_search|num_(beam_groups|return_sequences)|bad_words\w*"
    r"|min_(new_)?tokens|(min|max)_length|\w+_penalty|typical_p|tfs_z|top_a|(mirostat|dry|xtc|dynatemp)(_\w+)?"
    r"|no_repeat_ngram_size|early_stopping|\w*stop_(str|strings|sequences)\w*|\w*suppress_tokens|allowed_token_ids"
    r"|logits_processors|sequence_bias|(epsilon|eta)_cutoff|pruning_ratio|lora\w*|adapters"
)
# These ask for what the runners do anyway.
_AS_RUN = {
    **dict.fromkeys(("top_logprobs", "min_tokens", "min_new_tokens", "no_repeat_ngram_size", "diversity_penalty"), 0),
    **dict.fromkeys(("n", "best_of", "num_return_sequences", "num_beam_groups", "length_penalty", "typical_p"), 1),
    **dict.fromkeys(("stream", "logprobs", "echo", "ignore_eos", "use_beam_search", "early_stopping"), False),
    "include_stop_str_in_output": False,
    **dict.fromkeys(("continue_final_message", "add_special_tokens"), False),
    **dict.fromkeys(("add_generation_prompt", "skip_special_tokens", "spaces_between_special_tokens"), True),
    **dict.fromkeys(("tool_choice", "function_call", "detail"), "auto"),
    "parallel_tool_calls": True,
}
_RESIZE = "Remove it, and scale the media yourself or set the limit in the model's preprocessor_config.json"
_NEW_MESSAGE = "The request goes on with its last message, and GenAI can only begin a new one. Remove that setting"
_TEXT = "GenAI's text never holds special tokens or the prompt. Remove it: the ids are compared too"
# These would change what the model is given, or the text that is compared. Each has its fix.
_REFUSED = {
    **dict.fromkeys(("detail", "max_pixels", "min_pixels", "total_pixels", "resized_height", "resized_width"), _RESIZE),
    **dict.fromkeys(("mm_processor_kwargs", "processor_kwargs", "images_kwargs", "videos_kwargs"), _RESIZE),
    **dict.fromkeys(("media_io_kwargs", "nframes", "max_frames"), "Remove it, and set max_video_frames"),
    **dict.fromkeys(("video_start", "video_end"), "Remove it, and cut the video"),
    **dict.fromkeys(("continue_final_message", "add_generation_prompt"), _NEW_MESSAGE),
    **dict.fromkeys(("skip_special_tokens", "spaces_between_special_tokens", "echo"), _TEXT),
    **dict.fromkeys(("add_special_tokens", "truncate_prompt_tokens"), "Remove it, and change the text itself"),
    "chat_template": "Remove it, and save the template as the model's chat_template.jinja",
}
_HARMLESS_IN_PART = ("detail", "cache_control", "annotations", "logprobs", "uuid", "id", "mime_type")


def unapplied(fields: dict[str, Any], in_part: bool = False) -> list[str]:
    """The names that need a note. Raises `ValueError` for a field without which another request would be judged."""
    names = [
        name
        for name, value in fields.items()
        if value not in (None, "", [], {}, _AS_RUN.get(name)) and name not in _NAMES_ONLY
    ]
    for name in names:
        if (name, fields[name]) in (("detail", "high"), ("detail", "original")):  # every picture is given whole
            continue
        if name in _REFUSED or (in_part and name not in _HARMLESS_IN_PART):
            fix = _REFUSED.get(name, "Remove it")
            raise ValueError(f"`{name}` cannot be applied, so another request than yours would be judged. {fix}")
    return names


def changing(names: list[str]) -> tuple[str, ...]:
    """Of fields that are not applied, those without which the answer is another."""
    return tuple(filter(_CHANGING.fullmatch, dict.fromkeys(names)))


def notes_on(names: list[str], request: str) -> list[str]:
    listed = ", ".join(dict.fromkeys(names))
    return [f"These fields of {request} are not applied, so the verdict is not about them: {listed}."] * bool(names)
