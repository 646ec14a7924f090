"""Runs cases through the comparison and the diagnosis, as `enabler compare` does."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from benchmarks.faults.trial import THREE_PROMPTS, Site, Trial

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.patterns.in_rows import DIFFUSE
from enabler_utils.probes.probe import Probe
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
    commands: dict[str, str] = field(default_factory=dict)  # the verdict of each, where they ran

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

    @property
    def commands_agree(self) -> bool:
        return len(set(self.commands.values())) <= 1

    def __str__(self) -> str:
        found = f"{self.stage}, {self.cause}" if self.stage else self.verdict
        if self.cause == UNKNOWN and self.trial.pattern:
            found += f" ({self.pattern})" if self.is_rightly_described else f" ({self.pattern}, NOT AS PLANTED)"
        expected = f"{self.trial.stage}, {self.trial.cause}" if self.trial.stage else "no alarm"
        found += f"; the commands {'agree' if self.commands_agree else 'DIFFER'}: {self.commands}" * bool(self.commands)
        return f"ok    {self.trial} -> {found}" if self.is_right else f"WRONG {self.trial} -> {found}, not {expected}"


@dataclass(frozen=True)
class Planted:
    trial: Trial
    reference: Runner  # on the sound files
    candidate: Runner
    folder: Path  # for its files, until the next case


def planted(bench: Bench, trials: Sequence[Trial], seed: int, further: Sequence[Probe] = ()) -> Iterator[Planted]:
    for family, against in dict.fromkeys((trial.family, trial.reference) for trial in trials):
        group = [trial for trial in trials if (trial.family, trial.reference) == (family, against)]
        reference = runner(against, family)
        # A reference takes ten seconds to start, so it does all its probes at once.
        for probe in [*(trial.probe for trial in group), *further]:
            bench.trace(reference, probe)
        for trial in group:
            with tempfile.TemporaryDirectory() as folder:
                sound, wanted = runner(trial.runner, family), bench.trace(reference, trial.probe)
                candidate = trial.plant(Site(sound, Path(folder), Random(f"{seed} {trial}"), wanted))
                yield Planted(trial, reference, candidate, Path(folder))
                if candidate is not sound:
                    bench.close()  # it holds files that are about to go


def run_trials(
    bench: Bench,
    trials: Sequence[Trial],
    seed: int,
    with_text: bool,
    commands: Callable[[Planted], dict[str, str]] = lambda _: {},
) -> Iterator[Outcome]:
    for case in planted(bench, trials, seed, THREE_PROMPTS if with_text else ()):
        trial, candidate = case.trial, case.candidate
        theirs = replace(case.reference, folder=candidate.folder) if trial.on_both_sides else case.reference
        comparison = compare_runners(bench, theirs, candidate, [trial.probe])
        answers = _answers(bench, case.reference, candidate) if with_text and trial.stage else []
        yield replace(_outcome(trial, diagnose(bench, comparison), answers), commands=commands(case))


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
