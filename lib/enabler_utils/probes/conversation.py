"""A conversation in the form of a request to an OpenAI-compatible server: one file, or one sample of a dataset."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.probes.containers import json_values, text_of
from enabler_utils.probes.decoding import Decoding
from enabler_utils.probes.forms import as_request, given, is_media_field
from enabler_utils.probes.images import load_picture
from enabler_utils.probes.limits import MAX_BEAMS, MAX_NEW_TOKENS
from enabler_utils.probes.probe import Message, Part, Probe, Turn
from enabler_utils.probes.request_fields import changing, notes_on, unapplied
from enabler_utils.probes.sources import Spool, source_of
from enabler_utils.probes.video import load_frames, load_video

MAX_MESSAGES, MAX_MEDIA = 1000, 100
_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system", "function": "tool"}
_KINDS = {name: kind for kind in ("text", "image", "video") for name in (kind, f"input_{kind}", f"{kind}_url")}
_KINDS = {**_KINDS, "output_text": "text", "refusal": "text"}
_SWITCHES = ("enable_thinking", "reasoning_effort", "documents")  # servers hand these to the template
_OURS = ("messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize")
_Count = Annotated[int, Field(ge=1)]


class _Request(Decoding, BaseModel):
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
    decoding: Mapping[str, Any]
    unapplied: tuple[str, ...]  # the names of fields
    notes: tuple[str, ...]  # on those, as sentences for the user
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
            decoding=self.decoding,
            unapplied=changing(list(self.unapplied)),
        )


def load_conversation(path: Path) -> Conversation:
    """Raises `BadInput` at once for a file, or media in it, that cannot be read."""
    return parse_conversation(text_of(path), path.absolute().parent, path.name)


def parse_conversation(text: str, folder: Path, name: str) -> Conversation:
    """Media paths start at `folder`. `name` stands for the JSON in messages."""
    values = [value for _, value in json_values(text, name)]
    if len(values) != 1:
        raise BadInput(f"The conversation {name} holds {len(values)} JSON values. Give one request, as one object.")
    read = Reader(folder).conversation(values[0], name)
    left_out = f"{name} ends with the assistant's answer. It is left out, and the runners write their own."
    return replace(read, notes=(*read.notes, left_out)) if read.labels else read


class Reader:
    """Reads the samples of one file, whose paths start at `folder`. Media that they share are loaded once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.spool = folder, Spool()
        self._picture, self._video, self._frames = cache(load_picture), cache(load_video), cache(load_frames)

    def conversation(self, sample: Any, name: str, prompt: str | None = None) -> Conversation:
        """`name` stands for the sample in messages, as in "data.jsonl, line 3". `prompt` is for one without any."""
        try:
            json.dumps(sample, ensure_ascii=False, default=str).encode()  # no tokenizer takes half a surrogate pair
            return self._read(*as_request(sample, prompt), name)
        except RecursionError:
            problem = "it is nested too deeply"
        except UnicodeError as error:
            problem = f"it holds something that is no character ({error.args[-1]}). Save it as UTF-8"
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"`{first['loc'][0]}` is wrong: {first['msg']}"
        except ValueError as error:
            problem = str(error).rstrip(".")
        raise BadInput(f"The conversation {name} cannot be used: {problem}.")

    def _read(self, fields: dict[str, Any], labels: list[str], name: str) -> Conversation:
        request = _Request.model_validate(fields)
        others = {key: value for key, value in (request.model_extra or {}).items() if key != "max_tokens"}
        if taken := [key for key in request.chat_template_kwargs if key in _OURS]:
            raise ValueError(f"chat_template_kwargs cannot set {taken[0]!r}. Remove it")
        arguments = {key: others.pop(key) for key in _SWITCHES if key in others} | request.chat_template_kwargs
        if sum(_kind_of(part) != "text" for message in request.messages for part in message["content"]) > MAX_MEDIA:
            raise ValueError(f"it is over the limit of {MAX_MEDIA} images and videos")
        messages, unused = [], unapplied(others)
        for number, message in enumerate(request.messages, 1):
            try:
                messages.append(self._message(message, f"message {number}", unused))
            except (ValueError, BadInput, OSError) as error:
                raise ValueError(f"in message {number}, {str(error)[0].lower()}{str(error)[1:]}") from None
        if messages[-1].role == "assistant":
            labels = ["".join(part for part in messages[-1].parts if isinstance(part, str)), *labels]
        while messages and messages[-1].role == "assistant":
            if messages.pop().media:
                raise ValueError("its last answer holds media, which no runner would see. Move them to a question")
        if all(message.role != "user" for message in messages):
            raise ValueError("it has no user message to answer. Add one")
        return Conversation(
            tuple(messages),
            arguments | ({"tools": request.tools} if request.tools else {}),
            request.max_tokens,
            request.num_beams,
            request.repetition_penalty,
            tuple(request.stop_token_ids),
            request.in_effect(),
            tuple(unused),
            tuple(notes_on(unused, name)),
            tuple(label for label in labels if label.strip()),
        )

    def _message(self, message: dict[str, Any], place: str, unused: list[str]) -> Message:
        if (role := message["role"]) not in _ROLES:
            raise ValueError(f"the role cannot be {role!r:.40}. {suggestion(role, _ROLES)}")
        fields = {key: value for key, value in message.items() if key not in ("role", "content") and value != []}
        if misplaced := list(filter(is_media_field, fields)):
            raise ValueError(f"`{misplaced[0]}` stands beside `content`. Images and videos go into its list of parts")
        fields = json.loads(json.dumps(fields, default=str))  # a table may hold dates
        if "tool_calls" in fields:
            fields["tool_calls"] = _tool_calls(fields["tool_calls"])
        parts = [self._part(part, f"part {n} of {place}", unused) for n, part in enumerate(message["content"], 1)]
        return Message(_ROLES[role], tuple(parts) or ("",), fields)

    def _part(self, part: Any, place: str, unused: list[str]) -> Part:
        if isinstance(part, str):
            return part
        if not isinstance(part, dict):
            raise ValueError(f"`content` must be a text or a list of parts, and holds {part!r:.40}")
        if (kind := _kind_of(part)) is None:
            if "audio" in (name := str(part.get("type"))):
                raise ValueError("a part is audio, which cannot be compared. Remove it")
            raise ValueError(f"a part cannot have the type {name!r:.40}. Give text, image_url or video_url")
        keys = ("text", "refusal") if kind == "text" else (f"{kind}_url", kind, "bytes", "url", "path")
        value = next((part[key] for key in keys if part.get(key)), part.get(keys[0]))
        options = given(part | value if isinstance(value, dict) else part)
        fps = options.pop("fps", None) if kind == "video" else None
        unused += unapplied({key: one for key, one in options.items() if key not in ("type", *keys)}, in_part=True)
        if kind == "text":
            if not isinstance(value, str):
                raise ValueError("a text part needs a string as its `text`")
            return value
        if kind == "image":
            return self._picture(source_of(value, self.folder, self.spool, place))
        if fps is not None and (type(fps) not in (int, float) or not 0 < fps < math.inf):
            raise ValueError(f"`fps` cannot be {fps!r:.40}. Give the frames per second as a number above 0")
        if isinstance(frames := value.get("url") if isinstance(value, dict) else value, list):
            return self._frames(place, tuple(source_of(one, self.folder, self.spool, place) for one in frames), fps)
        return self._video(source_of(value, self.folder, self.spool, place), fps)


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
