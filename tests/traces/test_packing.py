import numpy as np
import pytest

from enabler_utils.models.traits import TensorRule
from enabler_utils.runners.traces.assembly import join_padded
from enabler_utils.runners.traces.packing import repacked
from enabler_utils.runners.traces.rows import from_rows

VIEWS = [
    np.random.default_rng(at).normal(size=(1, 3, 4, length)).astype(np.float32)
    for at, length in enumerate((24, 16, 16))
]
PACKED, PADDED = np.concatenate(VIEWS, axis=-1), join_padded(VIEWS)


@pytest.mark.parametrize(("values", "like"), [(PACKED, PADDED), (PADDED, PACKED), (PACKED.reshape(12, -1), PACKED)])
def test_the_same_values_in_another_packing_are_lined_up(values, like):
    np.testing.assert_array_equal(repacked(values, like), like)


def test_a_wrong_value_stays_wrong_and_stays_in_its_place():
    wrong = PADDED.copy()
    wrong[1, 2, 3, 5] += 0.5
    assert np.argwhere(repacked(wrong, PACKED) != PACKED).tolist() == [[0, 2, 3, 24 + 5]]


@pytest.mark.parametrize("views", [VIEWS[::-1], VIEWS[:2], [VIEWS[0], VIEWS[1], VIEWS[1]]])
def test_views_in_another_order_or_other_views_are_not(views):
    assert repacked(join_padded(views), PACKED) is None


def test_the_references_values_can_be_fed_in_the_candidates_packing():
    rule = TensorRule("vision_embeddings.in.pixel_values", "tiles")
    np.testing.assert_array_equal(from_rows(rule, PACKED, PADDED * np.float32(1.001)), PADDED)
