"""What a comparison did with generation_config.json, and which settings the implementations treat differently."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from enabler_utils.models.context import context_length
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.worker.generation_settings import (
    FIELDS,
    FILE,
    decoding_of,
    in_effect,
    who_honours,
)
from enabler_utils.runners.worker.messages import REFUSALS
from enabler_utils.verdict.results import Comparison


def generation_warnings(comparison: Comparison, source: ModelFiles) -> list[str]:
    """`source` is the user's own model, whose file may differ from an export's."""
    probes = [compared.probe for compared in comparison.probes]
    sides = (comparison.reference, comparison.candidate)
    concerned = {"transformers", "genai", *(side.kind.port for side in sides if side.kind.port)}
    warnings: list[str] = []
    for files in (source, *(side.files for side in sides)):
        stored = files.generation_config
        warnings += [*_overridden(stored, probes), *_disputed(stored, probes, concerned), *_slips(stored)]
        limit, context = stored.get("max_length"), context_length(files.text_config)
        if isinstance(limit, int) and limit < (context or 0):
            warnings.append(
                f"{FILE} sets max_length to {limit}. Under paged attention, GenAI raises on any prompt that long, "
                "even if max_new_tokens is given."
            )
    for trace in (trace for compared in comparison.probes for trace in (compared.reference, compared.candidate)):
        for who, message in trace.info.get(REFUSALS, {}).items():
            warnings.append(f"{who} raises on this folder's {FILE} as it is: {message}")
    return list(dict.fromkeys(warnings))


def _overridden(stored: Mapping[str, Any], probes: Sequence[Probe]) -> Iterator[str]:
    beams = sorted({probe.num_beams for probe in probes})
    ran_as = {name: json.dumps(FIELDS[name].neutral) for name in in_effect(stored, "overridden")}
    ran_as.pop("max_new_tokens", None)  # the coverage states the length
    if stored.get("num_beams") in beams:
        ran_as.pop("num_beams", None)
    elif "num_beams" in ran_as:
        ran_as["num_beams"] = " and ".join(map(str, beams))
    if ran_as:
        changes = "; ".join(f"{name} is {json.dumps(stored[name])} and ran as {used}" for name, used in ran_as.items())
        forced = "Greedy decoding" if beams[0] == 1 else "Beam search"
        opening = f"{forced} was forced" if {"do_sample", "num_beams"} & set(ran_as) else "A setting was overridden"
        yield f"{opening}, so that both sides can be compared token by token. In {FILE}, {changes}."


def _disputed(stored: Mapping[str, Any], probes: Sequence[Probe], concerned: set[str]) -> Iterator[str]:
    """Even where these probes did not show it: another prompt would."""
    for name, value in in_effect(stored, "kept").items():
        under = {decoding_of(p) for p in probes if name != "repetition_penalty" or not p.repetition_penalty}
        for decoding in sorted(under):
            if sentence := who_honours(name, decoding, concerned):
                yield f"{FILE} sets {name} to {json.dumps(value):.80}: {sentence}. Their answers can differ."


def _slips(stored: Mapping[str, Any]) -> Iterator[str]:
    for name in stored:
        if name not in FIELDS and not name.startswith("_") and stored[name] is not None:
            meant = difflib.get_close_matches(name, FIELDS, n=1, cutoff=0.8)
            hint = f" Did you mean {meant[0]}?" if meant else ""
            yield f"{FILE} sets {name}, which no runner reads.{hint}"
