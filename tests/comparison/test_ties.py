"""Near ties between experts: PyTorch notes them, and decides one the other way when told to."""

import pytest
import torch

from enabler_utils.playbook.engine import run
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.users_probes import image_step_probes
from enabler_utils.runners.worker.ties import Ties

MASKED = float("-inf")
# Each token takes two: a clear choice, a near tie, a gap above the tolerance, and too few that are not masked.
SCORES = torch.tensor([[4, 3, 2, 1], [1, 4, 2, 2.0001], [1, 4, 2, 2.001], [1, MASKED, MASKED, MASKED]])


def chosen(ties):
    with ties.watched():
        ties.enter_decoder(range(10, 14))
        first, second = SCORES.topk(2), torch.topk(SCORES, k=2, dim=-1)
    assert torch.equal(second.values, SCORES.gather(1, second.indices))
    return first.indices[:3].tolist(), second.indices[:3].tolist()


def test_only_a_tie_is_noted_and_noting_changes_nothing():
    assert chosen(ties := Ties()) == (SCORES.topk(2).indices[:3].tolist(),) * 2
    assert ties.noted == [(11, 0, True), (11, 1, True)]


def test_only_the_named_choice_is_decided_anew_and_only_where_it_is_a_tie():
    first, second = chosen(Ties([(11, 1, True), (12, 1, True)]))
    assert first == [[0, 1], [1, 3], [1, 3]] and second == [[0, 1], [1, 2], [1, 3]]


def test_a_score_barely_above_many_equal_ones_is_always_taken():
    with (ties := Ties([(0, 0, True)])).watched():
        ties.enter_decoder(range(1))
        assert torch.tensor([[0, 0, 0, 1e-5, 1]]).topk(3).indices.tolist() == [[3, 4, 0]]


@pytest.mark.slow
def test_a_sound_export_that_breaks_a_tie_otherwise_is_close(tmp_path):
    """At one token, the sparse attention of this model has some 40 scores of exactly 0 to choose from."""
    session = Session(parse_parameters({"model_id": "example:qwen4_moe", "output_dir": tmp_path}))
    with session.bench:
        result = run(Plan(session, tuple(image_step_probes(session.parameters))))
    assert (result.verdict, result.comparison.probes[0]["logits"].harmless) == ("close", "routing_tie")
    assert result.comparison.in_sequence == 3
