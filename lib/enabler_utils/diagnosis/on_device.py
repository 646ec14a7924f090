"""A candidate on its own device and settings, held against itself on the CPU under strict ones.

The port is judged on the CPU first. What differs here has the same code and weights, so the move is its proven cause.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from enabler_utils.core.ir.parts import role_of
from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.protocol import Reply, Request
from enabler_utils.core.storage import log_file
from enabler_utils.diagnosis.defaults import DEVICE, OVERFLOW, RUNTIME_SETTING
from enabler_utils.diagnosis.device_replay import Drifts, FindLayer, MeasureDrift
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.layers.descent import ROLES
from enabler_utils.diagnosis.layers.messages import Subject, with_inputs
from enabler_utils.diagnosis.layers.sides import module_paths
from enabler_utils.errors import Blocked
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.runner import STRICT, Runner
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.acceptance import Entry
from enabler_utils.verdict.cause import Descent, Diagnosis
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.evidence import Move
from enabler_utils.verdict.judge.probe import judge_probe
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.serving.against_alone import compare_with_alone
from enabler_utils.verdict.serving.conditions import sequences_of
from enabler_utils.verdict.tolerance import Tolerance

_AFFORDABLE = "Whether you can afford the difference is a question for `enabler evaluate`"
_FIXES = {
    DEVICE: f"In OpenVINO's plugin for that device, or its driver. {_AFFORDABLE}",
    RUNTIME_SETTING: f"In ov_config. {_AFFORDABLE}",
    OVERFLOW: "In ov_config: use f32 or bf16 for that setting, or raise ACTIVATIONS_SCALE_FACTOR on a GPU",
}


def check_on_device(
    bench: Bench, at_home: Comparison, moved: Runner, accepted: Mapping[str, Entry] | None = None
) -> Comparison:
    """`at_home` has `moved` on the CPU under strict settings as its candidate."""
    if moved == at_home.candidate:
        return at_home
    place = f"on {moved.device}" + (f" with {_spelled(settings)}" if (settings := _settings_of(moved)) else "")
    sound = [one.probe for one in at_home.probes if one.may_pass(accepted or {}) and not one.probe.condition]
    if not sound:
        return at_home.with_warnings(f"It does not pass on the CPU under strict settings, so it was not run {place}.")
    there = compare_runners(bench, at_home.candidate, moved, sound, at_home.tolerance, repeating=True)
    explained: dict[Stage, Diagnosis] = {}

    def merged(home: ProbeComparison) -> ProbeComparison:
        if home.probe not in sound:
            return home
        found, replays = there[home.probe.name], _Replays(bench, at_home, moved, home)
        replayed: dict[Stage, tuple[Check, ...]] | None = None
        if _is_untapped(found):
            replayed = {stage: replays.checks(stage) for stage in Stage if stage is not Stage.GENERATION}
        compared = judge_probe(replace(home.evidence, move=Move(place, found.evidence, replayed)), at_home.tolerance)
        named = {}
        for result in (one for one in compared.faults if one.checks != home[one.stage].checks):
            if first := explained.get(result.stage):  # one search is enough
                named[result.stage] = Diagnosis(first.cause, f"On an earlier probe: {first.evidence}", fix=first.fix)
            else:
                named[result.stage] = explained[result.stage] = replays.diagnosis(result)
        return compared.with_diagnoses(named)

    judged = tuple(map(merged, at_home.probes))
    conditions = there.probes[len(sound) :]
    if any(map(_is_untapped, there.probes)):
        # A probe that passes only with its replays has not run on a used pipeline yet.
        unused = [one.probe for one in there.probes[: len(sound)] if not one.verdict.passes]
        passed = [one.probe for one in judged if one.probe in unused and one.may_pass(accepted or {})]
        joined = sequences_of(passed, repeating=True)
        sequences = [compare_with_alone(bench, moved, probe, there.tolerance) for probe, _ in joined]
        conditions = _failing_by_their_answers([*sequences, *conditions], there.tolerance)
    return replace(at_home, candidate=moved, probes=judged + diagnose(bench, replace(there, probes=conditions)).probes)


def _is_untapped(compared: ProbeComparison) -> bool:
    return not compared.candidate.info.get("tapped", True) and not compared.candidate.failure


def _failing_by_their_answers(conditions: list[ProbeComparison], tolerance: Tolerance) -> tuple[ProbeComparison, ...]:
    """Logits that cannot be seen block none of them."""
    judged = (judge_probe(replace(one.evidence, observable=(Stage.GENERATION,)), tolerance) for one in conditions)
    return tuple(one for one in judged if not one.verdict.passes or one.has_other_answer)


def _settings_of(moved: Runner) -> dict[str, Any]:
    return {name: value for name, value in moved.properties.items() if STRICT.get(name) != value}


def _spelled(settings: Mapping[str, Any]) -> str:
    return " and ".join(f"{name}={value}" for name, value in settings.items())


@dataclass(frozen=True)
class _Replays:
    """One probe's calls, as the candidate made them on the CPU."""

    bench: Bench
    comparison: Comparison
    moved: Runner
    home: ProbeComparison

    def _subjects(self, stage: Stage) -> Iterator[tuple[str, Subject]]:
        runner, probe = self.comparison.candidate, self.home.probe
        if runner.kind.paged:  # a paged cache belongs to GenAI's engine, and a stateful one to the graph
            runner = replace(runner, name=runner.kind.other_back_end or runner.name)
        trace = self.bench.trace(runner, probe, after=self.home.reference)
        if trace.failure:
            raise Blocked(f"its calls could not be recorded without paged attention: {trace.failure.message}")
        # Only the first turn starts from an empty cache, and beams cannot be made again after the prompt.
        calls = [
            with_inputs(call)
            for index, turn in enumerate(trace.turns)
            for call in turn.calls
            if role_of(call.part) is ROLES.get(stage) and call.part in runner.files.ir_parts
            if call.part != "language" or (index == 0 and (not probe.has_beams or call.step == 0))
        ]
        for part in dict.fromkeys(call.part for call in calls):
            own, path = [call for call in calls if call.part == part], runner.files.ir_parts[part]
            yield part, Subject(path, self.moved.device, dict(self.moved.properties), False, own, [])

    def _ask(self, request: Request[Reply], part: str) -> Reply:
        self.bench.close()
        label, log = f"Replaying {part} on {self.moved.device}", log_file(self.bench.folder, "device")
        return run_jobs([request], log, label, timeout=self.bench.timeout)[0]

    def _checks(self, stage: Stage, part: str, drifts: Drifts) -> Iterator[Check]:
        for drift, noise in drifts:
            label = f"{part}.out.{drift.name}"
            if math.isinf(drift.worst):
                yield Check(f"{stage}/{label}", Verdict.DIVERGED, f"{label} has Inf or NaN", math.inf)
            else:
                yield self.comparison.tolerance.check(replace(drift, name=f"{stage}/{label}"), noise)

    def checks(self, stage: Stage) -> tuple[Check, ...]:
        """None for a stage that runs on the host alone."""
        checks: list[Check] = []
        try:
            for part, subject in self._subjects(stage) if stage in ROLES else ():
                checks += self._checks(stage, part, self._ask(MeasureDrift(subject, [subject.properties]), part)[0])
        except Blocked as error:
            checks.append(Check(stage.value, Verdict.BLOCKED, str(error)))
        return tuple(checks)

    def diagnosis(self, result: StageResult) -> Diagnosis:
        settings = _settings_of(self.moved)
        cause = DEVICE if self.moved.device != "CPU" else RUNTIME_SETTING
        evidence = f"It passes on the CPU under strict settings, and {result.summary}"
        try:
            for part, subject in self._subjects(result.stage) if result.stage in ROLES else ():
                base = {name: STRICT[name] for name in subject.properties if name in STRICT}
                trials = [subject.properties, base, *(base | {name: value} for name, value in settings.items())]
                drifts = self._ask(MeasureDrift(subject, trials if settings else trials[:1]), part)
                whole, *alone = (StageResult.of(result.stage, self._checks(result.stage, part, one)) for one in drifts)
                if whole.diverged:
                    if alone and not alone[0].diverged:
                        guilty = [item for item, one in zip(settings.items(), alone[1:], strict=True) if one.diverged]
                        cause, settings = RUNTIME_SETTING, dict(guilty) or settings
                        evidence += f". Replayed alone, {part} differs with {_spelled(settings)}, and not without"
                    if whole.decisive.error == math.inf and ("f16" in settings.values() or not base):
                        cause = OVERFLOW
                    return Diagnosis(cause, evidence, 0.0, _FIXES[cause], descent=self._descent(part, subject))
            descent = Descent("No sub-model differs there when it is replayed alone, without paged attention.")
        except (Blocked, WorkerFailed) as error:
            descent = Descent(f"No layer was searched: {str(error).splitlines()[0][:300].rstrip('.')}.")
        return Diagnosis(cause, evidence, 0.0, _FIXES[cause], descent=descent)

    def _descent(self, part: str, subject: Subject) -> Descent:
        namer = self.comparison.candidate if self.comparison.reference.kind.runs_ir else self.comparison.reference
        layers, module = self._ask(FindLayer(replace(subject, paths=module_paths(self.bench, namer, part))), part)
        if not module or (worst := layers[module].max()) <= self.comparison.tolerance.limit / 5:
            return Descent(f"No layer of {subject.path.name} differs by itself when it is given the CPU's input.")
        usual = median(rows.max() for rows in layers.values())
        how = f"drifts most, by {worst:.1e}. The median module drifts by {usual:.1e}"
        how = how if math.isfinite(worst) else "is the first to give Inf or NaN"
        prompt_rows = subject.calls[0].inputs["inputs_embeds"].shape[1] if part == "language" else None
        account = f"Given the CPU's input, {module} in {subject.path.name} {how}."
        return Descent(account, module, tuple(layers.items()), prompt_rows)
