"""The judge is pure, so its rules are tested on evidence that is written by hand."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage, TurnTrace
from enabler_utils.runners.worker.messages import Failure, SizeReport
from enabler_utils.verdict.acceptance import Acceptance
from enabler_utils.verdict.audit.findings import Audit, Finding
from enabler_utils.verdict.cause import Diagnosis
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.evidence import Apart, Evidence, Move, Restored
from enabler_utils.verdict.judge import Findings, judge
from enabler_utils.verdict.judge.compression import with_loss
from enabler_utils.verdict.measures import Distance, Measurements
from enabler_utils.verdict.policy import Policy
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.serving.requests import unapplied_checks
from enabler_utils.verdict.sweep import SizeResult, Sweep
from enabler_utils.verdict.token_audit import AuditedToken, token_check

PROBE = Probe.ask("probe", "a", max_new_tokens=2)
UNSEEN = Check("unseen", Verdict.NOT_OBSERVED, "")
OTHER_ANSWER = Check("generation/text", Verdict.DIVERGED, "")
ROUNDED = Check("processor/pixels", Verdict.CLOSE, "", 1e-2, harmless="resize_rounding")


def off_by(error):
    return Distance("rows", np.array([error]), 1.0)


def answer(text="a", ids=None):
    return Trace("runner", PROBE.name, [TurnTrace({"generation/ids": np.array(ids)} if ids else {}, text=text)])


def measured(**stages):
    return {stage: Measurements((stages.get(stage, off_by(0)),)) for stage in Stage}


def evidence(*, causes=None, **stages):
    """Equal at each stage that is not given. With the reference's tensors fed, all stages are equal."""
    diagnoses = {Stage(stage): Diagnosis(cause, "") for stage, cause in (causes or {}).items()}
    return Evidence(PROBE, answer(), answer(), measured(**stages), isolated={(): measured()}, diagnoses=diagnoses)


def judged(found, *accepted, audit=None, **policy):
    sides = (Runner(name, Path()) for name in ("optimum", "genai"))
    entries = [Acceptance(stage=stage, cause=cause, reason="Known") for stage, cause in accepted]
    findings = Findings([Comparison(*sides, (ProbeComparison(found, ()),))], audit or Audit())
    return judge(findings, Policy(accepted={found.probe.name: entries} if entries else {}, **policy))


def differences(judgement):
    return judgement.main.probes[0].differences


RESIZE = ("processor", "resize_mode")
RESIZED = evidence(processor=off_by(0.1), vision=off_by(0.1), logits=off_by(0.1), causes=dict([RESIZE]))


def test_an_accepted_difference_is_bound_to_its_stage_and_cause():
    assert (judged(RESIZED).verdict, differences(judged(RESIZED))) == ("diverged", [RESIZE])
    assert judged(RESIZED, RESIZE).verdict == "close"
    assert judged(RESIZED, ("vision", "resize_mode")).verdict == "diverged"
    assert judged(RESIZED, ("processor", "normalization")).verdict == "diverged"


def test_a_finding_of_the_audit_blocks_a_pass_and_leaves_a_divergence():
    audit = Audit((Finding("made_up_weights", ""),))
    assert judged(evidence(), audit=audit).verdict == "blocked"
    assert judged(RESIZED, RESIZE, audit=audit).verdict == "diverged"


def test_a_stage_that_was_not_observed_blocks_unless_the_runner_cannot_show_it():
    assert judged(evidence(vision=UNSEEN)).verdict == "blocked"
    assert judged(replace(evidence(vision=UNSEEN), observable=("generation",))).verdict == "close"


def rounded(left=0, loss=Verdict.MATCH):
    """Logits of int4 weights, with the error that is `left` once the originals are back."""
    found = replace(evidence(logits=off_by(1.2)), restored=Restored("int4", evidence(logits=off_by(left))))
    return found if loss.passes else with_loss(judged(found).main.probes[0], [Check("kl_divergence", loss, "")], "Lost")


