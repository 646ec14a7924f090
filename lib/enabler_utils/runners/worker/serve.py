"""The worker's loop: one JSON request a line, one reply a line. Arrays travel in files."""

import faulthandler
import gc
import importlib
import json
import os
import sys
import time
import traceback
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from enabler_utils.runners.worker.adapter import Adapter, Job, Message, Refused, Request
from enabler_utils.traces.recorder import Event, Recorder


def _import_for_good(module: str) -> ModuleType:
    """A sixth of the time to import torch and optimum-intel goes on looking for garbage among what stays."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


class Worker:
    def __init__(self, adapter: str, job: dict[str, Any]) -> None:
        paths = {key: Path(job[key]) for key in ("folder", "scratch", "family_file") if job[key]}
        self.job = Job(**{**job, **paths})
        self.recorder = Recorder()
        module, name = adapter.split(":")
        self.adapter: Adapter = getattr(_import_for_good(f"{__package__}.{module}"), name)(self.job, self.recorder)

    def refusal(self) -> str | None:
        """Why the implementation does not support this model, if it does not. Other errors may not last."""
        try:
            self.adapter.begin_probe()
        except RuntimeError as error:
            if "unsupported" not in str(error).lower():
                raise
            return str(error).strip().splitlines()[-1]
        return None

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return self.adapter.tokenize(texts)

    def trace(
        self, turns: list[dict[str, Any]], answers: list[str], forced_ids: list[list[int]], **settings: Any
    ) -> dict[str, Any]:
        """Run a probe. Pictures and substitutes come from `in.npz`, and the events go to `out.npz`."""
        with np.load(self.job.scratch / "in.npz") as file:
            arrays = dict(file)
        started = time.perf_counter()
        self.adapter.begin_probe()
        loaded = time.perf_counter()
        history: list[Message] = []
        accounts, events, failure = [], [], None
        for index, turn in enumerate(turns):
            parts = [part["text"] if "text" in part else arrays[part["picture"]] for part in turn["parts"]]
            history = [*(history if settings["chat"] else []), Message("user", parts)]
            forced = forced_ids[index] if forced_ids else []
            prefix = f"{index}/"
            self.recorder.begin_turn(
                forced, {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}
            )
            ids, text = None, None
            try:
                length = len(forced) or turn["max_new_tokens"]
                ids, text = self.adapter.generate(Request(history, length, forced=bool(forced), **settings))
            except Exception as error:
                failure = {"kind": "refused" if isinstance(error, Refused) else "raised", "message": _describe(error)}
            listed = [(event.label, event.step) for event in self.recorder.events]
            accounts.append({"ids": ids, "text": text, "seen_as": self.recorder.seen_as, "events": listed})
            events += self.recorder.events
            if failure:
                break
            # Every runner continues from the reference's answer, so that later turns stay comparable.
            history.append(Message("assistant", [answers[index] if answers else text]))
        timings = {"load_seconds": loaded - started, "seconds": time.perf_counter() - loaded}
        np.savez(self.job.scratch / "out.npz", *(event.rows for event in events))
        self.recorder.begin_turn()
        return {"turns": accounts, "failure": failure, "info": {**self.adapter.info, **timings}}

    def geometry(self, sizes: list[tuple[int, int]], image_token_id: int | None) -> list[dict[str, Any]]:
        self.adapter.begin_probe()
        results = []
        for width, height in sizes:
            self.recorder.begin_turn()
            picture = np.full((height, width, 3), (200, 90, 30), np.uint8)
            try:
                self.adapter.observe_geometry(Request([Message("user", [picture, "?"])], max_new_tokens=1))
                results.append(_geometry_of(self.recorder.events, image_token_id))
            except Exception as error:
                results.append({"error": _describe(error), "refused": isinstance(error, Refused)})
                self.adapter.begin_probe()  # a request that broke off may have left its tokens in a cache
        return results


def _geometry_of(events: list[Event], image_token_id: int | None) -> dict[str, Any]:
    def rows(prefix: str) -> list[np.ndarray]:
        return [event.rows for event in events if event.step == 0 and event.label.startswith(prefix)]

    prompt = np.concatenate([np.zeros(0, np.int64), *rows("text_embeddings.in.")])
    places = np.flatnonzero(prompt == image_token_id)
    return {
        "image_tokens": len(places),
        # The markers between the placeholders tell a grid of 2 by 3 from one of 3 by 2.
        "layout": f"{zlib.crc32(prompt[places[0] : places[-1]].tobytes()):08x}" if len(places) else None,
        "pixel_values": sum(r.size for r in rows("vision_embeddings.in.") if r.dtype.kind == "f"),
        "aspect_ratio_ids": [int(n) for ids in rows("vision_embeddings.in.aspect_ratio_ids") for n in ids.ravel()],
    }


def _describe(error: Exception) -> str:
    traceback.print_exception(error)
    return f"{type(error).__name__}: {str(error).strip()[-1500:]}"


def serve() -> None:
    faulthandler.enable()
    requests, replies = os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a library that asks a question must not eat a request
    os.dup2(2, 1)  # whatever libraries print goes to the log
    opening, worker = json.loads(requests.readline()), None
    for line in requests:
        request = json.loads(line)
        try:
            worker = worker or Worker(**opening)
            reply = {"result": getattr(worker, request["operation"])(**request["arguments"])}
        except Exception as error:
            reply = {"error": _describe(error)}
        sys.stderr.flush()
        print(json.dumps(reply, default=str), file=replies, flush=True)
