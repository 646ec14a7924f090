"""The forms in which people keep a sample, each rewritten as a request to an OpenAI-compatible server.

They are those of LlamaFactory, ms-swift, LLaVA and TRL, and a table's row. Problems are raised as `ValueError`.
"""

import ast
import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from enabler_utils.probes.sources import Inline

Fields = dict[str, Any]

IMAGE_FILE = re.compile(r"(?i)\.(jpe?g|jpe|jfif|a?png|webp|tiff?|bmp|gif|p[bgpnf]m|avifs?|hei[cf]|jp2|jxl|dcm)$")
VIDEO_FILE = re.compile(r"(?i)\.(mp4|m4v|mov|webm|mkv|avi|mpe?g|flv|wmv|ogv|3gp)$")
_OTHER_MEDIA = re.compile(r"(?i)^\s*data:\w+/|\.(wav|mp3|flac|ogg|m4a|opus)$")
_MEDIA_FIELD = re.compile(r"(image|img|picture|photo|video|audio)s?(_?(?:path|file|filename|url|bytes)s?)?_?(\d*)")
_TAG = re.compile(r"<(image|video)(?:[ _](\d+))?>")
_CHATS = ("messages", "conversations", "conversation", "prompt")
_QUESTIONS = ("prompt", "question", "query", "instruction", "problem", "input")
_LABELS = (
    *("answers", "labels", "answer", "label", "ground_truth", "expected"),
    *("response", "output", "completion", "chosen", "solution", "caption"),
)
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool", "tool_response": "tool"}


def field_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def is_media_field(name: str) -> bool:
    return bool(_MEDIA_FIELD.fullmatch(name))


def is_known_field(name: str) -> bool:
    return name in (*_CHATS, *_QUESTIONS, *_LABELS, "file_name", "filename", "text") or is_media_field(name)


def unique(pairs: list[tuple[str, Any]]) -> Fields:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the name {max(found, key=names.count)!r} stands twice in one object or row. Keep one")
    return found


def given(fields: Fields) -> Fields:
    """A table has every column in every row, with null or NaN where there is nothing."""
    return {key: value for key, value in fields.items() if value is not None and value == value}


def as_request(sample: Any, prompt: str | None) -> tuple[Fields, list[str]]:
    """With all media among the parts of its messages, and beside it the answers that its fields hold."""
    fields = _fields_of(sample)
    is_llava, is_request = "conversations" in fields, "messages" in fields
    messages = _messages(fields, prompt)
    labels = next((_labels(name, fields.pop(name)) for name in _LABELS if name in fields), [])
    if functions := fields.pop("functions", None):  # the older name of tools
        fields.setdefault("tools", [{"type": "function", "function": one} for one in _listed(functions)])
    if "tools" in fields:
        fields["tools"] = _unpacked(fields["tools"] or [])
    media = _media(fields, [part for message in messages for part in message["content"] if _kind(part)])
    _place(media if is_request else {"image": []} | media, messages, is_llava)
    return fields | {"messages": messages}, labels


def asks_something(sample: Any) -> bool:
    fields = _fields_of(sample)
    return any(fields.get(name, "") != "" for name in (*_CHATS, *_QUESTIONS))


def _fields_of(value: Any) -> Fields:
    """Also of a bare list of messages, a line of a batch, and the arguments of OpenAI's client."""
    value = {"messages": value} if isinstance(value, list) else value
    if not isinstance(value, dict):
        raise ValueError("it must be a JSON object with `messages`")
    for wrapper in ("body", "extra_body"):
        if isinstance(value.get(wrapper), dict):
            envelope = (wrapper, "method", "url") if wrapper == "body" else (wrapper,)
            value = {key: item for key, item in value.items() if key not in envelope} | value[wrapper]
    return unique([(field_name(key), item) for key, item in given(value).items()])


def _unpacked(value: Any) -> Any:
    """A list that was saved as text, as JSON or as pandas prints it."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*[]'"{[]""", value):
        for parse in (json.loads, _python_list):
            try:
                return parse(value)
            except (ValueError, SyntaxError, TypeError, MemoryError):
                continue
    return value


def _python_list(text: str) -> Any:
    return ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", text.strip()))  # NumPy prints no commas


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value := _unpacked(value), list) else [value]


