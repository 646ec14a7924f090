"""A server against the reference, by all that its replies show: token counts, log probabilities and text."""

import re
from collections import Counter as Multiset
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from enabler_utils.core.words import counted
from enabler_utils.probes.length import whole_text_tokenizer
from enabler_utils.probes.probe import Message, Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import REPLIES
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.judge.isolation import NEAR_TIE
from enabler_utils.verdict.measures import Distance, Measurement, Measurements, cosine
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.serving.counts import Counter, counts_of
from enabler_utils.verdict.stages.generation import TEXT, best_tokens
from enabler_utils.verdict.stages.logits import VALUES
from enabler_utils.verdict.tolerance import Tolerance
from enabler_utils.verdict.traces import measure_traces

COUNT, LOG_PROBABILITIES = "tokens/count", "logits/log probabilities"
ENDS_OTHERWISE, UNCOUNTED = "generation/length", "tokens/uncounted"


def server_evidence(
    bench: Bench, reference: Runner, server: Runner, probe: Probe, wanted: Trace, tolerance: Tolerance
) -> Evidence:
    found = bench.trace(server, probe, after=wanted)
    measured = dict(measure_traces(probe, reference.files, wanted, found, found))
    seen: dict[Stage, list[Measurement]] = defaultdict(list)
    diagnoses: dict[Stage, Diagnosis] = {}
    for index in range(0 if wanted.failure or found.failure else len(found.turns)):
        pair = TurnPair(probe, reference.files, wanted, found, index)
        counts, reply = counts_of(wanted, found, index), found.info[REPLIES][index]
        if counts.server and counts.reference and not diagnoses:
            diagnoses = Counter(bench, reference, server).faults(probe, _context(pair), counts) if counts.excess else {}
            for stage, one in diagnoses.items():
                seen[stage].append(Check(COUNT, Verdict.DIVERGED, one.evidence, same_shape=False, turn=index))
            if not diagnoses:
                name, detail = COUNT, f"both count {counted(counts.server, 'prompt token')}"
                if counts.excess:
                    name, detail = UNCOUNTED, "both count the same text, and the server counts no picture's tokens"
                seen[Stage.TOKENS].append(Check(name, Verdict.MATCH, detail, turn=index))
        seen[Stage.LOGITS] += [replace(one, turn=index) for one in _log_probabilities(pair, reply["steps"])]
        said = [one for one in measured[Stage.GENERATION].all if one.turn == index]
        seen[Stage.GENERATION] += [replace(_answer(pair, reply, one, tolerance), turn=index) for one in said]
    measured |= {stage: Measurements(tuple(all_), found) for stage, all_ in seen.items() if all_}
    return Evidence(probe, wanted, found, measured, server.kind.observes, diagnoses=diagnoses)


def _context(pair: TurnPair) -> list[Message]:
    """With the answers of earlier turns."""
    messages: list[Message] = []
    for at in range(0 if pair.probe.chat else pair.index, pair.index + 1):
        turn, answer = pair.probe.turns[at], Message("assistant", (pair.reference_trace.turns[at].text or "",))
        messages += [*turn.messages, *[answer] * (at < pair.index and turn.answer_stays)]
    return messages


def is_same_answer(reply: dict[str, Any], ours: str, theirs: str, tokens: int) -> bool:
    """A server may hold back half a character at the end, and may parse reasoning and tool calls out of its text."""
    if not reply["parsed"]:
        return ours.rstrip("\ufffd").strip() == theirs.rstrip("\ufffd").strip()
    words, wanted = (Multiset(re.findall(r"\w+", text)) for text in (" ".join([ours, *reply["parsed"]]), theirs))
    return words <= wanted and reply["completion_tokens"] in (tokens, tokens - 1)


def followed_steps(tokenizer: Tokenizer, ids: Sequence[int], text: str) -> int:
    """How many of the reference's tokens a text begins with. One that ends the answer is followed by ending too."""

    def start(count: int) -> str:
        return tokenizer.decode(list(ids[:count])).rstrip("\ufffd").lstrip()

    text = text.lstrip()
    steps = next((step for step in range(len(ids)) if not text.startswith(start(step + 1).rstrip())), len(ids))
    goes_on = (
        bool(ids) and steps == len(ids) and not tokenizer.decode([ids[-1]]) and text.rstrip() != start(steps).rstrip()
    )
    return steps - goes_on