@pytest.mark.parametrize(
    ("left", "loss", "verdict"),
    [
        (0, Verdict.MATCH, "close"),
        (0, Verdict.DIVERGED, "diverged"),
        (0, Verdict.BLOCKED, "blocked"),
        (0.01, Verdict.MATCH, "diverged"),
    ],
)
def test_compression_is_close_only_with_its_proof_and_within_the_gate(left, loss, verdict):
    found = judged(rounded(left, loss))
    assert found.verdict == verdict
    assert (("logits", "compression") in differences(found)) == (loss is Verdict.DIVERGED)


@pytest.mark.parametrize(
    ("found", "accepted"),
    [
        (evidence(), []),
        (RESIZED, [RESIZE]),
        (evidence(vision=off_by(0.1), causes={"vision": "scale"}), [("vision", "scale")]),
        (replace(evidence(vision=UNSEEN), observable=("generation",)), []),
    ],
    ids=["equal numbers", "an inherited error", "another fault of that stage", "a runner that shows only text"],
)
def test_nothing_hides_a_cast_in_the_graph(found, accepted):
    assert judged(found, *accepted).verdict.passes
    found, cast = replace(found, narrowed={Stage.VISION: "f32->bf16"}), ("vision", "hidden_cast")
    assert (judged(found, *accepted).verdict, differences(judged(found))) == ("diverged", [*accepted, cast])
    assert judged(found, *accepted, cast).verdict == "close"


def test_an_accepted_difference_excuses_no_earlier_stage_that_was_not_observed():
    found, cause = evidence(vision=UNSEEN, generation=OTHER_ANSWER), ("generation", "unknown")
    assert judged(found, cause).verdict == "diverged"
    assert judged(found, cause, ("vision", "not_observed")).verdict == "close"
    raised = replace(found.candidate, failure=Failure("raised", ""))
    assert differences(judged(replace(found, candidate=raised))) == [cause]


@pytest.mark.parametrize(
    ("theirs", "ours", "verdict"),
    [
        (answer("a", [1]), answer("a", [2]), "diverged"),
        (answer("a"), answer("b"), "diverged"),
        (answer("a", [1]), answer(" a"), "close"),
    ],
)
def test_a_harmless_cause_may_not_change_an_answer_that_must_stay_whether_or_not_ids_are_seen(theirs, ours, verdict):
    harmless = Check("generation/text", Verdict.CLOSE, "", harmless="special_token_dropped")
    found = replace(evidence(generation=harmless), reference=theirs, candidate=ours)
    assert (judged(found).verdict, judged(found, same_answers=True).verdict) == ("close", verdict)


def test_a_probe_whose_name_looks_like_a_pattern_can_be_accepted():
    assert judged(replace(RESIZED, probe=replace(PROBE, name="scan [1]")), RESIZE).verdict == "close"


@pytest.mark.parametrize(("logits", "verdict"), [(0, "blocked"), (0.1, "diverged")])
def test_a_tensor_that_cannot_be_lined_up_is_no_fault_while_the_language_model_agrees(logits, verdict):
    reordered = Check("vision/merger.in.rows", Verdict.DIVERGED, "", same_shape=False)
    assert judged(evidence(vision=reordered, logits=off_by(logits))).verdict == verdict


@pytest.mark.parametrize("stage", ["vision", "generation"])
def test_an_accepted_difference_hides_no_fault_of_the_device(stage):
    assert judged(replace(RESIZED, move=Move("on GPU", evidence())), RESIZE).verdict == "close"
    there = evidence(vision=off_by(0.01)) if stage == "vision" else evidence(generation=OTHER_ANSWER, logits=UNSEEN)
    assert differences(judged(replace(RESIZED, move=Move("on GPU", there)))) == [RESIZE, (stage, "unknown")]


def test_an_accepted_setting_hides_no_fault_of_the_port_at_the_same_stage():
    rope, setting = ("logits", "rope"), ("logits", "runtime_setting")
    moved = replace(evidence(logits=off_by(0.5), causes=dict([rope])), move=Move("u8", evidence(logits=off_by(0.01))))
    found = judged(moved).main.probes[0].with_diagnoses({Stage.LOGITS: Diagnosis("runtime_setting", "")}).evidence
    assert (judged(found, setting).verdict, differences(judged(found))) == ("diverged", [setting, rope])
    assert judged(found, setting, rope).verdict == "close"


