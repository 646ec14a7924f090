import json
from types import SimpleNamespace

import pytest

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes import length
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.suite import full_suite, stop_probe, suite_sizes
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner, shared_bench

QWEN = {"patch_size": 14, "merge_size": 2, "min_pixels": 3136, "max_pixels": 12_845_056}
SMOLVLM = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}, "do_image_splitting": True}


def model(folder, preprocessor, **config):
    for name, content in (("preprocessor_config.json", preprocessor), ("config.json", config)):
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return ModelFiles(folder)


def by_name(files):
    return {probe.name: probe for probe in full_suite(files, 6)}


@pytest.mark.parametrize(
    ("preprocessor", "native", "tiles"),
    [
        (SMOLVLM, (512, 512), 16),
        (SMOLVLM | {"do_image_splitting": False}, (512, 512), 1),
        ({"size": {"height": 560, "width": 448}, "max_image_tiles": 6}, (448, 560), 6),
        ({"size": {"shortest_edge": 336}, "image_grid_pinpoints": [[336, 672], [672, 672]]}, (336, 336), 4),
        ({"size": 256, "crop_size": 224}, (224, 224), 1),
        ({"scale_resolution": 448, "max_slice_nums": 9}, (448, 448), 9),
        ({"size": {"shortest_edge": 65536, "longest_edge": 2**24}, "patch_size": 16, "merge_size": 2}, (384, 384), 1),
    ],
)
def test_geometry_is_read_from_whichever_keys_a_family_uses(tmp_path, preprocessor, native, tiles):
    geometry = geometry_of(model(tmp_path, preprocessor))
    assert (geometry.native, geometry.most_tiles) == (native, tiles)


@pytest.mark.parametrize(
    "preprocessor", [{}, {"size": "large", "patch_size": None, "max_pixels": -1}, {"size": 1}, {"size": 10**6}]
)
def test_a_silent_or_odd_configuration_still_gives_affordable_probes(tmp_path, preprocessor):
    sizes = suite_sizes(geometry_of(model(tmp_path, preprocessor)))
    assert all(min(size) >= 1 and size[0] * size[1] < 30e6 for size in sizes.values())


@pytest.mark.parametrize(("patch", "merge"), [(14, 2), (16, 2), (16, 3)])
def test_ties_are_exact_on_an_even_and_an_odd_multiple(tmp_path, patch, merge):
    sizes = suite_sizes(geometry_of(model(tmp_path, QWEN | {"patch_size": patch, "merge_size": merge})))
    assert {side / (patch * merge) % 2 for side in sizes["tie-even"]} == {0.5}
    assert {side / (patch * merge) % 2 for side in sizes["tie-odd"]} == {1.5}


def test_pixel_limits_are_crossed_unless_that_is_too_costly(tmp_path):
    huge = by_name(model(tmp_path, QWEN))
    assert "above-max-pixels" not in huge
    areas = {name: max((p.size[0] * p.size[1] for p in probe.pictures), default=0) for name, probe in huge.items()}
    assert 28 * 28 * 1280 < max(areas.values()) == areas["large"] < 1.3e6  # past the family's default limit
    assert areas["below-min-pixels"] < QWEN["min_pixels"]

    (picture,) = by_name(model(tmp_path, QWEN | {"max_pixels": 200_704}))["above-max-pixels"].pictures
    assert picture.size[0] * picture.size[1] > 200_704


def test_the_long_prompt_passes_a_window_that_is_in_use(tmp_path):
    probes = by_name(model(tmp_path, QWEN, text_config={"sliding_window": 512}))
    assert len(probes["past-sliding-window"].turns[0].parts[-1].split()) > 512
    assert "long-prompt" in by_name(model(tmp_path, QWEN, sliding_window=512, use_sliding_window=False))


def test_the_penalty_avoids_an_image_token_that_has_no_logit(tmp_path):
    for vocabulary, pictures in ((100, 0), (101, 1)):
        files = model(tmp_path, QWEN, image_token_index=100, text_config={"vocab_size": vocabulary})
        assert len(by_name(files)["repetition-penalty"].pictures) == pictures


def test_no_stop_probe_is_made_without_an_answer(tmp_path):
    assert stop_probe([], full_suite(model(tmp_path, QWEN), 6)[0]) is None


def run_suite(bench, family, reference, candidate):
    reference = runner(reference, family)
    probes = full_suite(reference.files, 6)
    probes.append(stop_probe(bench.trace(reference, probes[0]).turns[0].ids, probes[0]))
    return compare_runners(bench, reference, runner(candidate, family), probes)


def alarms(comparison):
    failed = (c for c in comparison.probes if c.verdict in ("diverged", "blocked"))
    return {c.probe.name: c.blocker or c.describe_divergence() for c in failed}


def test_a_clean_pair_raises_no_alarm_and_each_case_does_what_it_says():
    with shared_bench() as bench:
        comparison = run_suite(bench, "idefics3", "optimum", "prototype")
    assert comparison.verdict == "match", alarms(comparison)

    def turn(name, index=0):
        return comparison[name].reference.turns[index]

    tiles = {name: len(turn(name).tensors["processor/pixels"]) for name in ("tile-boundary", "tile-boundary-over")}
    assert tiles == {"tile-boundary": 5, "tile-boundary-over": 9}
    stopped, whole = turn("stop-id").ids, turn("native-size").ids
    assert stopped == whole[: len(stopped)] != whole
    assert len(turn("chat-three-turns").ids) == 3 < len(turn("chat-three-turns", 1).ids)
    assert set(turn("two-beams").rows_per_step) == {2}
    penalised = turn("repetition-penalty")
    assert penalised.ids != penalised.tensors["logits/top_ids"][:, 0].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "candidate", "true_faults"),
    [
        ("idefics3", "optimum", set()),
        ("mllama", "prototype", set()),
        ("qwen2_vl", "optimum", {"two-beams"}),  # optimum-intel starts its beams from other logits than greedy search
    ],
)
def test_no_false_alarm_against_transformers(family, candidate, true_faults):
    with shared_bench() as bench:
        assert set(alarms(run_suite(bench, family, "transformers", candidate))) == true_faults


def test_a_lack_of_memory_does_not_pass_for_a_missing_tokenizer(tmp_path, monkeypatch):
    """Without a tokenizer, no prompt is held against its probe."""
    (tmp_path / "tokenizer.json").write_text("{")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(length, "Tokenizer", SimpleNamespace(from_file=lambda _: bytearray(1 << 60)))
        length.whole_text_tokenizer(ModelFiles(tmp_path))
    assert length.whole_text_tokenizer(ModelFiles(tmp_path)) is None
