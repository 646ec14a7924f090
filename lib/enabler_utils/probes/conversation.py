"""A conversation in the form of a request to an OpenAI-compatible server: one file, or one line of a dataset."""

import base64
import binascii
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.probes.images import load_picture
from enabler_utils.probes.limits import MAX_BEAMS, MAX_NEW_TOKENS
from enabler_utils.probes.probe import Message, Part, Probe, Turn
from enabler_utils.probes.sources import Inline, Source, as_path
from enabler_utils.probes.video import load_frames, load_video

MAX_FILE_BYTES = 200 * 2**20
MAX_MESSAGES, MAX_MEDIA = 1000, 100
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_KINDS = {name: kind for kind in ("text", "image", "video") for name in (kind, f"input_{kind}", f"{kind}_url")}
_KINDS = {**_KINDS, "output_text": "text"}
_SWITCHES = ("enable_thinking", "reasoning_effort", "documents")  # servers hand these to the template
_OURS = ("messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize")
_WITHOUT_EFFECT = (
    *("model", "stream", "stream_options", "user", "metadata", "store", "service_tier", "logprobs", "top_logprobs"),
    *("parallel_tool_calls", "id", "request_id", "add_generation_prompt"),
)
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "do_sample", "n")
_DEFAULTS = {"tool_choice": "auto", "response_format": {"type": "text"}, "n": 1, "top_p": 1, "top_k": -1}
_Count = Annotated[int, Field(ge=1)]


class _Request(BaseModel):
    """The fields that reach every runner."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    messages: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=MAX_MESSAGES)]
    tools: list[dict[str, Any]] = []
    chat_template_kwargs: dict[str, Any] = {}
    max_tokens: Annotated[_Count, Field(le=MAX_NEW_TOKENS)] | None = Field(
        None, validation_alias=AliasChoices("max_completion_tokens", "max_tokens", "max_new_tokens")
    )
    num_beams: Annotated[_Count, Field(le=MAX_BEAMS)] = 1
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    stop_token_ids: list[Annotated[int, Field(ge=0)]] = []


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]  # up to the one that the model answers
    template_arguments: Mapping[str, Any]  # `tools`, and switches such as `enable_thinking`
    max_new_tokens: int | None
    num_beams: int
    repetition_penalty: float | None
    stop_ids: tuple[int, ...]
    notes: tuple[str, ...]  # what of the request is not applied, as sentences for the user
    labels: tuple[str, ...]  # the user's own answers

    def as_probe(self, name: str, max_new_tokens: int) -> Probe:
        """GenAI takes media only with the last user message, so each earlier one that has some ends a turn too."""
        users = [index for index, message in enumerate(self.messages) if message.role == "user"]
        ends = [index + 1 for index in users[:-1] if self.messages[index].media]
        turns = [
            replace(Turn.ending(self.messages[start:end], 1), answer_stays=False)
            for start, end in zip([0, *ends], ends, strict=False)
        ]
        return Probe(
            name,
            (*turns, Turn.ending(self.messages[max(ends, default=0) :], max_new_tokens)),
            chat=bool(turns),
            num_beams=self.num_beams,
            repetition_penalty=self.repetition_penalty,
            stop_ids=self.stop_ids,
            template_arguments=self.template_arguments,
            notes=self.notes,
        )


def load_conversation(path: Path) -> Conversation:
    """Raises `BadInput` at once for a file, or media in it, that cannot be read."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"The conversation {path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(
            f"The conversation {path} is over the limit of {MAX_FILE_BYTES >> 20} MB. Give its media as files."
        )
    return parse_conversation(content, path.absolute().parent, path.name)


def parse_conversation(content: bytes | str, folder: Path, name: str) -> Conversation:
    """Media paths start at `folder`. `name` stands for the JSON in messages, as in "data.jsonl, line 3"."""
    try:
        return _read(json.loads(content, object_pairs_hook=_unique), folder, name)
    except json.JSONDecodeError as error:
        advice = ". Give one request, as one JSON object" if error.msg == "Extra data" else ""
        problem = f"it is not valid JSON ({error}){advice}"
    except RecursionError:
        problem = "it is nested too deeply"
    except UnicodeError as error:
        problem = f"it holds something that is no character ({error.args[-1]}). Save it as UTF-8"
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][0]
        problem = f"it has no `{field}`" if first["type"] == "missing" else f"`{field}` is wrong: {first['msg']}"
    except (ValueError, BadInput) as error:
        problem = str(error).rstrip(".")
    raise BadInput(f"The conversation {name} cannot be used: {problem}.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {max(found, key=names.count)!r} stands twice in one object. Keep one")
    return found


