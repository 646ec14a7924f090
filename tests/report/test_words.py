import pytest

from enabler_utils.core.words import amount, counted, near_one, some_of
from enabler_utils.errors import BadInput
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.notebook import Beginning


def test_a_count_agrees_with_its_noun():
    assert [counted(1, "patch"), counted(1200, "patch"), counted(0, "row")] == ["1 patch", "1,200 patches", "0 rows"]
    said = [some_of(count, total, "tile") for count, total in ((1, 1), (2, 2), (4, 4), (1, 4))]
    assert said == ["the only tile", "both tiles", "all 4 tiles", "1 of 4 tiles"]


def test_a_figure_shows_the_difference_that_it_is_about():
    assert [amount(error) for error in (0.87, 0.0123, 3e-4, 250)] == ["87%", "1.2%", "3.0e-04", "2.5e+02"]
    assert [near_one(0.9996, 1.0003), near_one(0.5, 2), near_one(2, 2)] == ["0.9996 to 1.0003", "0.5 to 2", "2"]


@pytest.mark.parametrize("typed", ["qwen2_vl", "example-qwen2_vl", "example_qwen2_vl", "Qwen2-VL", "qwen2vl"])
def test_a_near_miss_of_an_example_names_it(typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="example:qwen2_vl"):
        resolve_model(typed)


def test_a_mistyped_example_is_offered_as_it_must_be_typed():
    with pytest.raises(BadInput, match="'example:qwen2_vl'"):
        resolve_model("example:qwen2vl")


def test_a_line_that_is_taken_out_of_the_parameters_cell_no_longer_counts():
    cells = ["# Parameters: ours\nmodel_id = 'a'\ntwin = True"]
    namespace = {"In": cells, "model_id": "a", "twin": True}
    beginning = Beginning(namespace)
    cells.append("# Parameters: ours\nmodel_id = 'a'")
    assert beginning.parameters.twin and "twin" in beginning.outdated()
    assert not Beginning(namespace).parameters.twin and Beginning(namespace).outdated() is None
    cells.append("twin = True")
    assert Beginning(namespace).parameters.twin
