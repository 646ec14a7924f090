"""Runs probes on one implementation, and reports what its sub-models were given."""

import re
import time
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from enabler_utils.core.ir.parts import PIXEL_INPUTS
from enabler_utils.core.jobs.preloads import import_for_good
from enabler_utils.probes.probe import Message, Picture, Probe
from enabler_utils.runners.traces.calls import Call
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.rows import Substitute
from enabler_utils.runners.worker.adapter import Adapter, Question
from enabler_utils.runners.worker.failures import RAISED_BY, NoAnswer, Refused, describe, lack_in, last_line
from enabler_utils.runners.worker.logits_watch import LogitsWatch
from enabler_utils.runners.worker.messages import Failure, Observation, Setup, SizeReport, TurnReport


class Script(NamedTuple):
    """What a pass lays down for one turn, beyond what the probe asks."""

    answer: str | None = None  # the reference's, from which a chat goes on
    forced_ids: Sequence[int] = ()
    substitutes: Mapping[str, Substitute] = {}  # rows, by the label at which they are fed


class Worker:
    def __init__(self, setup: Setup) -> None:
        self.recorder = LogitsWatch() if setup.logits_only else Recorder()
        module, name = setup.adapter.split(":")
        self.adapter: Adapter = getattr(import_for_good(module), name)(setup, self.recorder)

    def renew(self, pipeline_settings: Mapping[str, Any] | None = None) -> None:
        self.adapter.pipeline_settings = pipeline_settings or {}
        self.adapter.renew()

    def refusal(self) -> str | None:
        """Why the implementation does not support this model, if it does not. Other errors may not last."""
        try:
            self.renew()
        except RuntimeError as error:
            if not re.search("Unsupported .*model type", str(error)):
                raise
            return last_line(error)
        return None

    def observe(
        self, probe: Probe, scripts: Sequence[Script], without: tuple[str, ...] = (), renew: bool = True
    ) -> Observation:
        """On a new pipeline, unless told otherwise. The probe ends with the last script."""
        started = time.perf_counter()
        if renew:
            self.renew(probe.pipeline)
        loaded = time.perf_counter()
        history: list[Message] = []
        reports, failure, raised_by = [], None, {}
        for turn, script in zip(probe.turns, scripts, strict=False):
            history = [*(history if probe.chat else []), *turn.messages]
            forced = script.forced_ids or turn.manner.says
            self.recorder.begin_turn(forced, script.substitutes)
            length, ids, text = len(forced) or turn.max_new_tokens, None, None
            question = Question(probe, history, length, len(turn.messages), bool(forced), without, turn.manner)
            try:
                ids, text = self.adapter.generate(question)
            except Exception as error:
                failure = _failure_of(error)
                is_its_own = failure.kind != "hang" and not lack_in(failure.message)
                if is_its_own and turn.manner.ends == "failed":
                    failure = None
                elif is_its_own:
                    raised_by = {RAISED_BY: self.adapter.origin_of(error, question)}
            reports.append(TurnReport(self.recorder.calls, ids, text))
            if failure:
                break
            # Every runner continues from the reference's answer, so that later turns stay comparable.
            if turn.answer_stays:
                history.append(Message("assistant", ((text or "") if script.answer is None else script.answer,)))
        self.recorder.begin_turn()
        timings = {"load_seconds": loaded - started, "seconds": time.perf_counter() - loaded}
        return Observation(reports, failure, {**self.adapter.info, **timings, **raised_by})

    def measure_sizes(self, sizes: list[tuple[int, int]], image_token_id: int | None) -> list[SizeReport]:
        self.renew()
        reports = []
        for width, height in sizes:
            self.recorder.begin_turn()
            picture = np.full((height, width, 3), (200, 90, 30), np.uint8)
            try:
                self.adapter.observe_geometry(Question.of(Message("user", (Picture.of(picture), "?"))))
                reports.append(_size_report(self.recorder.calls, image_token_id))
            except Exception as error:
                if lack_in((failure := _failure_of(error)).message):
                    raise
                reports.append(SizeReport(failure=failure))
                self.renew()  # a request that broke off may have left its tokens in a cache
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


def _failure_of(error: Exception) -> Failure:
    if isinstance(error, NoAnswer):
        return Failure("hang", describe(error))
    return Failure("refused" if isinstance(error, Refused) else "raised", describe(error))
