"""Runs cases through the comparison and the diagnosis, as `enabler compare` does."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from benchmarks.faults.trial import THREE_PROMPTS, Site, Trial

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    verdict: str
    stage: str | None
    cause: str | None
    evidence: str
    answers: list[tuple[str, str | None]]  # on the three prompts: the reference's, and the candidate's unless it raised
    pattern: str | None = None

    @property
    def is_right(self) -> bool:
        if self.trial.stage is None:
            return self.verdict in ("match", "close")
        return (self.stage, self.cause) == (self.trial.stage, self.trial.cause)

    @property
    def is_rightly_described(self) -> bool:
        """For a cause that is unknown: the right general model, in words that hold what was planted."""
        as_planted = self.pattern == self.trial.pattern and re.search(self.trial.words, self.evidence) is not None
        return self.cause == UNKNOWN and self.trial.pattern is not None and as_planted

    @property
    def is_wrongly_described(self) -> bool:
        """It claims a rule, and not the one that was planted."""
        claims = self.cause == UNKNOWN and self.pattern not in (None, DIFFUSE)
        return claims and self.trial.pattern is not None and not self.is_rightly_described

    def __str__(self) -> str:
        found = f"{self.stage}, {self.cause}" if self.stage else self.verdict
        if self.cause == UNKNOWN and self.trial.pattern:
            found += f" ({self.pattern})" if self.is_rightly_described else f" ({self.pattern}, NOT AS PLANTED)"
        expected = f"{self.trial.stage}, {self.trial.cause}" if self.trial.stage else "no alarm"
        return f"ok    {self.trial} -> {found}" if self.is_right else f"WRONG {self.trial} -> {found}, not {expected}"


def run_trials(bench: Bench, trials: Sequence[Trial], seed: int, with_text: bool) -> Iterator[Outcome]:
    for family, against in dict.fromkeys((trial.family, trial.reference) for trial in trials):
        group = [trial for trial in trials if (trial.family, trial.reference) == (family, against)]
        reference = runner(against, family)
        # A reference takes ten seconds to start, so it does all its probes at once.
        for probe in [*(trial.probe for trial in group), *(THREE_PROMPTS if with_text else ())]:
            bench.trace(reference, probe)
        sound = {name: runner(name, family) for name in {trial.runner for trial in group}}
        for trial in group:
            with tempfile.TemporaryDirectory() as folder:
                random = Random(f"{seed} {trial}")
                site = Site(sound[trial.runner], Path(folder), random, bench.trace(reference, trial.probe))
                candidate = trial.plant(site)
                theirs = replace(reference, folder=candidate.folder) if trial.on_both_sides else reference
                comparison = compare_runners(bench, theirs, candidate, [trial.probe])
                answers = _answers(bench, reference, candidate) if with_text and trial.stage else []
                comparison = diagnose(bench, comparison)
                if candidate is not site.sound:
                    bench.close()  # it holds files that are about to go
            yield _outcome(trial, comparison, answers)


def _answers(bench: Bench, reference: Runner, candidate: Runner) -> list[tuple[str, str | None]]:
    plain = replace(candidate, taps=False) if candidate.kind.uses_genai_build else candidate
    traces = [(bench.trace(reference, probe), bench.trace(plain, probe)) for probe in THREE_PROMPTS]
    return [
        ((theirs.turns[0].text or "").strip(), None if ours.failure else (ours.turns[0].text or "").strip())
        for theirs, ours in traces
    ]


def _outcome(trial: Trial, comparison: Comparison, answers: list[tuple[str, str | None]]) -> Outcome:
    verdict, first = comparison.verdict.value, comparison.probes[0].first_divergence
    if first is None or (found := first.diagnosis) is None:
        return Outcome(trial, verdict, None, None, comparison.blocker or "", answers)
    return Outcome(trial, verdict, first.stage.value, found.cause, found.evidence, answers, found.pattern)
