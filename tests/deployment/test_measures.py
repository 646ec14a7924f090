"""The arithmetic of the gate, against plain formulas and simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.answers import Expected
from enabler_utils.quality.distributions import distribution_of, step_against
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.gate import OUTCOMES, Thresholds, gate_checks, label_checks
from enabler_utils.quality.labels import label_scores
from enabler_utils.quality.loss import split_samples
from enabler_utils.quality.requests import TIED, Answer, Prompt
from enabler_utils.quality.samples import Sample, loops
from enabler_utils.quality.statistics import paired_difference, positive_mean, share
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.judge import Findings, judge
from enabler_utils.verdict.policy import Policy

LIMITS = Thresholds(0.05, 0.9, 0.8, max_flagged_share=0, min_samples=5, max_score_drop=0.02)
IDS, LOOP = list(range(24)), [1, 2, 3] * 8


PROMPT = Prompt(20, 4, 7)
VOCABULARY = 150_000
SPREADS = pytest.mark.parametrize("spread", [0.1, 1, 3, 8], ids=["flat", "broad", "as trained", "sharp"])
DAMAGE = {
    **{
        f"noise {size}": lambda x, random, size=size: x + size * random.standard_normal(len(x))
        for size in (1e-3, 0.3, 3)
    },
    "flatter": lambda x, random: 0.8 * x,
    "one rare token raised": lambda x, random: np.where(x == x.min(), np.logaddexp.reduce(x) - 2, x),
    "the rarer half raised": lambda x, random: np.maximum(x, np.median(x) + 0.5 * x.std()),
    "a tenth lowered": lambda x, random: x - 6 * (random.random(len(x)) < 0.1),
}


@SPREADS
@pytest.mark.parametrize("damage", DAMAGE)
def test_the_stored_tokens_give_the_kl_divergence_of_the_whole_vocabulary(spread, damage):
    random, found, exact = np.random.default_rng(0), [], []
    for _ in range(32 if damage == "a tenth lowered" else 4):  # only 80 sampled tokens see that, so each has 11% noise
        theirs = (spread * random.standard_normal(VOCABULARY)).astype(np.float32)
        ours = DAMAGE[damage](theirs, random).astype(np.float32)
        p, q = (log_softmax(logits.astype(np.float64)) for logits in (theirs, ours))
        step = step_against(distribution_of(theirs), ours)
        assert step.top_id == ours.argmax()
        found.append(step.kl_divergence)
        exact.append(np.exp(p) @ (p - q))
    assert np.mean(found) == pytest.approx(np.mean(exact), rel=0.06, abs=1e-8)


@SPREADS
@pytest.mark.parametrize("size", [3, 800, 801, VOCABULARY])
def test_a_distribution_is_small_and_has_no_distance_from_itself(spread, size):
    logits = (spread * np.random.default_rng(0).standard_normal(size)).astype(np.float32)
    stored = distribution_of(logits)
    assert sum(array.nbytes for array in stored) < 6500
    assert stored.ids[0] == logits.argmax()
    assert step_against(stored, logits + 7).kl_divergence < 1e-10


def test_a_small_vocabulary_is_kept_whole():
    theirs, ours = np.random.default_rng(0).standard_normal((2, 800))
    p, q = log_softmax(theirs), log_softmax(ours)
    assert step_against(distribution_of(theirs), ours).kl_divergence == pytest.approx(np.exp(p) @ (p - q), rel=1e-5)


def test_a_candidate_may_lack_only_tokens_that_do_not_matter():
    logits = np.array([0, 1, -30], np.float32)
    assert step_against(distribution_of(logits), logits[:2]).kl_divergence < 1e-10
    assert np.isnan(step_against(distribution_of(logits), logits[:1]).kl_divergence)


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_logits_that_are_not_finite_give_no_number(broken):
    ours = np.array([0, 1, broken], np.float32)
    assert np.isnan(step_against(distribution_of(np.zeros(3, np.float32)), ours).kl_divergence)
    with pytest.raises(ValueError, match="Inf or NaN"):
        distribution_of(ours)


def test_a_token_that_both_rule_out_is_no_fault():
    logits = np.array([0, 1, -np.inf], np.float32)
    assert step_against(distribution_of(logits), logits).kl_divergence < 1e-10


def test_the_intervals_cover_the_truth_though_the_tokens_of_a_sample_move_together():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        divergence = positive_mean(random.lognormal(0, 1, (20, 1)) * random.exponential(1, (20, 16)))
        agreement = share(random.random((20, 16)) < random.beta(4.5, 0.5, (20, 1)))
        covered.append([divergence.low < np.exp(0.5) < divergence.high, agreement.low < 0.9 < agreement.high])
    assert (np.mean(covered, axis=0) > 0.88).all()  # intervals that count tokens as independent cover about 70%


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize(("lost", "won"), [(0.1, 0), (0.05, 0.05), (0.3, 0.1)])
def test_the_interval_of_a_paired_difference_covers_the_truth(count, lost, won):
    changes = np.random.default_rng(0).choice([-1, 1, 0], (400, count), p=[lost, won, 1 - lost - won])
    found = [paired_difference((row < 0) * 1.0, (row > 0) * 1.0) for row in changes]
    assert np.mean([one.low <= won - lost <= one.high for one in found]) > 0.92


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        (" Corner  CAFE.", ("corner cafe",), {"exact_match": 1, "anls": 11 / 12}),
        ("9.76", ("9.75", "nine"), {"exact_match": 0, "anls": 0.75}),
        ("abxy", ("abcd",), {"exact_match": 0, "anls": 0}),
        ("", ("12",), {"exact_match": 0, "anls": 0}),
        ("[1,2]", ("[1, 2]",), {"exact_match": 1, "anls": 5 / 6, "valid_json": 1}),
        ("[1, 3]", ("[1, 2]",), {"exact_match": 0, "anls": 5 / 6, "valid_json": 1}),
        ("[1, 2", ("[1, 2]",), {"exact_match": 0, "anls": 5 / 6, "valid_json": 0}),
        ("[NaN]", ("[1, 2]",), {"exact_match": 0, "anls": 0, "valid_json": 0}),
    ],
)
def test_an_answer_is_scored_against_its_best_label(text, labels, expected):
    scores = label_scores([(labels[0], text, labels), ("unlabelled", "", ())])
    assert {score.name: score.candidate for score in scores} == pytest.approx(expected)
    assert {(score.samples, score.reference) for score in scores} == {(1, 1)}
    assert [score.difference.value for score in scores] == pytest.approx([value - 1 for value in expected.values()])


def test_only_samples_whose_label_is_json_must_give_json():
    scores = label_scores([("{}", "{", ("{}",))] * 10 + [("yes", "yes", ("yes",))] * 30)
    assert [(score.name, score.samples) for score in scores] == [("exact_match", 40), ("anls", 40), ("valid_json", 10)]
    assert all(score.difference.high < 0 for score in scores)
    assert label_scores([("a", "b", ())]) == []


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (LOOP, True),
        ([9, *[4] * 12], True),
        ([9, *range(6), *range(6), *range(6)], True),
        ([4] * 5, False),
        (IDS, False),
    ],
)
def test_a_loop_is_a_long_repeated_ending(ids, expected):
    assert loops(ids) is expected


def sample(number, kl=0.001, flips=0, ids=IDS, theirs=IDS, text="yes", picture=None, **more):
    probe = Probe.ask(f"line {number}", *filter(None, [picture]), "?", max_new_tokens=24)
    more = {"best_ids": ids} | more
    answer = Answer(ids, text, kl_divergences=[kl] * 24, top_ids=[-5] * flips + theirs[flips:], **more)
    return Sample(Expected(probe, Answer(theirs, "yes", best_ids=theirs, prompt=PROMPT), theirs, "", Answer), answer)


GOOD = [sample(number) for number in range(30)]


def decided(checks):
    judgement = judge(Findings(checks=checks), Policy())
    return OUTCOMES[judgement.verdict], {check.name for check in checks if check.verdict is judgement.verdict}


PASSED = {"kl_divergence", "top1_agreement"}
OTHER = [*IDS[:5], *range(50, 69)]


@pytest.mark.parametrize(
    ("samples", "verdict", "deciding"),
    [
        (GOOD, "accepted", PASSED),
        (GOOD[:1], "blocked", {"min_samples"}),
        ([sample(1, kl=0.4)], "blocked", {"min_samples"}),
        ([sample(n, kl=0.3 + n / 100) for n in range(3)], "rejected", {"kl_divergence"}),
        ([sample(n, kl=(0.005, 0.07)[n % 2]) for n in range(6)], "blocked", {"kl_divergence"}),
        ([sample(n, kl=1 if n < 10 else 1e-6) for n in range(489)], "rejected", {"kl_tail"}),
        ([sample(n, flips=8) for n in range(9)], "rejected", {"top1_agreement"}),
        ([*GOOD, sample(99, kl=np.nan)], "rejected", {"nan"}),
        ([*GOOD, sample(99, finite=False)], "rejected", {"nan"}),
        ([*GOOD, sample(99, ids=LOOP)], "rejected", {"loop"}),
        ([*GOOD, sample(99, text=" \n")], "rejected", {"empty"}),
        ([*GOOD, sample(99, raised="no way")], "rejected", {"raised"}),
        ([*GOOD, sample(99, prompt=Prompt(21, 5, 8))], "rejected", {"prompt"}),
        ([*GOOD, sample(99, prompt=PROMPT)], "accepted", PASSED),
        ([*GOOD, sample(99, ids=[*IDS, 7])], "rejected", {"decoding"}),
        ([*GOOD, sample(99, ids=OTHER, best_ids=IDS)], "rejected", {"decoding"}),
        ([*GOOD, sample(99, ids=OTHER)], "accepted", PASSED),
        ([*GOOD, sample(99, ids=OTHER, best_ids=[TIED] * 24)], "accepted", PASSED),
        ([*GOOD, sample(99, ids=LOOP), sample(98, theirs=LOOP)], "accepted", PASSED),
        ([*(sample(n, ids=LOOP) for n in range(9)), sample(98, theirs=LOOP)], "rejected", {"loop"}),
        ([*GOOD, Sample(GOOD[0].expected, Answer(IDS, "yes"))], "blocked", {"logits"}),
    ],
)
def test_the_verdict(samples, verdict, deciding):
    assert decided(gate_checks(samples, LIMITS)) == (verdict, deciding)


def test_a_sample_with_a_repetition_penalty_is_compared_stage_by_stage():
    """The gate excuses a penalised answer that leaves the best token, so only that comparison can judge it."""
    samples = [sample(n, picture=card(9, 9, n)) for n in range(5)]
    for at, one in enumerate(samples):
        probe = replace(one.expected.probe, repetition_penalty=1.3)
        changed = (*samples[:at], replace(one, expected=replace(one.expected, probe=probe)), *samples[at + 1 :])
        assert probe in Evaluation(None, None, None, changed, LIMITS, None).telling


def test_a_doubt_prevents_acceptance_and_not_rejection():
    doubt = Check("reference", Verdict.BLOCKED, "why")
    assert decided([*gate_checks(GOOD, LIMITS), doubt])[0] == "blocked"
    assert decided([*gate_checks([sample(n, kl=1) for n in range(9)], LIMITS), doubt])[0] == "rejected"


@pytest.mark.parametrize(("lost", "count", "verdict"), [(0, 8, "accepted"), (1, 8, "blocked"), (15, 60, "rejected")])
def test_a_drop_on_the_users_labels_is_not_accepted(lost, count, verdict):
    scores = label_scores([("yes", "no" if n < lost else "yes", ("yes",)) for n in range(count)])
    assert decided(list(label_checks(scores, LIMITS)))[0] == verdict


@pytest.mark.parametrize("pictures", [2, 5, 40])
def test_held_out_samples_share_no_picture_with_those_that_choose(pictures):
    chosen, rest = split_samples([sample(n, picture=card(9, 9, n % pictures)) for n in range(40)])
    seen = [{one.expected.probe.pictures[0].digest for one in part} for part in (chosen, rest)]
    assert 0 < len(chosen) <= 8 and len(rest) >= 16
    assert not seen[0] & seen[1]
