"""The `server` runner: an OpenAI-compatible endpoint, of which token counts, log probabilities and text are seen."""

import base64
import io
import json
import os
import ssl
from functools import cached_property
from typing import Any

from enabler_utils.probes.probe import Message, Part, Video
from enabler_utils.runners.kind import Ability, Kind
from enabler_utils.runners.serving import CUT, KEY_VARIABLE, REPLIES
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question
from enabler_utils.runners.worker.failures import NoAnswer, Unsupported

KIND = Kind(
    "server",
    f"{__name__}:Server",
    ("openai", "pillow"),
    observes=("generation",),  # the rest depends on the server
    runs_ir=False,
    takes_substitutes=False,
    remote=True,
    can=Ability.REQUEST_SETTINGS | Ability.ADAPTER,
)
_RETRIES = 3
_REFUSALS = (400, 413, 422)
_DETAIL: tuple[dict[str, Any], ...] = ({"logprobs": True, "top_logprobs": 5}, {"logprobs": True}, {})  # most first


class Server(Adapter):
    _detail = _DETAIL  # from the first that the server has taken
    _gone: NoAnswer | None = None

    def renew(self) -> None:
        self.info[REPLIES] = []

    @cached_property
    def _key(self) -> str:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):  # the client's own message would repeat it
            raise NoAnswer(f"{KEY_VARIABLE} holds a character that no header can. Set it again.")
        return key

    @cached_property
    def _client(self) -> Any:
        import openai

        # Neither a proxy from the environment nor a redirect may take a request, or the key, to another address.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=False, verify=ssl.create_default_context())
        return openai.OpenAI(
            base_url=self.setup.device,
            api_key=self._key or "none",
            http_client=http,
            max_retries=_RETRIES,
            timeout=self.setup.serving.timeout / (_RETRIES + 2),
        )

    def _without_key(self, text: str) -> str:
        """A server may repeat it. A key of a few letters is no secret, and may be a word of an answer."""
        for form in {self._key, json.dumps(self._key)[1:-1]} if len(self._key) >= 8 else ():
            text = text.replace(form, "[token]")
        return text

    def _send(self, path: str, body: dict[str, Any] | None = None) -> Any:
        import openai

        if self._gone:
            raise self._gone
        address = f"The server at {self.setup.device}"
        try:
            text = self._client.post(path, body=body, cast_to=str) if body else self._client.get(path, cast_to=str)
            return json.loads(self._without_key(json.dumps(json.loads(text))))
        except openai.APIConnectionError as error:
            slow = isinstance(error, openai.APITimeoutError)
            what = "gave no answer in time. Raise probe_timeout" if slow else f"cannot be reached ({error.__cause__})"
            self._gone = NoAnswer(self._without_key(f"{address} {what}. It was tried {_RETRIES + 1} times."))
            raise self._gone from None
        except openai.APIStatusError as error:
            status, said = error.status_code, " ".join(self._without_key(error.response.text).split())[:300]
            message = f"{address} answered {status}" + f" ({said})" * bool(said) + f". {_advice(status)}"
            raise (Unsupported if status in _REFUSALS else NoAnswer)(message) from None
        except ValueError:
            raise NoAnswer(
                f"{address} does not answer with JSON. Check the address, which mostly ends in /v1."
            ) from None

    @cached_property
    def _model(self) -> str:
        serving = self.setup.serving
        if serving.served_model:
            return serving.served_model
        try:
            names = [str(one["id"]) for one in self._send("/models")["data"]]
        except (NoAnswer, Unsupported, KeyError, TypeError):  # the request itself will say what is wrong
            names = []
        return names[0] if len(names) == 1 else serving.model_id

    def generate(self, request: Question) -> Answer:
        body = _body(request) | {"model": self._model}
        self.info |= {"served_model": self._model, "address": self.setup.device}
        for at, detail in enumerate(self._detail):
            try:
                given = self._send("/chat/completions", body | detail)
            except Unsupported:
                if detail:
                    continue
                raise
            self._detail = self._detail[at:]
            break
        try:
            text, reply = _read(given)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise NoAnswer(
                f"The reply of {self.setup.device} is no chat completion: {json.dumps(given):.200}"
            ) from None
        self.info[REPLIES].append(reply)
        self.info[CUT] = reply["finish_reason"] == "length"
        return Answer(None, text)


def _advice(status: int) -> str:
    if status < 400:
        return "A redirect is never followed. Give the final address."
    if status in (401, 403):
        return f"Put its key into {KEY_VARIABLE}."
    if status in (404, *_REFUSALS):
        return "Check the address, served_model and the request's fields."
    return f"It was tried {_RETRIES + 1} times." if status in (408, 409, 429) or status >= 500 else ""


def _body(request: Question) -> dict[str, Any]:
    probe, asked = request.probe, dict(request.asked)
    if probe.has_beams or request.videos():
        raise Unsupported("OpenAI's chat requests have no form for beams or for a video.")
    body: dict[str, Any] = {"messages": list(map(_message, request.messages)), "max_tokens": request.max_new_tokens}
    if not (asked.pop("do_sample", False) or probe.own_settings):
        body["temperature"] = 0
    if asked.get("top_k") == 0:
        asked["top_k"] = -1
    if schema := asked.pop("schema", None):
        named = {"name": "answer", "schema": json.loads(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    switches = dict(probe.template_arguments)
    further = {
        "tools": switches.pop("tools", None),
        "chat_template_kwargs": switches,
        "repetition_penalty": probe.repetition_penalty,
        "stop_token_ids": list(probe.stop_ids),
    }
    return body | asked | {name: value for name, value in further.items() if value}


def _message(message: Message) -> dict[str, Any]:
    fields, parts = json.loads(json.dumps(message.fields)), message.parts
    for function in (call.get("function") for call in fields.get("tool_calls", ())):
        if isinstance(function, dict) and not isinstance(function.get("arguments", ""), str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    is_text = len(parts) == 1 and isinstance(parts[0], str)
    return {"role": message.role, "content": parts[0] if is_text else list(map(_part, parts)), **fields}


def _part(part: Part) -> dict[str, Any]:
    from PIL import Image

    if isinstance(part, str):
        return {"type": "text", "text": part}
    assert not isinstance(part, Video)
    Image.fromarray(part.decode()).save(content := io.BytesIO(), "PNG", compress_level=1)  # without loss
    url = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _read(given: Any) -> tuple[str, dict[str, Any]]:
    """The text, and the rest that a comparison reads. A server may have parsed reasoning and tool calls out."""
    choice, usage = given["choices"][0], given.get("usage") or {}
    message, steps = choice["message"], (choice.get("logprobs") or {}).get("content") or []
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    parsed = [
        message.get("reasoning_content") or message.get("reasoning"),
        *(one.get(key) for one in calls for key in ("name", "arguments")),
    ]

    def scored(entry: Any) -> tuple[str, float]:
        return str(entry["token"]), float(entry["logprob"])

    return "" + (message.get("content") or ""), {
        "prompt_tokens": int(usage.get("prompt_tokens") or 0),
        "completion_tokens": int(usage.get("completion_tokens") or 0),
        "finish_reason": choice.get("finish_reason"),
        "parsed": [str(piece) for piece in parsed if piece],
        "steps": [[scored(step), *map(scored, step.get("top_logprobs") or ())] for step in steps],
    }
