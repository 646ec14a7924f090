"""The logits agree and the answer does not, or the candidate refuses its generation settings."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.hypothesis import hypothesis
from enabler_utils.diagnosis.mend import Mend, files
from enabler_utils.diagnosis.mend.files import as_json, converted, without
from enabler_utils.diagnosis.prompts import conversion_fix
from enabler_utils.diagnosis.settings import Changes, changed_settings, describe_changes
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage, TurnTrace
from enabler_utils.runners.worker.generation_settings import CHOOSING, FIELDS, FILE, decoding_of, in_effect, who_honours
from enabler_utils.verdict.checks import RAISED
from enabler_utils.verdict.serving.server import ENDS_OTHERWISE
from enabler_utils.verdict.stages.generation import TEXT, find_flip, penalty_of
from enabler_utils.verdict.stages.tokens import squeezed

_IN_PROTOTYPE = f"the export's {FILE}, which `GenerationConfig.of_model` reads"
_IN_GENAI = f"the export's {FILE}, which generation_config.cpp reads"
_RESTORE = [files.restore_generation_settings]
_of_settings = partial(hypothesis, prototype=_IN_PROTOTYPE, genai=_IN_GENAI, repairs=_RESTORE)
_CLEAN_UP = "clean_up_tokenization_spaces"
_PENALTIES = np.round(np.arange(0.3, 5, 0.01), 2)


def _changes(case: Case) -> Changes:
    return changed_settings(case.reference_files.generation_config, case.candidate_files.generation_config)


def _suspects(case: Case) -> dict[str, Any]:
    """The settings of either side that can change which token is taken."""
    stored = [in_effect(side.generation_config, "kept") for side in (case.reference_files, case.candidate_files)]
    return {name: value for name, value in (stored[0] | stored[1]).items() if name in CHOOSING}


@_of_settings(Stage.GENERATION)
def stop_token(case: Case) -> Explanation | None:
    """One answer is the start of the other, and ends on an id that only one side stops on."""
    pair = case.pair
    theirs, ours = pair.reference.ids, pair.candidate.ids
    if not theirs or ours is None or theirs == ours or find_flip(pair) or "ignore_eos" in _suspects(case):
        return None
    their_stops, our_stops = case.reference_files.stop_ids, case.candidate_files.stop_ids
    if len(theirs) < len(ours):
        stops, last, who = [*their_stops, *pair.probe.stop_ids], theirs[-1:], "reference"
    else:  # a runner may or may not show the id that it stopped on
        stops, last, who = [*set(our_stops) - set(their_stops)], theirs[max(len(ours) - 1, 0) :][:2], "candidate"
    if (token := next((token for token in last if token in stops), None)) is None:
        return None
    return Explanation(
        f"the answers are equal until {pair.vocabulary.piece(token)} (id {token}), on which only the {who} stops "
        f"({len(ours)} tokens against {len(theirs)}); the stop ids in the candidate's files are {our_stops}, "
        f"and in the reference's {their_stops}"
    )


@stop_token.test(Stage.GENERATION, applies=lambda case: case.fails(ENDS_OTHERWISE), overrules=True, costly=True)
def _of_a_server(case: Case) -> Explanation:
    fix = f"Give the server the stop ids of the checkpoint's {FILE}, and no limit of its own"
    return Explanation(case.detail, None, fix=fix)


def _misses(turn: TurnTrace, penalties: np.ndarray, earlier: Sequence[int]) -> np.ndarray:
    """For each penalty, at how many steps the turn did not take its best token."""
    best_ids, best_values = turn.tensors["logits/top_ids"], turn.tensors["logits/top_values"]
    chosen, misses, penalties = turn.ids or [], np.zeros(len(penalties), int), penalties[:, None]
    for step, (token, ids, values) in enumerate(zip(chosen, best_ids, best_values, strict=False)):
        penalized = np.where(values > 0, values / penalties, values * penalties)
        scores = np.where(np.isin(ids, [*earlier, *chosen[:step]]), penalized, values)
        misses += ids[scores.argmax(axis=1)] != token
    return misses


@_of_settings(Stage.GENERATION, genai=f"{_IN_GENAI}, and the prompt ids that the sampler is given")
def repetition_penalty(case: Case) -> Explanation | None:
    """Another repetition penalty, or one that spares the prompt, gives every choice of the candidate."""
    pair, changes = case.pair, _changes(case)
    turn, expected = pair.candidate, penalty_of(pair)
    if pair.probe.has_beams or not find_flip(pair) or not {"logits/top_ids", PROMPT_IDS} <= set(turn.tensors):
        return None
    prompt, steps = turn.tensors[PROMPT_IDS].tolist(), len(turn.ids or [])
    if not (missed := _misses(turn, np.array([expected]), prompt)[0]):
        return None
    configured = pair.probe.repetition_penalty or case.candidate_files.generation_config.get("repetition_penalty") or 1
    guesses = [np.array([configured]), np.array([1.0])]
    # Some penalty or other explains any single choice, and mimics other settings.
    if not changes and missed > 1 and set(_suspects(case)) <= {"repetition_penalty"}:
        guesses.append(_PENALTIES)
    for penalties in guesses:
        for scope, earlier in (("the prompt and the answer", prompt), ("the answer alone", [])):
            if len(fitting := penalties[_misses(turn, penalties, earlier) == 0]):
                size = f"{fitting[0]:g}" + (f" to {fitting[-1]:g}" if len(fitting) > 1 else "")
                source = f"; {describe_changes(FILE, changes)}" if changes else ""
                return Explanation(
                    f"a repetition penalty of {size} on {scope} gives all {steps} of the candidate's choices from its "
                    f"logits, while the reference's {expected:g} on prompt and answer misses {missed}{source}"
                )
    return None


def _all_but(suspects: Sequence[str], kept: str | None) -> tuple[str, ...]:
    return tuple(name for name in suspects if name != kept)


def _culprits(suspects: Sequence[str], passes_without: Callable[[tuple[str, ...]], bool]) -> list[str]:
    """Those that do harm alone or, failing that, those that do it together. None if removing all does not help."""
    if not suspects or not passes_without(tuple(suspects)):
        return []
    alone = [name for name in suspects if not passes_without(_all_but(suspects, name))]
    return alone or [name for name in suspects if passes_without((name,))] or list(suspects)


@_of_settings(*Stage, costly=True, either_side=True)
def generation_setting(case: Case) -> Explanation | None:
    """A setting of `generation_config.json` acts on one side only, or makes it raise.

    An exception need not name the setting, and may then seem to come from any stage.
    """
    pair, suspects, raised = case.pair, _suspects(case), case.fails(RAISED)
    if not raised and case.result.stage is not Stage.GENERATION:
        return None

    @cache
    def passes_without(names: tuple[str, ...]) -> bool:
        if not names:
            return False
        if case.is_blocked:
            return not case.run(case.reference, pair.probe, without=names).failure
        wanted = pair.reference_trace if raised else case.run(case.reference, pair.probe, without=names)
        found = case.run(case.candidate, pair.probe, wanted, without=names)
        return not found.failure if raised else case.judged(wanted, found).verdict.passes

    changes = _changes(case)
    for kept in [None, *suspects] if not raised and len(suspects) > 1 else []:  # while the reference's worker lives
        case.run(case.reference, pair.probe, without=_all_but(sorted(suspects), kept))
    if culprits := _culprits(sorted(suspects), passes_without):
        sides = {side.kind.port or "transformers" for side in (case.reference, case.candidate)}
        facts = [f"{FILE} sets " + " and ".join(f"{name} to {json.dumps(suspects[name]):.80}" for name in culprits)]
        facts += filter(None, (who_honours(name, decoding_of(pair.probe), sides) for name in culprits))
        facts += [describe_changes(FILE, changes)] if set(changes) & set(culprits) else []
        outcome = "it answers" if raised else "the answers are equal"
        evidence = f"{'; '.join(dict.fromkeys(facts))}: {case.failed[-1].detail}. Without that, {outcome}"
        return Explanation(evidence, fix=f"Correct or remove {' and '.join(culprits)} in {FILE}" * raised)
    if case.is_blocked or case.result.stage is not Stage.GENERATION:
        return None
    same_ids = pair.candidate.ids is not None and pair.reference.ids == pair.candidate.ids
    return case.if_restoring_files_helps(describe_changes(FILE, changes)) if changes and not same_ids else None


@generation_setting.repair
def _remove(case: Case) -> Iterator[Mend]:
    """One that changes the reference's answers belongs to the model, and stays unless the reference raises on it."""
    theirs, ours = case.reference_files.generation_config, case.candidate_files.generation_config
    decoding = decoding_of(case.pair.probe)
    for name in _suspects(case):
        removed, in_reference = ({FILE: as_json(without(settings, [name]))} for settings in (ours, theirs))
        if case.is_blocked:
            yield Mend(f"Removed {name}, on which the reference raises", removed, in_reference)
        elif name == "max_length" or decoding not in FIELDS[name].transformers:
            yield Mend(f"Removed {name}, which has no effect in transformers", removed)


@hypothesis(Stage.GENERATION, prototype="the export's openvino_detokenizer.xml", repairs=[files.restore_tokenizer])
def detokenizer(case: Case) -> Explanation | None:
    """The ids of the answers are equal, and their text is not."""
    theirs, ours = case.pair.reference, case.pair.candidate
    if not case.fails_only(TEXT) or not ours.ids or theirs.ids != ours.ids:
        return None
    fix = conversion_fix(case, "openvino_detokenizer", "collect the ids, and decode them with transformers' tokenizer")
    only_spaces = squeezed(theirs.text or "") == squeezed(ours.text or "")
    if only_spaces and case.candidate_files.tokenizer_config.get(_CLEAN_UP):
        fix = f"Set {_CLEAN_UP} to false in tokenizer_config.json, and export again. The conversion builds it in"
    return Explanation(f"all {len(ours.ids)} ids are equal, and {case.detail}", fix=fix)


@detokenizer.repair
def _convert_again(case: Case) -> Iterator[Mend]:
    yield Mend("Converted the reference's detokenizer again", converted(case, "detokenizer"))
    what = "Converted the detokenizer so that it keeps the spaces before punctuation"
    yield Mend(what, converted(case, "detokenizer", cleans_spaces=False))