def _read(value: Any, folder: Path, name: str) -> Conversation:
    json.dumps(value, ensure_ascii=False).encode()  # raises on half of a surrogate pair, which no tokenizer takes
    request = _Request.model_validate(_fields_of(value))
    others = dict(request.model_extra or {})
    if others.get("continue_final_message") or others.get("add_generation_prompt") is False:
        raise ValueError("it goes on with its last message, and GenAI can only begin a new one. Remove that setting")
    if taken := [key for key in request.chat_template_kwargs if key in _OURS]:
        raise ValueError(f"chat_template_kwargs cannot set {taken[0]!r}. Remove it")
    arguments = {key: others.pop(key) for key in _SWITCHES if key in others} | request.chat_template_kwargs
    contents = [content for message in request.messages if isinstance(content := message.get("content"), list)]
    if sum(_kind_of(part) != "text" for content in contents for part in content) > MAX_MEDIA:
        raise ValueError(f"it is over the limit of {MAX_MEDIA} images and videos")
    messages, notes = [], _unapplied(others, name)
    for number, given in enumerate(request.messages, 1):
        try:
            messages.append(_message(given, folder, f"message {number}"))
        except (ValueError, BadInput) as error:
            raise ValueError(f"in message {number}, {str(error)[0].lower()}{str(error)[1:]}") from None
    if messages[-1].role == "assistant":
        notes.append(f"{name} ends with the assistant's answer. It is left out, and the runners write their own.")
    last = "".join(part for part in messages[-1].parts if isinstance(part, str))
    labels = (last,) if last and messages[-1].role == "assistant" else ()
    while messages and messages[-1].role == "assistant":
        messages.pop()
    if all(message.role != "user" for message in messages):
        raise ValueError("it has no user message to answer. Add one")
    return Conversation(
        tuple(messages),
        arguments | ({"tools": request.tools} if request.tools else {}),
        request.max_tokens,
        request.num_beams,
        request.repetition_penalty,
        tuple(request.stop_token_ids),
        tuple(notes),
        labels,
    )


def _fields_of(value: Any) -> dict[str, Any]:
    """Also of a bare list of messages, a line of a batch, and the arguments of OpenAI's client."""
    value = {"messages": value} if isinstance(value, list) else value
    if not isinstance(value, dict):
        raise ValueError("it must be a JSON object with `messages`")
    value = value["body"] if "messages" not in value and isinstance(value.get("body"), dict) else value
    extra = value.pop("extra_body") if isinstance(value.get("extra_body"), dict) else {}
    return {key: item for key, item in (value | extra).items() if item is not None}


def _unapplied(others: dict[str, Any], name: str) -> list[str]:
    in_effect = [
        key
        for key, value in others.items()
        if value and value != _DEFAULTS.get(key) and key not in (*_WITHOUT_EFFECT, "max_tokens")
    ]
    notes = []
    if sampling := [key for key in in_effect if key in _SAMPLING]:
        notes.append(f"{name} sets {', '.join(sampling)}, but the runners are compared without sampling.")
    if rest := [key for key in in_effect if key not in _SAMPLING]:
        notes.append(f"These fields of {name} are not applied, so the verdict is not about them: {', '.join(rest)}.")
    return notes


