"""How results are put into words, the same in HTML, Markdown, plots and the terminal."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.words import counted
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.records import (
    CauseRecord,
    ComparisonRecord,
    CoverageRecord,
    DivergenceRecord,
    ProbeRecord,
    StageRecord,
)

OTHER_CAUSES = "Other causes that were considered"
STAGE_MEANINGS = {
    "tokens": "the prompt's ids",
    "processor": "what enters the vision model",
    "vision": "the image embeddings",
    "placement": "where the images lie in the prompt",
    "lm_inputs": "what enters the language model",
    "logits": "what leaves the language model",
    "generation": "the answer",
}
_GRAVITY = ("diverged", "blocked", "close")


def plain(value: object, limit: int = 2000) -> str:
    """Bounded text without Hub tokens, and without characters that steer a terminal or reorder a line."""
    text = redact(str(value))
    if len(text) > limit:
        text = f"{text[:limit]}… ({len(text) - limit:,} more characters)" if limit > 200 else text[: limit - 1] + "…"
    return "".join(char if char.isprintable() or _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char in "\n\t\u00a0\u3000\u200c\u200d"  # spaces and joiners are part of many scripts


def number(value: float | None) -> str:
    return "" if value is None else "0" if value == 0 else f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e+")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds < 59.95 else "{} min {} s".format(*divmod(round(seconds), 60))


def verdict_word(stage: StageRecord) -> str:
    if stage["verdict"] == "diverged" and stage["origin"] == "inherited":
        return "inherited"
    return {"not_applicable": "n/a"}.get(stage["verdict"], stage["verdict"].replace("_", " "))


def noise(stage: StageRecord) -> str:
    return "" if (measured := stage.get("noise")) is None else f"noise {number(measured)}"


def purpose(result: ComparisonRecord) -> str:
    """What a step's comparison is for, and its label."""
    label = result.get("label") or f"{result['reference']} against {result['candidate']}"
    checked = {"export": "The export", "port": "The port"}.get(result.get("role", ""))
    return f"{checked}: {label}" if checked else label


def runners(result: ComparisonRecord) -> dict[str, str]:
    return {"reference": result["reference"], "candidate": result["candidate"]}


def _causes(first: DivergenceRecord) -> str:
    causes = dict.fromkeys([first["cause"], *(further["cause"] for further in first.get("also", []))])
    named = " and ".join(cause for cause in causes if cause != UNKNOWN)
    return f"{named} and an unknown cause" if named and UNKNOWN in causes else named or "cause unknown"


def headline(result: ComparisonRecord) -> str:
    if first := result["first_divergence"]:
        layer = f", in {first['layer']}" if first.get("layer") else ""
        return f"Diverged at {first['stage']}: {_causes(first)}{layer}"
    if result["verdict"] == "blocked":
        return "Blocked: nothing is known either way"
    checks = result.get("checks", [])
    if result["verdict"] == "diverged":
        return f"Diverged: {', '.join(check['name'] for check in checks if check['verdict'] == 'diverged')}"
    if result["verdict"] == "match":
        return "Match: the two sides agree" + (" within your tolerance" if result.get("tolerance") else "")
    probes = [probe for one in (result, *result.get("other_comparisons", [])) for probe in one["probes"]]
    causes = [s["cause"] for probe in probes for s in probe["stages"] if s["verdict"] == "close"]
    causes += ["accepted differences" for probe in probes if probe["accepted"]]
    causes += [check["name"] for check in checks if check["verdict"] == "close"]
    return f"Close: {', '.join(dict.fromkeys(filter(None, causes))) or 'harmless differences only'}"


def elsewhere(result: ComparisonRecord) -> list[str]:
    """What a whole result holds besides its main comparison."""
    others = [f"{purpose(one)}. {headline(one)}." for one in result.get("other_comparisons", [])]
    return others + [check["detail"] for check in result.get("checks", []) if check["verdict"] == "diverged"]


def scope(result: ComparisonRecord) -> str:
    """With the back ends that really ran."""
    backends = {side: facts.get("backend") for side, facts in result["provenance"].items()}
    names = [f"{name} ({backends[side]})" if backends[side] else name for side, name in runners(result).items()]
    return f"{' against '.join(names)}, on {counted(len(result['probes']), 'probe')}"


def tolerance_notices(results: Iterable[ComparisonRecord]) -> list[str]:
    chosen = dict.fromkeys(tolerance for result in results if (tolerance := result.get("tolerance")))
    return [f"The tolerance was set to {tolerance:g} by the tolerance parameter." for tolerance in chosen]


