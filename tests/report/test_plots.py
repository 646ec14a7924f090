from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from enabler_utils.diagnosis.pixels.panes import panes_of
from enabler_utils.errors import BadInput
from enabler_utils.report import plots
from enabler_utils.report.plots.error_scale import worst_per_bin
from enabler_utils.report.plots.panes import as_colours
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.sweep import sweep_sizes
from support.bench import shared_bench
from support.reports import assert_inert, parsed, tampered, text_of, with_probe

pytestmark = pytest.mark.filterwarnings("error")  # a missing glyph is only a warning
OF_TENSORS = (plots.pixels, plots.vision_error, plots.placement, plots.position_error, plots.logits)


def drawn(figure):
    assert isinstance(figure, Figure), text_of(figure)
    assert len(figure.encode()[0]) < 400_000
    return text_of(figure)


def scaled(rows, factor):
    def change(tensor):
        tensor[rows] *= factor
        return tensor

    return change


@pytest.mark.parametrize("plot", [plots.pixels, plots.vision_error, plots.position_error, plots.logits])
def test_a_passing_stage_shows_its_tolerance(tiled, plot):
    assert "tolerance" in drawn(plot(tiled, "image"))


@pytest.mark.parametrize("plot", [plots.placement, plots.position_error, plots.logits])
def test_chats_and_beams_are_drawn(tiled, plot):
    assert "chat, turn 2" in drawn(plot(tiled, "chat", 1))
    assert "beams" in drawn(plot(tiled, "beams"))


def test_unequal_shapes_show_both_pictures_and_both_counts(qwen):
    words = drawn(plots.pixels(qwen))
    assert all(expected in words for expected in ("tie", "336x336", "364x364", "144", "169"))
    assert "169 placeholders" in drawn(plots.placement(qwen))
    assert "\u00d7169" in text_of(plots.token_diff(qwen, "tie"))
    assert not any(isinstance(plot(qwen, "tie"), Figure) for plot in (plots.vision_error, plots.position_error))


def test_flattened_patches_become_the_pictures_again(qwen):
    two, files = qwen["two"], qwen.reference.files
    pair = TurnPair(two.probe, files, two.reference, two.candidate)
    for pane, picture in zip(panes_of(pair, pair.reference), two.probe.pictures, strict=True):
        wanted = Image.fromarray(picture.decode()).resize(pane.shape[1::-1], Image.Resampling.BICUBIC)
        assert np.abs(as_colours(pane, files, 1000).astype(int) - np.asarray(wanted)).max() <= 2


def test_the_overview_marks_first_and_inherited(qwen):
    words = drawn(plots.overview(qwen))
    assert "at processor" in words and "first" in words and "inherited" in words


def test_one_wrong_image_token_is_found_and_drawn_in_its_place(tiled):
    figure = plots.vision_error(tampered(tiled, "image", {"vision/embeds": scaled(2 * 16 + 6, 1.5)}))
    heat = [np.asarray(image.get_array()) for image in figure.axes[1].images[1::2]]
    assert np.argwhere(np.stack(heat) > -4).tolist() == [[2, 1, 2]]  # tile, row, column


def test_cross_attention_states_lie_on_their_tiles(cross_attending):
    figure = plots.vision_error(cross_attending)
    assert "cross_key" in drawn(figure) and len(figure.axes[0].images) == 4


def test_the_probe_that_first_diverges_at_the_stage_is_chosen(tiled):
    assert "beams" in text_of(plots.logits(tampered(tiled, "beams", {"logits/values": scaled(0, 2)})))


def test_of_two_faults_the_one_at_the_earlier_stage_is_drawn(tiled):
    late = tampered(tiled, "image", {"logits/values": scaled(0, 2)})
    both = tampered(late, "beams", {"lm_inputs/inputs_embeds": scaled(0, 2)})
    assert "beams" in repr(plots.position_error(both))


def test_a_wrong_token_is_marked_among_equal_ones(tiled):
    diff = plots.token_diff(tampered(tiled, "image", {"tokens/ids": lambda ids: np.insert(ids, 0, ids[0])}))
    assert len(parsed(diff.html).select("[style*=bold]")) == 1 and "∅" in text_of(diff)


def test_nan_is_drawn(tiled):
    keys = ("processor/pixels", "vision/embeds", "lm_inputs/inputs_embeds", "logits/values", "logits/top_values")
    broken = tampered(tiled, "image", dict.fromkeys(keys, scaled(1, np.nan)))
    for plot in OF_TENSORS:
        assert "NaN" in drawn(plot(broken, "image")) or plot is plots.placement


def test_a_wrong_input_that_cannot_be_lined_up_is_still_drawn(tiled):
    figure = plots.position_error(tampered(tiled, "image", {"lm_inputs/position_ids": lambda ids: ids[:-3]}))
    assert "position_ids" in [tick.get_text() for tick in figure.axes[0].get_yticklabels()]


def test_what_was_not_seen_gives_a_notice(tiled, crashed, qwen):
    unseen = tampered(tiled, "image", {"vision/embeds": lambda _: None})
    assert "not observed" in text_of(plots.vision_error(unseen, "image"))
    assert "no image" in text_of(plots.pixels(qwen, "text"))
    for plot in (*OF_TENSORS, plots.token_diff):
        assert "(blocked)" in text_of(plot(crashed))
    assert "Blocked" in drawn(plots.overview(crashed))


def test_a_mistyped_probe_or_turn_is_refused(tiled):
    with pytest.raises(BadInput, match="'image'"):
        plots.pixels(tiled, "imgae")
    with pytest.raises(BadInput, match="no turn 2"):
        plots.pixels(tiled, "chat", 2)


def test_foreign_text_is_neither_mathtext_nor_a_missing_glyph(hostile):
    named = replace(hostile.probes[0].probe, name="$\\frac{$ 你好 नमस्ते")
    comparison = Comparison(hostile.reference, hostile.candidate, [with_probe(hostile.probes[0], named)])
    for plot in (plots.overview, plots.placement):
        assert "$\\frac{$" in drawn(plot(comparison))
    assert_inert(plots.token_diff(hostile).html)


def test_binning_keeps_a_single_error():
    errors = np.zeros(100_000)
    errors[77_777] = 1
    starts, worst = worst_per_bin(errors)
    assert len(worst) <= 600 and starts[worst.argmax()] <= 77_777 < starts[worst.argmax() + 1]


def test_the_size_map_names_the_smallest_failure(qwen):
    with shared_bench() as bench:
        sweep = sweep_sizes(bench, qwen.reference, qwen.candidate, sides=(336, 350))
    words = drawn(plots.size_map(sweep))
    assert "336x350" in words and "169≠144" in words
