"""Which probe and turn a plot shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from enabler_utils.errors import BadInput
from enabler_utils.report.parts import NothingToShow
from enabler_utils.report.plots.canvas import Plot
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import StageResult, Verdict
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.tolerance import DEFAULT


@dataclass(frozen=True)
class Subject:
    """One turn of one probe, at one stage."""

    compared: ProbeComparison
    result: StageResult
    pair: TurnPair
    limit: float | None = None  # for errors that the stage's own does not judge

    @property
    def name(self) -> str:
        probe = self.pair.probe
        return probe.name + (f", turn {self.pair.index + 1}" if len(probe.turns) > 1 else "")

    @property
    def sides(self) -> tuple[str, str]:
        theirs, ours = ("alone", "as served") if self.pair.probe.condition else ("reference", "candidate")
        return f"{self.pair.reference_trace.runner} ({theirs})", f"{self.pair.candidate_trace.runner} ({ours})"

    @property
    def of_turn(self) -> StageResult:
        checks = [check for check in self.result.checks if check.turn == self.pair.index]
        return StageResult.of(self.result.stage, checks or self.result.checks)

    @property
    def verdict(self) -> Verdict:
        """The stage's, which knows of harmless causes, unless this turn is not the one at fault."""
        alone = self.of_turn.verdict
        return alone if alone is Verdict.MATCH and len(self.pair.probe.turns) > 1 else self.result.verdict

    @property
    def finding(self) -> str:
        causes = [self.result.origin, self.result.harmless] if self.verdict is not Verdict.MATCH else []
        because = f" ({', '.join(filter(None, causes))})" if any(causes) else ""
        return f"{self.result.stage}, {self.verdict.replace('_', ' ')}{because}: {self.of_turn.decisive.detail}"

    @property
    def tolerance(self) -> float:
        return self.limit or self.of_turn.decisive.tolerance or DEFAULT.limit

    @property
    def isolated(self) -> TurnPair | None:
        """The same turn with the reference's tensors fed at earlier stages."""
        trace = self.result.isolated and self.result.isolated.trace
        return replace(self.pair, candidate_trace=trace) if trace and self.pair.index < len(trace.turns) else None

    def plot(self, title: str, height: float) -> Plot:
        return Plot(f"{title}: {self.name}", self.finding, height)

    def undrawable(self, reason: str) -> NothingToShow:
        return NothingToShow(f"{reason} on the probe {self.name!r}: {self.of_turn.decisive.detail}.")

    def gravity(self) -> tuple[float, ...]:
        """Sorts the most telling first."""
        decisive, diverged = self.of_turn.decisive, self.verdict is Verdict.DIVERGED
        return (
            not diverged or bool(self.compared.accepted),
            self.result is not self.compared.first_divergence,
            list(Verdict).index(self.verdict),
            diverged and self.result.origin != "own",
            diverged and list(Stage).index(self.result.stage),
            self.pair.index if diverged else -(decisive.error or 0),
            not self.pair.has_pictures,
        )


def narrowed(comparison: Comparison, probe: str | None) -> Comparison:
    """With that probe alone, if one is named."""
    return comparison if probe is None else replace(comparison, probes=(comparison[probe],))


def choose(
    comparison: Comparison,
    stages: Sequence[Stage],
    probe: str | None,
    turn: int | None,
    drawable: Callable[[TurnPair], bool],
) -> Subject:
    """The probe that first diverges at one of these stages, or else the one with the largest error."""
    probes = narrowed(comparison, probe).probes
    if turn is not None and not 0 <= turn < (most := max(len(compared.probe.turns) for compared in probes)):
        raise BadInput(f"There is no turn {turn}. Turns are counted from 0 to {most - 1}.")
    files, subjects = comparison.reference.files, []
    for compared, result in ((compared, compared[stage]) for compared in probes for stage in stages):
        candidate = result.trace or compared.candidate
        for index in range(min(len(compared.reference.turns), len(candidate.turns))):
            pair = TurnPair(compared.probe, files, compared.reference, candidate, index)
            if turn in (None, index) and result.trace and drawable(pair):
                subjects.append(Subject(compared, result, pair))
    if not subjects:
        result = comparison.stage(stages[0]) if probe is None else probes[0][stages[0]]
        raise NothingToShow(f"Nothing to draw at {result.stage} ({result.verdict.replace('_', ' ')}): {result.summary}")
    return min(subjects, key=Subject.gravity)
