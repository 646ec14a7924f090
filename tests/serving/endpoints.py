"""Servers on the loopback address: one that runs a real model in PyTorch, and one that says what it is told to."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


@contextmanager
def serving(respond):
    """`respond(path, body)` gives a status, a reply and headers. Yields the address, and the requests that came."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "null")
            requests.append({"path": self.path, "body": body, "key": self.headers.get("Authorization")})
            status, reply, headers = respond(self.path, body)
            content = reply.encode() if isinstance(reply, str) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that has timed out is gone
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def completion(text, prompt_tokens=0, **choice):
    return {"choices": [{"message": {"content": text}, **choice}], "usage": {"prompt_tokens": prompt_tokens}}


@cache
def _loaded(checkpoint):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    return AutoProcessor.from_pretrained(checkpoint), AutoModelForImageTextToText.from_pretrained(checkpoint)


def _parts(content, picture):
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "text":
            yield part
        elif image := picture(Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))):
            yield {"type": "image", "image": image}


def model_behind(checkpoint, messages=list, picture=lambda one: one, logits=lambda rows: rows, top=5, tags=False):
    """Each function may plant a fault. `top` is None for no log probabilities, and 0 for the chosen token's alone.

    With `tags`, a picture is counted as the text of its tag, as OpenVINO Model Server counts it.
    """
    processor, model = _loaded(checkpoint)
    tokenizer = processor.tokenizer

    def respond(path, body):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "tiny"}]}, {}
        chat = [{**one, "content": list(_parts(one["content"], picture))} for one in messages(body["messages"])]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template(chat, **options)
        count = start = inputs["input_ids"].shape[1]
        output = model.generate(
            **inputs,
            max_new_tokens=body["max_tokens"],
            do_sample=False,
            logits_processor=[lambda _, rows: logits(rows)],
            return_dict_in_generate=True,
            output_scores=True,
        )
        ids, steps = output.sequences[0, start:].tolist(), []
        for token, scores in zip(ids, output.scores, strict=True):
            row = scores[0].log_softmax(0)
            chosen, *best = (
                {"token": tokenizer.decode([one]), "logprob": row[one].item()}
                for one in (token, *row.topk(top or 0).indices.tolist())
            )
            steps.append(chosen | {"top_logprobs": best})
        if tags:
            tag = {"type": "text", "text": "<ov_genai_image_0>\n"}
            tagged = [{**one, "content": [tag if "image" in part else part for part in one["content"]]} for one in chat]
            count = processor.apply_chat_template(tagged, **options)["input_ids"].shape[1]
        text = tokenizer.decode(ids, skip_special_tokens=True)
        return 200, completion(text, count, logprobs=None if top is None else {"content": steps}), {}

    return respond
