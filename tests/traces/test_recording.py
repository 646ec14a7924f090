import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enabler_utils.core.ir.parts import LOGITS
from enabler_utils.runners.traces.assembly import assemble_turn
from enabler_utils.runners.traces.logits import BUCKETS, sketch
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.rows import from_rows, rule_for, to_rows
from enabler_utils.verdict.measures import relative_error
from enabler_utils.verdict.tolerance import DEFAULT

RANDOM = np.random.RandomState(0)
VOCABULARY = 260_000


def test_stored_logits_are_bounded_for_a_large_vocabulary_and_a_long_prompt():
    recorder = Recorder()
    recorder.see(LOGITS, np.broadcast_to(RANDOM.randn(VOCABULARY).astype(np.float32), (1, 4000, VOCABULARY)))
    assert sum(kept.nbytes for kept in recorder.calls[0].outputs.values()) < 4 * BUCKETS + 1000


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, VOCABULARY - 1))
def test_one_wrong_logit_shows_in_the_sketch(token):
    logits = np.random.RandomState(1).randn(1, VOCABULARY).astype(np.float32)
    wrong = logits.copy()
    wrong[0, token] += 0.2
    assert relative_error(sketch(logits), sketch(wrong)) > DEFAULT.limit


def test_the_sketch_keeps_the_size_of_a_diffuse_error():
    logits = RANDOM.randn(1, VOCABULARY).astype(np.float32)
    noisy = logits + 0.01 * RANDOM.randn(1, VOCABULARY).astype(np.float32)
    assert relative_error(sketch(logits), sketch(noisy)) == pytest.approx(0.01, rel=0.05)


def test_forcing_changes_the_choice_and_not_the_record():
    recorder = Recorder()
    recorder.begin_turn(forced_ids=[2])
    passed = recorder.see(LOGITS, np.array([[[5.0, 1.0, -3.0]]], np.float32))
    assert passed.argmax() == 2
    assert recorder.calls[0].outputs["logits.values"].tolist() == [[5, 1, -3]]


@pytest.mark.parametrize(
    ("label", "stateful", "paged"),
    [
        ("language.in.inputs_embeds", (1, 6, 4), (6, 1, 4)),
        ("language.in.position_ids", (3, 1, 6), (3, 6, 1)),
        ("language.in.token_type_ids", (1, 6), (6, 1)),
        ("vision_embeddings.in.pixel_values", (1, 2, 3, 4, 4), (2, 3, 4, 4)),
    ],
)
def test_rows_do_not_depend_on_the_back_end_and_can_be_put_back(label, stateful, paged):
    values, rule = RANDOM.randn(int(np.prod(paged))).astype(np.float32), rule_for(label)
    rows = to_rows(rule, values.reshape(stateful))
    assert np.array_equal(rows, to_rows(rule, values.reshape(paged)))
    assert np.array_equal(from_rows(rule, rows, np.zeros(paged, np.float32)), values.reshape(paged))
    assert from_rows(rule, rows[1:], np.zeros(paged, np.float32)) is None


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 7), st.integers(0, 7))
def test_any_changed_entry_of_a_square_mask_shows(row, column):
    mask = np.where(np.kron(np.eye(2), np.ones((4, 4))), 0, -np.inf)[None].astype(np.float32)
    wrong = mask.copy()
    wrong[0, row, column] = -np.inf if mask[0, row, column] == 0 else 0
    rule = rule_for("vision_embeddings_merger.in.attention_mask")
    assert not np.array_equal(to_rows(rule, mask), to_rows(rule, wrong))


def test_a_later_pictures_larger_mask_is_added_to_the_earlier_one():
    """As in Idefics2, whose masks are all ones, so that the new one begins with the old."""
    turn = None
    for height in (4, 6):
        recorder = Recorder()
        recorder.begin_turn()
        recorder.see("vision_embeddings.in.pixel_values", np.full((1, 3, height, 4), height, np.float32))
        recorder.see("vision_embeddings.in.pixel_attention_mask", np.ones((1, height, 4), np.float32))
        turn = assemble_turn(recorder.calls, None, None, True, True, turn)
    assert len(turn.tensors["processor/pixel_attention_mask"]) == 4 + 6
