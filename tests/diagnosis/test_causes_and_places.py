"""Several causes in one stage, causes that cannot be tested, and where each is fixed."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.faults.trial import CHAT_32, IMAGE, PHOTOGRAPH, TIE

from enabler_utils.diagnosis import places
from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.hypothesis import all_hypotheses
from enabler_utils.diagnosis.pixels.measure import normalization_of, planes
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, INPUTS_EMBEDS, PIXELS
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner, shared_bench
from support.reports import at_face_value

SOURCE = """\
ImageSize smart_resize(size_t height, size_t width);

ImageSize smart_resize(size_t height,
                       size_t width) {
    size_t h_bar = std::round(static_cast<float>(height) / factor) * factor;
}
"""


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


def in_genai(bench, family, probe, **options):
    comparison = compare_runners(bench, runner("optimum", family), runner("genai", family), [probe])
    return diagnose(bench, comparison, **options).as_dict()["first_divergence"]


def with_changes(bench, family, changes, probe=IMAGE, start="optimum", reference="optimum"):
    """The trace of `start` with some tensors changed, against the reference's."""
    theirs = runner(reference, family)
    wanted, found = (bench.trace(runner(name, family), probe) for name in ("optimum", start))
    tensors = dict(found.turns[0].tensors)
    tensors |= {key: change(tensors[key]).astype(tensors[key].dtype) for key, change in changes.items()}
    found = replace(found, runner="genai", turns=[replace(found.turns[0], tensors=tensors)])
    compared = at_face_value(probe, theirs.files, wanted, found)
    comparison = diagnose(bench, Comparison(theirs, runner("genai", family), (compared,)))
    first = comparison.as_dict()["first_divergence"]
    assert "broke" not in str(first)
    return first


def causes(first):
    return [first["cause"], *(further["cause"] for further in first["also"])]


def test_the_filter_is_named_on_the_default_photograph(bench):
    first = in_genai(bench, "qwen2_vl", PHOTOGRAPH)
    assert causes(first) == ["resize_filter"]
    assert "`create_bicubic_resize` in src/cpp/src/visual_language/qwen2vl/classes.cpp" in first["fix"]


def test_a_tie_has_two_causes_each_with_its_place(bench, tmp_path):
    (source := tmp_path / "src/cpp/src/visual_language/qwen2vl/classes.cpp").parent.mkdir(parents=True)
    source.write_text(SOURCE, encoding="utf-8")
    first = in_genai(bench, "qwen2_vl", TIE, checkout=tmp_path)
    assert causes(first) == ["size_rounding", "resize_filter"]
    assert "`smart_resize` in src/cpp/src/visual_language/qwen2vl/classes.cpp:3. `std::round` (line 5)" in first["fix"]
    assert "resize_filter" in first["fix"] and "VISION_PREPROCESS=CPP" in first["also"][0]["fix"]
    assert "resize_filter" not in [*first["ruled_out"], *first["untested"]]


def test_position_embeddings_added_twice_in_a_paged_chat(bench):
    first = in_genai(bench, "qwen3_vl", CHAT_32)
    assert (first["stage"], first["cause"]) == ("vision", "added_twice") and first["residual"] < 1e-5
    assert "rows 0 to 79 of 160" in first["evidence"] and "qwen3_vl/classes.cpp" in first["fix"]


def swapped(pixels):
    return planes(pixels)[:, ::-1].reshape(pixels.shape)


@pytest.mark.parametrize(
    ("family", "start", "probe", "change", "expected"),
    [
        ("llava", "optimum", IMAGE, lambda pixels: swapped(pixels) * 1.2, "channel_order normalization"),
        ("qwen2_vl", "genai", IMAGE, swapped, "channel_order resize_filter"),
        ("qwen2_vl", "genai", TIE, lambda pixels: pixels + 0.3, "size_rounding resize_filter normalization"),
        ("qwen2_vl", "genai", IMAGE, lambda pixels: pixels.clip(None, 1), "unknown resize_filter"),
    ],
)
def test_faults_on_top_of_each_other(bench, family, start, probe, change, expected):
    first = with_changes(bench, family, {PIXELS: change}, probe, start)
    assert causes(first) == expected.split()
    assert all(further["fix"] for further in first["also"])