def _size_of_logits(pair: TurnPair, step: int) -> float:
    """Their root mean square, by which an error in one becomes relative as in any other comparison."""
    return float(np.linalg.norm(pair.reference.tensors[VALUES][step]) / np.sqrt(pair.reference.vocabulary))


def _log_probabilities(pair: TurnPair, steps: list[list[tuple[str, float]]]) -> Iterator[Measurement]:
    """Of each token that the server names and that is among the reference's best, until the two answers part."""
    turn, tokenizer = pair.reference, whole_text_tokenizer(pair.files)
    totals = [call.outputs["logits.log_total"][0] for call in turn.calls if "out.logits.log_total" in call.tensors]
    if not tokenizer or not totals or not any(chosen[1] for chosen, *_ in steps):  # all 0 is after a greedy choice
        return

    def spellings(token: int) -> set[str]:
        """Servers spell a token as its text, as its text after others, or by its name."""
        text, name = tokenizer.decode([token], False), tokenizer.id_to_token(token) or ""
        return {text, name, f" {text.lstrip(' ')}" if name.startswith("▁") else text}

    errors, both = [], []
    for step, ((chosen, *others), token, total) in enumerate(zip(steps, turn.ids or [], totals, strict=False)):
        best = best_tokens(turn, step).items()
        # A token that is a part of a character, or a special one, has no spelling to go by.
        is_unnamed = not chosen[0].strip("\ufffd") and not tokenizer.decode([token]).strip("\ufffd")
        is_followed = is_unnamed or chosen[0] in spellings(token)
        pairs = [
            min(((float(value - total), given) for value in values), key=lambda one: abs(one[0] - one[1]))
            for text, given in (chosen, *others)
            if "\ufffd" not in text and (values := [value for one, value in best if text in spellings(one)])
        ]
        both += pairs
        errors.append(np.sqrt(np.mean([(a - b) ** 2 for a, b in pairs])) / _size_of_logits(pair, step) if pairs else 0)
        if not is_followed:
            break
    if both:
        rows = np.nan_to_num(np.array(errors), nan=np.inf)
        yield Distance(LOG_PROBABILITIES, rows, cosine(*np.array(both).T), VALUES, np.arange(len(errors)))


def _answer(pair: TurnPair, reply: dict[str, Any], plain: Measurement, tolerance: Tolerance) -> Measurement:
    """`plain` compares the two texts. Where they differ, the reference's logits say how near the choice was."""
    theirs, ours, ids = pair.reference.text or "", pair.candidate.text or "", pair.reference.ids or []
    if not isinstance(plain, Check) or plain.verdict is not Verdict.DIVERGED:
        return plain
    if is_same_answer(reply, ours, theirs, len(ids)):
        return Check(TEXT, Verdict.MATCH, "it is the same, apart from what the server parses or holds back")
    tokenizer = whole_text_tokenizer(pair.files)
    if not tokenizer or VALUES not in pair.reference.tensors or pair.probe.has_beams:
        return plain
    step = followed_steps(tokenizer, ids, ours)
    if step >= min(len(ids), len(pair.reference.tensors[VALUES])):
        detail = f"the server goes on where the reference stops: {plain.detail}"
        return replace(plain, name=ENDS_OTHERWISE, detail=detail)
    best = best_tokens(pair.reference, step)
    ended = ours.strip() == tokenizer.decode(ids[:step]).strip()

    def is_taken(token: int) -> bool:
        if ended:
            return token in pair.files.stop_ids
        adds_text = tokenizer.decode([token]).strip("\ufffd")
        return bool(adds_text) and ours.lstrip().startswith(tokenizer.decode([*ids[:step], token]).lstrip())

    taken = next((token for token in best if token != ids[step] and is_taken(token)), None)
    wanted = pair.vocabulary.piece(ids[step])
    if taken is None or next(iter(best)) != ids[step]:
        what = "ends its answer" if ended else "leaves the reference"
        name = ENDS_OTHERWISE if ended or ids[step] in pair.files.stop_ids else TEXT
        detail = f"at step {step} the server {what}, which takes {wanted}: {plain.detail}"
        return replace(plain, name=name, detail=detail)
    gap, piece = best[ids[step]] - best[taken], pair.vocabulary.piece(taken)
    detail = f"step {step} gives {piece} against {wanted}, with a logit gap of {gap:.3g} in the reference"
    if gap <= 2 * tolerance.limit * _size_of_logits(pair, step):
        return Check(TEXT, Verdict.CLOSE, f"{detail}, which is within the tolerance", harmless=NEAR_TIE)
    return replace(plain, detail=f"{detail}: {plain.detail}")
