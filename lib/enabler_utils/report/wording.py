"""How results are put into words, the same in HTML, Markdown, plots and the terminal."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.words import counted
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.records import CauseRecord, ComparisonRecord, DivergenceRecord, ProbeRecord

STAGE_MEANINGS = {
    "tokens": "the prompt's ids",
    "processor": "what enters the vision model",
    "vision": "the image embeddings",
    "placement": "where the images lie in the prompt",
    "lm_inputs": "what enters the language model",
    "logits": "what leaves the language model",
    "generation": "the answer",
}
PIXEL_LIMIT = "2 levels"
_OWN, _ENTANGLED = "diverged, own", "diverged*"
_STRENGTH = {"diverged": 0.7, _OWN: 0.7, _ENTANGLED: 0.4, "inherited": 0.2, "n/a": 0.1}  # what needs a fix stands out
_WORD_MEANINGS = {
    "close": "it differs for a proven harmless cause",
    _OWN: "a further fault",
    _ENTANGLED: "could not be isolated from an earlier stage",
    "inherited": "comes from an earlier stage",
}
_GRAVITY = ("diverged", "blocked", "close")
_NAME = r"[^\s/\\]+"
_SPACED_NAME = r"[\w-]+(?: [\w()-]+){1,3}"  # such as "Program Files (x86)", where a separator follows
_ABSOLUTE = re.compile(
    rf"(?:file://|(?<![\w<>/\\.~)\]-]))(?:[A-Za-z]:[/\\]+|\\\\|/)(?:(?:{_SPACED_NAME}|{_NAME})[/\\]+)*({_NAME})"
)


def plain(value: object, limit: int = 2000) -> str:
    """Bounded text without Hub tokens, and without characters that steer a terminal or reorder a line."""
    text = redact(str(value))
    if len(text) > limit:
        text = f"{text[:limit]}… ({len(text) - limit:,} more characters)" if limit > 200 else text[: limit - 1] + "…"
    return "".join(char if char.isprintable() or _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char in "\n\t\u00a0\u3000\u200c\u200d"  # spaces and joiners are part of many scripts


def without_paths(text: str, known: Iterable[Path] = ()) -> str:
    """For what is published. Of an absolute path the last part stays. `known` folders go whatever their names hold."""
    folders = [form for path in (*known, Path.home(), Path.cwd()) for form in (path.absolute(), path.resolve())]
    for folder in sorted((str(folder) for folder in folders if folder.name), key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", "/folder", text)
    return redact(_ABSOLUTE.sub(lambda path: path[0] if path[0] == "/dev/null" else f"…/{path[1]}", text))


def number(value: float | None) -> str:
    return "" if value is None else "0" if value == 0 else f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e+")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds < 59.95 else "{} min {} s".format(*divmod(round(seconds), 60))


class StageCell(NamedTuple):
    """A stage's verdict as tables and plots show it."""

    stage: str
    verdict: str
    detail: str
    word: str
    error: str
    limit: str  # these two are empty where there is no error, and the noise unless it was measured
    noise: str
    first: bool  # the first divergence

    @property
    def strength(self) -> float:
        return _STRENGTH.get(self.word, 0.32)

    @property
    def meaning(self) -> str:
        return _WORD_MEANINGS.get(self.word, "")

    @property
    def bounds(self) -> list[str]:
        return [f"{name} {value}" for name, value in (("limit", self.limit), ("noise", self.noise)) if value]


def stage_cells(record: ComparisonRecord | ProbeRecord) -> list[StageCell]:
    cells, divergence = [], record["first_divergence"]
    for stage in record["stages"]:
        name, verdict = stage["stage"], stage["verdict"]
        word = "n/a" if verdict == "not_applicable" else verdict.replace("_", " ")
        first = divergence is not None and divergence["stage"] == name
        if word == "diverged" and not first:
            word = {"own": _OWN, "inherited": "inherited"}.get(stage["origin"] or "", _ENTANGLED)
        error, noise = number(stage["error"]), number(stage.get("noise"))
        limit = number(stage["tolerance"]) or (PIXEL_LIMIT if name == "processor" else "")
        cells.append(StageCell(name, verdict, stage["detail"], word, error, limit if error else "", noise, first))
    return cells


