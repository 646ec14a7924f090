"""No replay makes much more than the tensors that it explains, whatever the settings say."""

import resource
from dataclasses import replace

import psutil
import pytest
from benchmarks.faults.tampering import IMAGES, edit_settings

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.diagnosis.mend.files import without
from enabler_utils.diagnosis.pixels.replay import Replay
from enabler_utils.diagnosis.pixels.schemes import PATCHES, SCHEMES
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.runners import compare_runners
from support.bench import runner, shared_bench
from support.tiny.copies import copy_of

HUGE = {"height": 60_000, "width": 60_000}


@pytest.fixture
def little_memory():
    """Call it to cap this process, so that a replay that grows fails the test and spares the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    yield lambda: resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    resource.setrlimit(resource.RLIMIT_AS, before)


def replays(family, settings, size=(112, 224)):
    files, pictures = runner("genai", family).files, [card(*size).decode()]
    return {scheme: Replay(files, pictures, scheme, settings=settings).run() for scheme in SCHEMES}


@pytest.mark.parametrize("size", [{"shortest_edge": 65536, "longest_edge": 2**24}, {"shortest_edge": 256}])
def test_an_area_is_never_read_as_a_side(little_memory, size):
    little_memory()
    assert [
        scheme for scheme, made in replays("qwen2_vl", {"size": size, "max_pixels": 2**24}).items() if made.size
    ] == [PATCHES]


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"size": {"shortest_edge": 60_000, "longest_edge": 60_000}}, (112, 224)),
        ({"size": HUGE}, (112, 224)),
        ({"crop_size": HUGE}, (112, 224)),
        ({"image_grid_pinpoints": [[112, 11_200_000]]}, (112, 224)),
        ({"size": {"height": 112, "width": 112}, "max_image_tiles": 100_000}, (112, 224)),
        ({"size": {"longest_edge": 224}, "max_image_size": {"longest_edge": 60_000}}, (112, 224)),
        ({"min_pixels": 10**10, "max_pixels": 10**11, "patch_size": 14, "merge_size": 2}, (112, 224)),
        ({"size": {"shortest_edge": 336}}, (1, 20_000)),
    ],
)
def test_no_setting_makes_a_replay_large(little_memory, settings, size):
    little_memory()
    assert max(made.size for made in replays("llava", settings, size).values()) < 2**24


def test_a_lower_limit_that_genai_does_not_read(little_memory, tmp_path):
    folder = copy_of(runner("genai", "qwen2_5_vl").folder, tmp_path / "export")
    size = {"shortest_edge": 50176, "longest_edge": 100352}
    edit_settings(folder, IMAGES, lambda old: without(old, ["min_pixels"]) | {"size": size, "max_pixels": 100352})
    sides = [replace(runner(name, "qwen2_5_vl"), folder=folder) for name in ("optimum", "genai")]
    with shared_bench() as bench:
        comparison = compare_runners(bench, *sides, [Probe.ask("small", card(112, 224), "?", max_new_tokens=1)])
        little_memory()
        found = diagnose(bench, comparison).probes[0].first_divergence
    assert (found.stage, found.diagnosis.cause) == ("processor", "size_limit")
    assert "min_pixels to 50176" in found.diagnosis.fix
