import pytest

from enabler_utils.runners.bench import Bench
from enabler_utils.verdict.semantic import THRESHOLD, similarities


def test_equal_answers_load_no_model(tmp_path):
    assert similarities(Bench(tmp_path), [("same", "same")]) == [1.0]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_each_answer_gets_its_own_score(tmp_path):
    answer = "A rocket stands on the launch pad at night."
    pairs = [(answer, "A rocket is standing on the launch pad at night."), (answer, answer), (answer, "A cat asleep.")]
    alike, same, unlike = similarities(Bench(tmp_path), pairs)
    assert unlike < 0.5 < THRESHOLD < alike < same == 1
