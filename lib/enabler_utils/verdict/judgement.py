"""The verdict on a whole plan."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from enabler_utils.verdict.audit.findings import some
from enabler_utils.verdict.checks import Check, Verdict, overall
from enabler_utils.verdict.records import ComparisonRecord
from enabler_utils.verdict.results import EXPORT, SUITE, Comparison

_NAMED = 5  # probes in one sentence


@dataclass(frozen=True, repr=False)
class Judgement:
    comparisons: tuple[Comparison, ...] = ()  # the export's comes before those of the ports that run it
    checks: tuple[Check, ...] = ()
    remarks: tuple[str, ...] = ()
    accepted: frozenset[str] = frozenset()  # the entries of accepted_differences that were used

    def __repr__(self) -> str:
        return f"<Judgement {self.verdict}: {', '.join(map(repr, self.comparisons))}>"

    @property
    def verdict(self) -> Verdict:
        return overall([*(one.verdict for one in self.comparisons), *(check.verdict for check in self.checks)])

    @property
    def main(self) -> Comparison | None:
        """The one to look at: that which diverges at the earliest stage, or else the candidate's."""

        def rank(one: Comparison) -> tuple[int, ...]:
            first = one.first_diverged and one.first_diverged.first_divergence
            if first:
                return 0, one.role == SUITE, list(type(first.stage)).index(first.stage)
            return (1,) if one.blocker else (2, one.role in (EXPORT, SUITE))

        return min(self.comparisons, key=rank, default=None)

    @property
    def problems(self) -> list[str]:
        """Why it diverges: one sentence for each stage and cause, however many probes show it."""
        said = [sentence for comparison in self.comparisons for sentence in _divergences(comparison)]
        return said + [check.detail for check in self.checks if check.verdict is Verdict.DIVERGED]

    @property
    def blockers(self) -> list[str]:
        said = [sentence for comparison in self.comparisons for sentence in _blockers(comparison)]
        return said + [check.detail for check in self.checks if check.verdict is Verdict.BLOCKED]

    @property
    def reasons(self) -> list[str]:
        return self.problems + self.blockers

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*(warning for one in self.comparisons for warning in one.warnings), *self.remarks]))

    def as_dict(self) -> dict[str, Any]:
        """The main comparison's record, under the verdict of the whole."""
        main, is_blocked = self.main, self.verdict is Verdict.BLOCKED
        record: dict[str, Any] = {**main.as_dict()} if main else {"first_divergence": None, "stages": []}
        if is_blocked and main:
            record["coverage"] = {**record["coverage"], "covers": []}
        others: list[ComparisonRecord] = [one.as_dict() for one in self.comparisons if one is not main]
        return record | {
            "verdict": self.verdict.value,
            "blocker": ((main and main.blocker) or " ".join(self.blockers)) if is_blocked else None,
            "reasons": self.reasons,
            "warnings": self.warnings,
            "checks": [check.as_dict() for check in self.checks],
            "other_comparisons": others,
        }


def _divergences(comparison: Comparison) -> Iterator[str]:
    alike = defaultdict(list)
    for compared in comparison.probes:
        if not compared.accepted and (first := compared.describe_divergence()):
            causes = " and ".join(dict.fromkeys(one["cause"] for one in (first, *first["also"])))
            alike[first["stage"], causes].append((first, compared.advice))
    for (stage, cause), found in alike.items():
        names, (first, advice) = some([first["probe"] for first, _ in found], _NAMED), found[0]
        yield f"{comparison.label}: diverges at {stage} ({cause}) on {names}: {first['evidence']} {advice}".strip()


def _blockers(comparison: Comparison) -> list[str]:
    alike = defaultdict(list)
    for compared in comparison.probes:
        if not compared.accepted and compared.blocker:
            alike[f"{compared.blocker} {compared.advice}".strip()].append(compared.probe.name)
    reasons = [f"{some(names, _NAMED)}: {blocker}" for blocker, names in alike.items()]
    return [f"{comparison.label}: {reason}" for reason in reasons or filter(None, [comparison.blocker])]