def test_an_accepted_sampling_hides_no_other_answer_of_unknown_cause():
    sampling, unknown = ("generation", "sampling"), ("generation", "unknown")
    apart = (Apart(Stage.GENERATION, Check("sampling", Verdict.DIVERGED, "")),)
    assert judged(replace(evidence(), apart=apart), sampling).verdict == "close"
    found = replace(evidence(generation=OTHER_ANSWER, causes=dict([unknown])), apart=apart)
    assert (judged(found, sampling).verdict, differences(judged(found))) == ("diverged", [sampling, unknown])


def test_an_accepted_sampling_hides_no_answer_that_lost_its_meaning():
    sampling, rounding = ("generation", "sampling"), ("generation", "resize_rounding")
    changed = Check("generation/text", Verdict.CLOSE, "", harmless="resize_rounding")
    apart = (Apart(Stage.GENERATION, Check("sampling", Verdict.DIVERGED, "")),)
    found = replace(evidence(generation=changed), candidate=answer("b"), apart=apart)
    assert judged(replace(found, meaning=0.99), sampling).verdict == "close"
    lost = replace(found, meaning=0.2)
    assert (judged(lost, sampling).verdict, differences(judged(lost))) == ("diverged", [rounding, sampling])


def test_an_accepted_cast_hides_no_loss_beyond_the_gate():
    found = replace(rounded(loss=Verdict.DIVERGED), narrowed={Stage.LOGITS: "f32->bf16"})
    cast, loss = ("logits", "hidden_cast"), ("logits", "compression")
    assert (judged(found, cast).verdict, differences(judged(found))) == ("diverged", [cast, loss])


def sweep_failing(*failing):
    sides, seen = (1, 70, 100), SizeReport(image_tokens=1)
    sizes = (
        SizeResult(*size, Verdict.DIVERGED if size in failing else Verdict.MATCH, "", seen, seen)
        for size in product(sides, sides)
    )
    return Sweep("a", "b", sides, sides, tuple(sizes)).check


def judged_check(check, entry):
    accepted = parse_parameters({"model_id": "a/b", "accepted_differences": {check.name: entry}}).accepted_differences
    return judge(Findings(checks=[check]), Policy(accepted=accepted))


def suggested(judgement):
    (reason,) = judgement.reasons
    (entry,) = json.loads(reason[reason.index("{") :]).values()
    return entry


TIES = [(70, 1), (70, 70), (70, 100), (1, 70), (100, 70)]


def test_an_accepted_sweep_excuses_only_the_sizes_that_it_names():
    plain = judged_check(sweep_failing(*TIES), "Ties")
    entry = suggested(plain)
    assert plain.verdict == "diverged" and entry == {"only": ["*x70", "70x*"], "reason": "Ties"}
    assert [judged_check(sweep_failing(*sizes), entry).verdict for sizes in (TIES, TIES[:2])] == ["close", "close"]
    assert judged_check(sweep_failing(*TIES), entry).accepted == {"size-sweep"}
    further = judged_check(sweep_failing(*TIES, (100, 1)), entry)
    assert further.verdict == "diverged" and "100x1" in suggested(further)["only"]


@pytest.mark.parametrize(
    ("only", "verdict"), [(["[IMG]", "<|a|>"], "close"), ("*", "close"), ("[IMG]", "diverged"), ([], "diverged")]
)
def test_an_accepted_token_audit_excuses_only_the_tokens_that_it_names(only, verdict):
    check = token_check([AuditedToken(token, 5, [5], [6]) for token in ("[IMG]", "<|a|>")])
    assert judged_check(check, {"only": only, "reason": "Never sent"}).verdict == verdict


def test_accepted_fields_of_a_request_excuse_no_other_field():
    def check(*fields):
        return unapplied_checks([replace(PROBE, unapplied=fields)], [])[0]

    entry = suggested(judge(Findings(checks=[check("logit_bias")]), Policy()))
    assert judged_check(check("logit_bias"), entry).verdict == "close"
    assert judged_check(check("logit_bias", "tool_choice"), entry).verdict == "blocked"
