from dataclasses import replace

import pytest
from benchmarks.faults import catalogue, score
from benchmarks.faults.run import Outcome, run_trials

from enabler_utils.runners.traces.turn import Stage
from support.bench import shared_bench


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


def test_quick_subset(bench):
    quick = [trial for trial in catalogue.TRIALS if trial.quick]
    assert {trial.stage for trial in quick} == {*Stage, None}
    outcomes = list(run_trials(bench, quick, seed=0, with_text=False))
    assert [f"{outcome}: {outcome.evidence}" for outcome in outcomes if not outcome.is_right] == []


def test_resizing_of_the_real_qwen2_vl(bench):
    trials = [trial for trial in catalogue.FOUND_IN_GENAI if trial.stage == "processor"]
    tie, resized = run_trials(bench, trials, seed=0, with_text=False)
    assert tie.cause == "size_rounding"
    assert "169 image tokens against 144" in tie.evidence
    assert resized.cause == "resize_filter"
    assert "(a = -0.75) without antialiasing" in resized.evidence


def test_a_changed_epsilon_is_no_weight(bench):
    trials = [trial for trial in catalogue.PLANTED if trial.cause == "norm_epsilon"]
    layer_norm, rms_norm = run_trials(bench, trials, seed=0, with_text=False)
    assert layer_norm.is_right and "against 1e-05 in" in layer_norm.evidence and "layer_norm1" in layer_norm.evidence
    assert rms_norm.is_right and "against 1e-06 in model.language_model.layers.1.input_layernorm" in rms_norm.evidence


@pytest.mark.slow
def test_whole_benchmark_with_another_seed(bench):
    outcomes = list(run_trials(bench, catalogue.TRIALS, seed=1, with_text=False))
    assert score.meets_targets(outcomes), [str(outcome) for outcome in outcomes if not outcome.is_right]


def test_catalogue_is_broad():
    assert len({trial.name for trial in catalogue.PLANTED}) >= 30
    assert {trial.stage for trial in catalogue.PLANTED} == set(Stage)
    assert len(catalogue.SOUND) >= 30


@pytest.mark.parametrize(
    ("spoiled", "passes"),
    [({}, True), ({"cause": "unknown"}, True), ({"cause": "weights"}, False), ({"stage": "logits"}, False)],
)
def test_one_wrong_cause_or_stage_misses_the_targets(spoiled, passes):
    first, *others = (Outcome(trial, "diverged", trial.stage, trial.cause, "", []) for trial in catalogue.PLANTED)
    assert score.meets_targets([replace(first, **spoiled), *others]) is passes


def test_a_false_alarm_misses_the_targets():
    assert not score.meets_targets([Outcome(catalogue.SOUND[0], "diverged", "vision", "unknown", "", [])])
