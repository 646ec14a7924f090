"""Runs probes on one implementation, and reports what its sub-models were given."""

import re
import time
import zlib

import numpy as np

from enabler_utils.core.ir.parts import PIXEL_INPUTS
from enabler_utils.core.jobs.preloads import import_for_good
from enabler_utils.runners.traces.calls import Call
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Adapter, Message, Question
from enabler_utils.runners.worker.failures import RAISED_BY, Refused, describe, lack_in, last_line
from enabler_utils.runners.worker.logits_watch import LogitsWatch
from enabler_utils.runners.worker.messages import (
    Decoding,
    Exceptional,
    Given,
    Setup,
    SizeReport,
    TraceReport,
    TurnOrder,
    TurnReport,
)


class Worker:
    def __init__(self, setup: Setup) -> None:
        self.recorder = LogitsWatch() if setup.logits_only else Recorder()
        module, name = setup.adapter.split(":")
        self.adapter: Adapter = getattr(import_for_good(f"{__package__}.{module}"), name)(setup, self.recorder)

    def refusal(self) -> str | None:
        """Why the implementation does not support this model, if it does not. Other errors may not last."""
        try:
            self.adapter.begin_probe()
        except RuntimeError as error:
            if not re.search("Unsupported .*model type", str(error)):
                raise
            return last_line(error)
        return None

    def run_probe(self, turns: list[TurnOrder], decoding: Decoding, follows: bool) -> TraceReport:
        started = time.perf_counter()
        self.adapter.begin_probe(follows or self.adapter.setup.logits_only)
        loaded = time.perf_counter()
        history: list[Given] = []
        reports, failure, raised_by = [], None, {}
        for turn in turns:
            history = [*(history if decoding.chat else []), *turn.earlier, Given(turn.role, turn.parts, turn.fields)]
            self.recorder.begin_turn(turn.forced_ids, turn.substitutes)
            length, ids, text = len(turn.forced_ids) or turn.max_new_tokens, None, None
            question = Question(
                [Message(given.role, given.parts) for given in history],
                length,
                forced=bool(turn.forced_ids),
                fields={index: given.fields for index, given in enumerate(history) if given.fields},
                new=len(turn.earlier) + 1,
                **vars(decoding),
            )
            try:
                ids, text = self.adapter.generate(question)
            except Exception as error:
                failure = _exceptional(error)
                raised_by = {RAISED_BY: None if lack_in(failure.message) else self.adapter.origin_of(error, question)}
            reports.append(TurnReport(self.recorder.calls, ids, text))
            if failure:
                break
            # Every runner continues from the reference's answer, so that later turns stay comparable.
            if turn.answer_stays:
                history.append(Given("assistant", [(text or "") if turn.answer is None else turn.answer], {}))
        self.recorder.begin_turn()
        timings = {"load_seconds": loaded - started, "seconds": time.perf_counter() - loaded}
        return TraceReport(reports, failure, {**self.adapter.info, **timings, **raised_by})

    def measure_sizes(self, sizes: list[tuple[int, int]], image_token_id: int | None) -> list[SizeReport]:
        self.adapter.begin_probe()
        reports = []
        for width, height in sizes:
            self.recorder.begin_turn()
            picture = np.full((height, width, 3), (200, 90, 30), np.uint8)
            try:
                self.adapter.observe_geometry(Question([Message("user", [picture, "?"])], max_new_tokens=1))
                reports.append(_size_report(self.recorder.calls, image_token_id))
            except Exception as error:
                if lack_in((failure := _exceptional(error)).message):
                    raise
                reports.append(SizeReport(failure=failure))
                self.adapter.begin_probe()  # a request that broke off may have left its tokens in a cache
        return reports


def _size_report(calls: list[Call], image_token_id: int | None) -> SizeReport:
    def inputs(part: str) -> list[tuple[str, np.ndarray]]:
        return [item for call in calls if (call.part, call.step) == (part, 0) for item in call.inputs.items()]

    prompt = np.concatenate([np.zeros(0, np.int64), *(ids.ravel() for _, ids in inputs("text_embeddings"))])
    places, vision = np.flatnonzero(prompt == image_token_id), inputs("vision_embeddings")
    return SizeReport(
        image_tokens=len(places),
        pixel_values=sum(array.size for name, array in vision if name in PIXEL_INPUTS),
        aspect_ratio_ids=[int(n) for name, ids in vision if name == "aspect_ratio_ids" for n in ids.ravel()],
        # The markers between the placeholders tell a grid of 2 by 3 from one of 3 by 2.
        layout=f"{zlib.crc32(prompt[places[0] : places[-1]].tobytes()):08x}" if len(places) else None,
    )


def _exceptional(error: Exception) -> Exceptional:
    return Exceptional(describe(error), refused=isinstance(error, Refused))