def coverage_facts(coverage: CoverageRecord) -> dict[str, str]:
    lists = {"Covers": coverage["covers"], "Does not cover": coverage["not_covered"]}
    return {name: "; ".join(text.rstrip(".") for text in texts) for name, texts in lists.items() if texts}


def reach(result: ComparisonRecord) -> dict[str, str]:
    """What the verdict speaks for."""
    facts, tolerance = coverage_facts(result["coverage"]) if "coverage" in result else {}, result.get("tolerance")
    return facts | ({"Tolerance": f"{tolerance:g}, set by the tolerance parameter"} if tolerance else {})


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) or not text else f"{text}."


def cause_facts(found: CauseRecord, also: Sequence[CauseRecord]) -> dict[str, str]:
    facts = {}
    for count, cause in enumerate((found, *also), 1):
        suffix = f" {count}" if also else ""
        facts[f"Cause{suffix}"] = sentence(f"{cause['cause']}: {cause['evidence']}")
        if (left := cause["residual"]) is not None and not also and "undoing" not in cause["evidence"]:
            facts["Cause"] += f" Undoing that leaves {f'an error of {number(left)}' if left else 'no error'}."
        facts[f"Fix{suffix}"] = sentence(cause["fix"])
    return {name: text for name, text in facts.items() if text}


def divergence_facts(first: DivergenceRecord) -> dict[str, str]:
    """Stage, cause and fix, in that order. A proven cause says what was observed better than the raw measurement."""
    stage = f"{first['stage']} ({STAGE_MEANINGS[first['stage']]}), on the probe {first['probe']!r}"
    is_news = first["cause"] == UNKNOWN and first["observed"].rstrip(".") not in first["evidence"]
    facts = {
        "Stage": sentence(f"{stage}: {first['observed']}" if is_news else stage),
        "Layer": " ".join(filter(None, [sentence(first.get("layer") or ""), first.get("layer_evidence")])),
        **cause_facts(first, first.get("also", [])),
    }
    return {name: text for name, text in facts.items() if text}


def other_causes(ruled_out: Sequence[str], untested: Mapping[str, str]) -> list[str]:
    """The hypotheses that did not hold. They belong in a fold."""
    by_reason = defaultdict(list)
    for cause, reason in untested.items():
        by_reason[reason].append(cause)
    sentences = [f"Tested and ruled out: {', '.join(ruled_out)}."] * bool(ruled_out)
    return sentences + [
        f"Could not be tested, because {why}: {', '.join(causes)}." for why, causes in by_reason.items()
    ]


def other_causes_of(first: DivergenceRecord) -> list[str]:
    return other_causes(first.get("ruled_out", []), first.get("untested", {}))


class Fault(NamedTuple):
    stage: str
    probe: str
    cause: str
    observed: str
    fix: str


def further_faults(result: ComparisonRecord) -> list[Fault]:
    """Each fault that the first divergence does not explain, once per stage and cause."""
    found: dict[tuple[str, str], Fault] = {}
    for probe in (probe for probe in result["probes"] if not probe["accepted"]):
        if first := probe["first_divergence"]:
            for cause in (first, *first.get("also", [])):
                fault = Fault(first["stage"], probe["name"], cause["cause"], first["observed"], cause["fix"])
                found.setdefault((fault.stage, fault.cause), fault)
        for stage in (s for s in probe["stages"] if s["verdict"] == "diverged" and s["origin"] == "own"):
            fix = stage.get("fix", "")
            fault = Fault(stage["stage"], probe["name"], stage["cause"] or UNKNOWN, stage["detail"], fix)
            found.setdefault((fault.stage, fault.cause), fault)
            if layer := stage.get("layer"):  # it is searched on one probe, which then speaks for the fault
                found[fault.stage, fault.cause] = fault._replace(observed=f"in {layer}, {fault.observed}")
    if first := result["first_divergence"]:
        for cause in (first, *first.get("also", [])):
            found.pop((first["stage"], cause["cause"]), None)
    return list(found.values())


def gravest_probes(probes: Sequence[ProbeRecord], limit: int) -> list[ProbeRecord]:
    """At most `limit` probes, in their own order. Those that pass are left out first."""

    def rank(index: int) -> tuple[int, int]:
        probe = probes[index]
        verdict = "close" if probe["accepted"] else probe["verdict"]
        verdicts = [stage["verdict"] for stage in probe["stages"]]
        first = verdicts.index("diverged") if "diverged" in verdicts else 0
        return _GRAVITY.index(verdict) if verdict in _GRAVITY else len(_GRAVITY), first

    return [probes[index] for index in sorted(sorted(range(len(probes)), key=rank)[:limit])]


def left_out(shown: int, total: int) -> str:
    return f"{shown} of {total} probes are shown, those that fail first." if shown < total else ""
