"""Videos on the real runners: sound pairs agree at every stage, and each kind of fault is named."""

import json
from dataclasses import replace

import numpy as np
import pytest

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.probes.suite import video_suite
from enabler_utils.runners.traces.assembly import IMAGE_EMBEDS, PIXELS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.runners import compare_runners, compare_traces
from support import tiny
from support.bench import shared_bench
from support.command import QUICK, enabler, idefics3, write_family
from support.video import frames, runner, write_video

FAMILY = """
from dataclasses import replace
from enabler_utils.families.smolvlm.prototype import SmolVLMInputsEmbedder, SmolVLMVisionEncoder

class Encoder(SmolVLMVisionEncoder):
    def sample_frames(self, count, fps):
        taken = super().sample_frames(count, fps)
        return {taken}

    def preprocess_frames(self, frames):
        return super().preprocess_frames({frames})

class Family(SmolVLMInputsEmbedder):
    vision_encoder_class = Encoder

    def expand_video(self, video):
        return super().expand_video({video})
"""


@pytest.fixture(scope="module")
def bench():
    with shared_bench() as bench:
        yield bench


def probes_of(family, *names):
    suite = {probe.name: probe for probe in video_suite(runner("genai", family).files, 3)}
    picture, clip, _ = suite["image-and-video"].turns[0].parts
    turns = (Turn((clip, "What?"), 2), Turn((picture, "And this?"), 2), Turn(("So?",), 2))
    suite["image-after-video"] = Probe("image-after-video", turns, chat=True)
    return [suite[name] for name in names]


def outcomes(bench, family, reference, candidate, names, **changes):
    """For each probe, its first cause, or else the verdicts that its stages have."""
    sides = runner(reference, family), runner(candidate, family, **changes)
    comparison = diagnose(bench, compare_runners(bench, *sides, probes_of(family, *names)))
    return {
        one.probe.name: one.faults[0].diagnosis.cause if one.faults else {str(one[stage].verdict) for stage in Stage}
        for one in comparison.probes
    }


def test_genai_agrees_on_qwen_but_for_its_two_faults_in_positions(bench):
    expected = {
        **{name: {"match"} for name in ("video", "video-before-image", "image-after-video")},
        "video-odd-frames": "video_time_axis",  # it has more steps in time than rows, and transformers 5 overlaps them
        "video-timestamps": "video_time_axis",
        "image-and-video": "media_order",
    }
    assert outcomes(bench, "qwen2_5_vl", "optimum", "genai", expected) == expected


def test_an_image_alone_passes_no_stage_for_the_video_beside_it(bench):
    (probe,), reference = probes_of("qwen2_5_vl", "video-before-image"), runner("optimum", "qwen2_5_vl")
    trace = bench.trace(reference, probe)
    turn = trace.turns[0]
    images = {key: turn.tensors[key][: -turn.origins[key].video_rows] for key in (PIXELS, IMAGE_EMBEDS)}
    assert all(map(np.size, images.values()))
    blind = replace(trace, turns=[replace(turn, tensors={**turn.tensors, **images})])
    results = compare_traces(probe, reference.files, blind, blind, blind)
    assert [results[stage].verdict for stage in ("processor", "vision", "placement")] == ["not_observed"] * 3


@pytest.mark.parametrize(
    ("cause", "probe", "fault"),
    [
        ("frame_sampling", "video", {"taken": "taken[::2]"}),
        ("frame_sampling", "video-sampling", {"taken": "taken[:1] + taken[2:-1]"}),
        ("frame_padding", "video-odd-frames", {"taken": "taken + taken[-1:]"}),
        ("frame_order", "video", {"frames": "frames[[1, 0, 3, 2]]"}),
        ("video_timestamps", "video-timestamps", {"video": "replace(video, timestamps=(0, 1, 2, 3))"}),
        ("channel_order", "video", {"frames": "frames[..., ::-1]"}),
    ],
)
def test_a_planted_fault_is_named(bench, tmp_path, cause, probe, fault):
    (family := tmp_path / "family.py").write_text(FAMILY.format(**{n: n for n in ("taken", "frames", "video")} | fault))
    assert outcomes(bench, "smolvlm", "prototype", "prototype", [probe], family_file=family) == {probe: cause}


def test_the_prototype_agrees_with_transformers(bench):
    names = ("video", "video-timestamps", "video-scaled", "two-videos", "video-chat", "image-and-video")
    found = outcomes(bench, "smolvlm", "transformers", "prototype", names)
    assert found.pop("image-and-video") == {"blocked"}  # transformers drops the video
    assert all(isinstance(verdicts, set) and verdicts <= {"match", "close"} for verdicts in found.values()), found


def test_the_command_takes_a_video_and_refuses_one_that_cannot_run(tmp_path):
    options = [*QUICK, "--output-dir", tmp_path, "--video", write_video(tmp_path / "clip.mp4", frames(4))]
    done = enabler("compare", tiny.export("smolvlm"), *options, "--json")
    assert [stage["verdict"] for stage in json.loads(done.stdout)["stages"]] == ["match"] * 7, done.stderr
    refused = enabler("compare", idefics3(), *options)
    assert (refused.returncode, "takes no video" in refused.stderr) == (2, True)
    blocked = enabler("compare", tiny.export("smolvlm"), *options, "-p", "family_file", write_family(tmp_path / "f.py"))
    assert (blocked.returncode, "takes no video" in blocked.stdout) == (3, True)
