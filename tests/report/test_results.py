"""What a user holds in a notebook shows itself, and goes into any plot."""

import pytest
from matplotlib.figure import Figure

from enabler_utils import BadInput, arrays
from enabler_utils.report import deployment_plots, plots
from enabler_utils.report.deployment_views import worst_samples
from enabler_utils.report.markup import Fragment
from enabler_utils.verdict.judgement import Judgement
from support.reports import parsed, text_of

OF_A_COMPARISON = [getattr(plots, name) for name in plots.__all__ if name != "size_map"]


def test_a_result_and_its_parts_print_briefly(results):
    compared, evaluated = results
    parts = [compared.judgement, compared.comparison, compared.comparison["image"], evaluated.evaluation]
    assert all(len(repr(one)) < 500 for one in parts)
    assert all(len(repr(one)) < 5000 for one in (*results, compared.comparison["image"]["logits"]))


def test_a_result_shows_its_verdict_and_plots(results):
    for result in results:
        page = parsed(result._repr_html_())
        assert page.select_one(".ve-headline").text.lower().startswith(result.verdict) and page.select(".ve-plot img")


@pytest.mark.parametrize("plot", OF_A_COMPARISON)
def test_each_plot_takes_each_result(results, plot):
    compared, evaluated = results
    words = text_of(plot(compared.comparison))
    assert [text_of(plot(one)) for one in (compared, [compared.comparison])] == [words] * 2
    assert text_of(plot(evaluated)) == text_of(plot(evaluated.comparison))


def test_the_plots_of_a_deployment_take_its_result(results):
    assert isinstance(deployment_plots.samples(results[1]), Figure) and parsed(worst_samples(results[1]).html).img


def test_a_part_that_a_result_lacks_gives_a_notice(results):
    for plot in (plots.size_map, deployment_plots.samples, deployment_plots.layers):
        assert isinstance(plot(results[0]), Fragment)
    assert isinstance(plots.pixels(None), Fragment)


def test_of_several_comparisons_the_one_that_diverges_or_has_the_probe_is_taken(tiled, qwen):
    for both in ([tiled, qwen], Judgement((tiled, qwen))):
        assert [len(side) for side in arrays(both, "placement")] == [144, 169]
        assert arrays(both, "logits", probe="chat").reference.shape == arrays(tiled, "logits", probe="chat")[0].shape


@pytest.mark.parametrize("given", [None, [], "logits", 3, {"a": 1}])
def test_arrays_refuses_what_is_no_result(given):
    with pytest.raises(BadInput):
        arrays(given, "logits")