def _message(given: dict[str, Any], folder: Path, place: str) -> Message:
    role = str(given.get("role"))
    if role not in _ROLES:
        raise ValueError(f"the role cannot be {given.get('role')!r:.40}. {suggestion(role.lower(), _ROLES)}")
    fields = {key: value for key, value in given.items() if key not in ("role", "content") and value not in (None, [])}
    if misplaced := [key for key in ("images", "image", "videos", "video", "audio") if key in fields]:
        raise ValueError(f"`{misplaced[0]}` stands beside `content`. Images and videos go into its list of parts")
    if "tool_calls" in fields:
        fields["tool_calls"] = _tool_calls(fields["tool_calls"])
    content = given.get("content")
    if content is None and "tool_calls" not in fields:
        raise ValueError("`content` is missing")
    listed = content if isinstance(content, list) else [] if content is None else [content]
    parts = [_part(part, folder, f"part {number} of {place}") for number, part in enumerate(listed, 1)]
    return Message(_ROLES[role], tuple(parts) or ("",), fields)


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    """A request has the arguments as JSON in a string, and servers give templates the object."""
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("`tool_calls` must be a list of objects")
    for function in (call.get("function") for call in calls):
        if isinstance(function, dict) and isinstance(arguments := function.get("arguments"), str):
            try:
                function["arguments"] = json.loads(arguments or "{}")
            except ValueError as error:
                raise ValueError(f"the arguments of a tool call are not valid JSON ({error})") from None
    return calls


def _kind_of(part: Any) -> str | None:
    return "text" if isinstance(part, str) else _KINDS.get(str(part.get("type"))) if isinstance(part, dict) else None


def _part(part: Any, folder: Path, place: str) -> Part:
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        raise ValueError(f"`content` must be a text or a list of parts, and holds {part!r:.40}")
    if (kind := _kind_of(part)) is None:
        if "audio" in (name := str(part.get("type"))):
            raise ValueError("a part is audio, which cannot be compared. Remove it")
        raise ValueError(f"a part cannot have the type {name!r:.40}. Give text, image_url or video_url")
    if kind == "text":
        if not isinstance(part.get("text"), str):
            raise ValueError("a text part needs a string as its `text`")
        return part["text"]
    where = next((part[key] for key in (f"{kind}_url", kind, "url", "path") if part.get(key)), None)
    details = part | where if isinstance(where, dict) else {**part, "url": where}
    if kind == "image":
        return load_picture(_source(details.get("url"), folder, place))
    fps = details.get("fps")
    if fps is not None and (type(fps) not in (int, float) or not 0 < fps < math.inf):
        raise ValueError(f"`fps` cannot be {fps!r:.40}. Give the frames per second as a number above 0")
    if isinstance(frames := details.get("url"), list):
        return load_frames(place, [_source(frame, folder, place) for frame in frames], fps)
    return load_video(_source(frames, folder, place), fps)


def _source(url: Any, folder: Path, place: str) -> Source:
    if not isinstance(url, str) or not url.strip():
        raise ValueError("an image or a video has no `url`. Give a path, or a data: URL")
    if header := re.match(r"(?i)\s*data:[^,]*;base64,", url):
        encoded = re.sub(r"\s", "", unquote(url[header.end() :]))
        try:
            return Inline(f"in {place}", base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True))
        except binascii.Error as error:
            raise ValueError(f"a data: URL is not valid base64 ({error})") from None
    if url.lower().startswith("data:") or len(url) > 4096:
        raise ValueError(f"{url[:30]!r}... is no path. Embedded media must begin as data:image/png;base64, does")
    if url.lower().startswith("file:"):
        found = urlsplit(url)
        url = url2pathname(("" if found.netloc == "localhost" else found.netloc) + found.path)
    try:
        return as_path(url, folder)
    except ValueError as error:
        raise ValueError(f"{url[:100]!r} cannot be read: {error}") from None