def purpose(result: ComparisonRecord) -> str:
    """What a step's comparison is for, and its label."""
    label = result.get("label") or f"{result['reference']} against {result['candidate']}"
    checked = {"export": "The export", "port": "The port"}.get(result.get("role", ""))
    return f"{checked}: {label}" if checked else label


def runners(result: ComparisonRecord) -> dict[str, str]:
    return {"reference": result["reference"], "candidate": result["candidate"]}


def causes(first: DivergenceRecord) -> str:
    found = dict.fromkeys([first["cause"], *(further["cause"] for further in first.get("also", []))])
    named = " and ".join(cause for cause in found if cause != UNKNOWN)
    return f"{named} and an unknown cause" if named and UNKNOWN in found else named or "cause unknown"


def headline(result: ComparisonRecord) -> str:
    if first := result["first_divergence"]:
        layer = f", in {first['layer']}" if first.get("layer") else ""
        further = [f"; also at {fault.stage}: {fault.cause}" for fault in further_faults(result)]
        more = f"; and {len(further) - 2} more" * (len(further) > 2)
        return f"Diverged at {first['stage']}: {causes(first)}{layer}{''.join(further[:2])}{more}"
    if result["verdict"] == "blocked":
        return "Blocked: nothing is known either way"
    checks = result.get("checks", [])
    if result["verdict"] == "diverged":
        return f"Diverged: {', '.join(check['name'] for check in checks if check['verdict'] == 'diverged')}"
    if result["verdict"] == "match":
        return "Match: the two sides agree" + (" within your tolerance" if result.get("tolerance") else "")
    probes = [probe for one in (result, *result.get("other_comparisons", [])) for probe in one["probes"]]
    harmless = [s["cause"] for probe in probes for s in probe["stages"] if s["verdict"] == "close"]
    harmless += ["accepted differences" for probe in probes if probe["accepted"]]
    harmless += [check["name"] for check in checks if check["verdict"] == "close"]
    return f"Close: {', '.join(dict.fromkeys(filter(None, harmless))) or 'harmless differences only'}"


def scope(result: ComparisonRecord) -> str:
    """With the back ends that really ran."""
    backends = {side: facts.get("backend") for side, facts in result["provenance"].items()}
    names = [f"{name} ({backends[side]})" if backends[side] else name for side, name in runners(result).items()]
    return f"{' against '.join(names)}, on {counted(len(result['probes']), 'probe')}"


def tolerance_notices(results: Iterable[ComparisonRecord]) -> list[str]:
    chosen = dict.fromkeys(tolerance for result in results if (tolerance := result.get("tolerance")))
    return [f"The tolerance was set to {tolerance:g} by the tolerance parameter." for tolerance in chosen]


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) or not text else f"{text}."


def cause_facts(found: CauseRecord, also: Sequence[CauseRecord]) -> dict[str, str]:
    facts = {}
    for count, cause in enumerate((found, *also), 1):
        suffix = f" {count}" if also else ""
        facts[f"Cause{suffix}"] = sentence(f"{cause['cause']}: {cause['evidence']}")
        if (left := cause["residual"]) and not also and f"{left:.1e}" not in cause["evidence"]:
            facts["Cause"] += f" Undoing that leaves an error of {number(left)}."
        facts[f"Fix{suffix}"] = sentence(cause["fix"])
    return {name: text for name, text in facts.items() if text}


def divergence_facts(first: DivergenceRecord) -> dict[str, str]:
    """Stage, cause and fix, in that order. A proven cause says what was observed better than the raw measurement."""
    stage = f"{first['stage']} ({STAGE_MEANINGS[first['stage']]}), on the probe {first['probe']!r}"
    is_news = first["cause"] == UNKNOWN and first["observed"].rstrip(".").lower() not in first["evidence"].lower()
    layer, account = first.get("layer") or "", first.get("layer_evidence") or ""
    facts = {
        "Stage": sentence(f"{stage}: {first['observed']}" if is_news else stage),
        "Layer": account if layer in account else f"{layer}. {account}".strip(),
        **cause_facts(first, first.get("also", [])),
    }
    return {name: text for name, text in facts.items() if text}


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