def _messages(fields: Fields, prompt: str | None) -> list[Fields]:
    chat = next((name for name in _CHATS if name in fields and _is_chat(name, fields[name])), None)
    listed = _unpacked(fields.pop(chat)) if chat else [{"role": "user", "content": _question(fields, prompt)}]
    if not isinstance(listed, list) or not all(isinstance(message, dict) for message in listed):
        raise ValueError(f"`{chat}` is wrong: it must be a list of objects")
    earlier = [{"role": "system", "content": fields.pop(n)} for n in ("system", "system_prompt") if fields.get(n)]
    for pair in _listed(fields.pop("history", None) or []):
        if not isinstance(pair, list) or len(pair) != 2:
            raise ValueError("`history` must be a list of pairs, each a question and its answer")
        earlier += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
    return [_message(given(message), number) for number, message in enumerate((*earlier, *listed), 1)]


def _is_chat(name: str, value: Any) -> bool:
    return name != "prompt" or any(isinstance(item, dict) and "role" in item for item in _listed(value))


def _question(fields: Fields, prompt: str | None) -> Any:
    names = (*_QUESTIONS, *["text"] * (prompt is None))  # beside a given prompt, `text` is a caption
    name = next((name for name in names if fields.get(name, "") != ""), None)
    if name is None and prompt is None:
        raise ValueError(
            f"it has no `messages` and no `question`, only: {', '.join(fields) or 'nothing':.200}. "
            "Add one of them, or give a dataset one prompt for all its samples in image_prompts"
        )
    question = fields.pop(name) if name else prompt
    if name == "instruction" and fields.get("input"):  # Alpaca's form
        return f"{question}\n{fields.pop('input')}"
    return str(question) if type(question) in (int, float) else question


def _message(message: Fields, number: int = 1) -> Fields:
    """With `role`, and a list as its `content`."""
    role = str(message.pop("role" if "role" in message else "from", None)).strip().lower()
    role = _SPEAKERS.get(role, role)
    content = message.pop("content" if "content" in message else "value", None)
    if content in (None, []):
        if role not in ("assistant", "function") and "tool_calls" not in message:
            raise ValueError(f"in message {number}, `content` is missing")
        content = message.pop("refusal", [])
    if role in ("function_call", "tool_call"):
        try:
            message["function_call"] = json.loads(content)
        except (ValueError, TypeError) as error:
            raise ValueError(f"a tool call is not valid JSON ({error})") from None
        role, content = "assistant", []
    if calls := message.pop("function_call", None):
        message.setdefault("tool_calls", [{"type": "function", "function": call} for call in _listed(calls)])
    parts = [given(p) if isinstance(p, dict) else p for p in (content if isinstance(content, list) else [content])]
    return {"role": role, "content": parts, **message}


def _labels(name: str, value: Any) -> list[str]:
    """A list holds several acceptable answers, or the messages of one."""
    items = _listed(value) if name in ("answers", "labels") else value if isinstance(value, list) else [value]
    if items and isinstance(last := items[-1], dict) and ("role" in last or "from" in last):
        parts = _message(given(last))["content"]
        return ["".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)]
    if name == "answers":  # VQA's objects
        items = [item.get("answer", item) if isinstance(item, dict) else item for item in items]
    elif any(isinstance(item, dict | list) for item in items):
        items = [value]
    return [i if isinstance(i, str) else json.dumps(i, ensure_ascii=False, default=str) for i in items if i is not None]


def _kind(part: Any) -> str | None:
    found = re.search("image|video", str(part.get("type"))) if isinstance(part, dict) else None
    return found[0] if found else None