def test_each_input_of_the_language_model_has_its_own_cause(bench):
    changes = {INPUTS_EMBEDS: lambda rows: rows * 1.01, "lm_inputs/position_ids": lambda ids: ids[:, [0, 2, 1]]}
    assert sorted(causes(with_changes(bench, "qwen2_vl", changes))) == ["embedding_scale", "position_axes"]


@pytest.mark.parametrize("second", [(112, 168), (84, 56)], ids=["as many tokens", "fewer"])
def test_positions_from_the_other_picture_s_grid(bench, second):
    first, other = card(168, 112), card(*second, 1)
    probe, swapped = (Probe.ask("two", *two, "What?", max_new_tokens=1) for two in ((first, other), (other, first)))
    positions = bench.trace(runner("optimum", "qwen2_vl"), swapped).turns[0].tensors["lm_inputs/position_ids"]
    found = with_changes(bench, "qwen2_vl", {"lm_inputs/position_ids": lambda _: positions}, probe)
    assert (found["stage"], causes(found)) == ("lm_inputs", ["media_order"])


def test_vision_inputs_from_the_other_picture_s_grid(bench):
    first, other = card(168, 112), card(112, 168, 1)
    probe, swapped = (Probe.ask("two", *two, "What?", max_new_tokens=1) for two in ((first, other), (other, first)))
    tensors = bench.trace(runner("optimum", "qwen2_vl"), swapped).turns[0].tensors
    changes = {key: lambda _, key=key: tensors[key] for key in tensors if "rotary" in key}
    found = with_changes(bench, "qwen2_vl", changes, probe)
    assert (found["stage"], causes(found)) == ("vision", ["media_order"])


@pytest.mark.parametrize("offset", [3, 40])
def test_one_wrong_tile_among_tiles_that_differ_by_rounding(bench, offset):
    level = normalization_of(runner("genai", "idefics3").files)[0]

    def change(pixels):
        moved = np.random.RandomState(0).choice([-1, 0, 1], planes(pixels).shape, p=[0.1, 0.8, 0.1])
        moved[5] += offset
        return pixels + (moved * level).reshape(pixels.shape)

    found = with_changes(bench, "idefics3", {PIXELS: change})
    assert "1 of 13 tiles" in found["observed"]
    assert "only in tile 5" in found["evidence"] and "noise" not in found["evidence"], found["evidence"]


def test_what_could_not_run_is_not_ruled_out(bench):
    first = with_changes(bench, "qwen2_vl", {PIXELS: np.tanh})
    assert "normalization" in first["ruled_out"] and "flattened patches" in first["untested"]["crop_shift"]
    first = with_changes(bench, "llava", {IMAGE_EMBEDS: np.tanh}, reference="transformers")
    assert "no second export" in first["untested"]["weights"] and "weights" not in first["ruled_out"]
    first = with_changes(bench, "llava", {IMAGE_EMBEDS: lambda rows: rows[:-3]})
    assert "different shapes" in first["untested"]["embedding_scale"]
    assert "lacks the reference's 61 to 63" in first["evidence"]


def test_llama_4_normalises_in_bf16(bench):
    """Against a port that does the same in float32."""
    level, black = normalization_of(runner("genai", "llama4").files)

    def in_float32(pixels):
        return (np.rint((planes(pixels) - black) / level) * level + black).reshape(pixels.shape)

    first = with_changes(bench, "llama4", {PIXELS: in_float32}, PHOTOGRAPH)
    assert (first["cause"], first["residual"]) == ("hidden_cast", 0)
    assert "the reference rescales and normalises in bf16" in first["evidence"]


@pytest.mark.parametrize("model_type", ["qwen2_5_vl", "gemma3", "idefics3"])
def test_no_place_is_left_general(model_type):
    assert not [
        place for one in all_hypotheses() if "<family>" in (place := places.in_genai(one.genai, model_type, None))
    ]


def test_a_function_is_sought_where_the_family_inherits_it():
    place = "`normalize_prompt` in visual_language/<family>/classes.cpp"
    assert places.in_genai(place, "qwen3_5", None).endswith("/qwen2vl/classes.cpp")
    assert places.in_genai(place, "idefics3", None).endswith("/idefics3/classes.cpp")


def test_a_method_of_a_family_file_has_its_line(tmp_path):
    (path := tmp_path / "mine.py").write_text("class Encoder:\n    def resize(self): ...\n", encoding="utf-8")
    assert (
        places.in_family_file("`resize` or `merge`", path) == "In the family file mine.py: `resize` (line 2) or `merge`"
    )
