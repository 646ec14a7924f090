"""How results are put into words, the same in HTML, Markdown, plots and the terminal."""

from collections.abc import Sequence
from typing import Any

from enabler_utils.jobs.processes import redact

Record = dict[str, Any]  # the `as_dict()` of a result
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict_word(stage: Record) -> str:
    if stage["verdict"] == "diverged" and stage["origin"] == "inherited":
        return "inherited"
    return {"not_applicable": "n/a"}.get(stage["verdict"], stage["verdict"].replace("_", " "))


def own_label(result: Record) -> str:
    """A comparison's label, unless it only names the two runners."""
    return "" if result["label"] == f"{result['reference']} against {result['candidate']}" else result["label"]


def runner_name(result: Record, side: str) -> str:
    """With the back end that really ran."""
    backend = result.get("provenance", {}).get(side, {}).get("backend")
    return f"{result[side]} ({backend})" if backend else result[side]


def headline(result: Record) -> str:
    if first := result["first_divergence"]:
        return f"Diverged at {first['stage']}: {'cause unknown' if first['cause'] == 'unknown' else first['cause']}"
    if result["verdict"] == "blocked":
        return "Blocked: nothing is known either way"
    if result["verdict"] == "match":
        return "Match: float noise only"
    causes = [s["cause"] for probe in result["probes"] for s in probe["stages"] if s["verdict"] == "close"]
    causes += ["accepted differences" for probe in result["probes"] if probe["accepted"]]
    return f"Close: {', '.join(dict.fromkeys(filter(None, causes))) or 'harmless differences only'}"


def scope(result: Record) -> str:
    sides = f"{runner_name(result, 'reference')} against {runner_name(result, 'candidate')}"
    return f"{sides}, on {counted(len(result['probes']), 'probe')}"


def divergence_facts(first: Record) -> dict[str, str]:
    facts = {
        "First divergence": f"{first['stage']}, on the probe {first['probe']}",
        "Observed": first["observed"],
        "Cause": first["cause"],
        "Evidence": first["evidence"] if first["evidence"].rstrip(".") != first["observed"].rstrip(".") else "",
        "Error left once undone": number(first["residual"]),
        "Where to fix it": first["fix"],
    }
    return {name: text for name, text in facts.items() if text}


def further_faults(result: Record) -> list[tuple[str, Record]]:
    """Probe and stage of each fault that the first divergence does not explain, once per stage and cause."""
    first = result["first_divergence"] or {}
    found: dict[tuple[str, str], tuple[str, Record]] = {}
    for probe in (probe for probe in result["probes"] if not probe["accepted"]):
        diverged = [stage for stage in probe["stages"] if stage["verdict"] == "diverged"]
        for stage in (stage for stage in diverged if stage is diverged[0] or stage["origin"] == "own"):
            found.setdefault((stage["stage"], stage["cause"] or "unknown"), (probe["name"], stage))
    found.pop((first.get("stage", ""), first.get("cause", "")), None)
    return list(found.values())


def gravest_probes(probes: Sequence[Record], limit: int) -> list[Record]:
    """At most `limit` probes, in their own order. Those that pass are left out first."""

    def rank(index: int) -> tuple[int, int]:
        probe = probes[index]
        verdict = "close" if probe["accepted"] else probe["verdict"]
        verdicts = [stage["verdict"] for stage in probe["stages"]]
        first = verdicts.index("diverged") if "diverged" in verdicts else 0
        return _GRAVITY.index(verdict) if verdict in _GRAVITY else len(_GRAVITY), first

    return [probes[index] for index in sorted(sorted(range(len(probes)), key=rank)[:limit])]


def left_out(shown: int, total: int) -> str:
    return f"The gravest {shown} of {total} probes are shown." if shown < total else ""