def _named_media(value: Any) -> Iterator[Any]:
    """All that looks like media in a value, however deep."""
    if isinstance(value := _unpacked(value), dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_media(item)
    elif isinstance(value, Inline) or (
        isinstance(value, str) and any(kind.search(value.strip()) for kind in (IMAGE_FILE, VIDEO_FILE, _OTHER_MEDIA))
    ):
        yield value


def _media(fields: Fields, parts: list[Fields]) -> dict[str, list[Any]]:
    """Takes the images and the videos from the fields: by their names, or else the one field that holds any."""
    named = [found for name in fields if (found := _MEDIA_FIELD.fullmatch(name))]
    media: dict[str, list[Any]] = {}
    for found in sorted(named, key=lambda found: (int(found[3] or 0), bool(found[2]), found[0])):
        items = [item for item in _listed(fields.pop(found[0])) if item not in (None, "")]
        if found[1] == "audio" and items:
            raise ValueError(f"`{found[0]}` names audio, which cannot be compared. Remove it")
        held = media.setdefault("video" if found[1] == "video" else "image", [])
        if found[1] == "video" and len(items) > 1 and all(_is_frame(item) for item in items):
            items = [items]
        if found[3] or not held:
            held += items
        elif not _files(items) <= _files(held) or (items and not _files(items)):
            raise _unplaced(found[0])
    others = [name for name in fields if name not in ("tools", "documents") and any(_named_media(fields[name]))]
    if others and not parts and not any(media.values()):
        if len(others) > 1 or others == ["metadata"]:
            raise _unplaced(others[-1])
        for item in _listed(fields.pop(others.pop())):
            is_video = any(re.match(r"data:video", str(n)) or VIDEO_FILE.search(str(n)) for n in _named_media(item))
            media.setdefault("video" if is_video else "image", []).append(item)
    for name in others:  # an id is often a file's name
        if not re.search(r"(^|_)id$|^metadata$", name) and not _files(fields[name]) <= _files([media, parts]):
            raise _unplaced(name)
    return media


def _is_frame(item: Any) -> bool:
    return isinstance(item, str) and bool(IMAGE_FILE.search(item)) and not item.lower().endswith((".gif", ".apng"))


def _files(value: Any) -> set[Any]:
    return set(_named_media(value))


def _unplaced(name: str) -> ValueError:
    return ValueError(
        f"`{name}` names media, and it is not clear where they belong. List them in `images` or `videos`, "
        "or remove that field"
    )


def _place(media: dict[str, list[Any]], messages: list[Fields], is_llava: bool) -> None:
    """At their tags or empty parts. Media of a kind that has none lead the first user message."""
    kinds = {kind: kind for kind in media}
    texts = str([message["content"] for message in messages])
    if media.get("video") and not media.get("image") and "<video>" not in texts:
        kinds["image"] = "video"  # LLaVA-Video tags a video as an image
    for message in messages:
        message["content"] = [piece for part in message["content"] for piece in _split(part, kinds, is_llava)]
    for kind in ("video", "image"):
        items, parts = media.get(kind, []), [p for m in messages for p in m["content"] if _kind(p) == kind]
        slots = [part for part in parts if not any(part.get(key) for key in (kind, f"{kind}_url", "url", "path"))]
        users = [message for message in messages if message["role"] == "user"]
        if items and users and not parts:
            users[0]["content"][:0] = slots = [{"type": kind} for _ in items]
        unnumbered = count()
        places = [slot.pop("index") if "index" in slot else next(unnumbered) for slot in slots]
        if kind in media and (any(type(p) is not int for p in places) or set(places) != set(range(len(items)))):
            raise ValueError(
                f"its fields name {len(items)} {kind}(s), and its messages have places for {len(slots)}. "
                f'Give each one tag <{kind}>, or one part {{"type": "{kind}"}}'
            )
        for slot, place in zip(slots if items else [], places, strict=False):
            slot[kind] = items[place]


def _split(part: Any, kinds: dict[str, str], is_llava: bool) -> Iterator[Any]:
    """A tag of another kind is plain text, as in a question about HTML."""
    text = part.get("text") if isinstance(part, dict) and part.get("type") == "text" else part
    tags = [tag for tag in _TAG.finditer(text) if tag[1] in kinds] if isinstance(text, str) else []
    if not tags:
        yield part
        return
    for start, tag in zip([0, *(tag.end() for tag in tags)], [*tags, None], strict=True):
        piece = str(text)[start : tag.start() if tag else None]
        if piece := piece.strip("\n") if is_llava else piece:  # a chat template writes LLaVA's line break itself
            yield piece
        if tag:
            yield {"type": kinds[tag[1]], **({"index": int(tag[2]) - 1} if tag[2] else {})}
