import json
import tracemalloc
import weakref
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes import video
from enabler_utils.probes.asked import fitted
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.video import load_video, moving_card
from enabler_utils.quality.dataset import load_dataset
from support.video import frames, write_video

FRAMES = frames(11)


def animation(path, **options):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(path, save_all=True, append_images=rest, **{"duration": 200, "lossless": True} | options)
    return path


def test_each_kind_of_source_gives_the_same_frames_and_rate(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(folder / f"frame{index}.png")
    films = [write_video(tmp_path / f"clip.{suffix}", FRAMES, fps=5) for suffix in ("mp4", "mkv", "avi")]
    for path in (*films, animation(tmp_path / "clip.webp"), animation(tmp_path / "clip.png"), folder):
        found = load_video(path, fps=5)
        assert (found.fps, found.size, found.notes) == (5, (96, 64), ()), path
        assert np.array_equal(found.frames(), FRAMES), path
    assert (load_video(folder).fps, len(load_video(folder).notes)) == (2, 1)


def test_frames_that_are_stored_out_of_order_come_in_order(tmp_path):
    found = load_video(write_video(tmp_path / "clip.mp4", FRAMES, 30, "libx264", "yuv420p", bf="3", crf="10"))
    errors = np.abs(found.frames()[:, None].astype(int) - FRAMES).mean(axis=(2, 3, 4))
    assert (found.fps, errors.argmin(axis=1).tolist()) == (30, list(range(11)))


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), np.rot90(FRAMES, -1, axes=(1, 2))),
        ((0, -1, 1, 0), np.rot90(FRAMES, 1, axes=(1, 2))),
        ((-1, 0, 0, -1), FRAMES[:, ::-1, ::-1]),
        ((-1, 0, 0, 1), FRAMES[:, :, ::-1]),
        ((1, 0, 0, -1), FRAMES[:, ::-1]),
        ((0, 1, 1, 0), FRAMES.swapaxes(1, 2)),
        ((0, -1, -1, 0), FRAMES.swapaxes(1, 2)[:, ::-1, ::-1]),
    ],
    ids=["right", "left", "half", "mirrored", "flipped", "transposed", "transversed"],
)
def test_a_video_that_a_phone_stored_turned_or_mirrored_is_shown_as_it_says(tmp_path, matrix, shown):
    content = write_video(tmp_path / "clip.mp4", FRAMES).read_bytes()
    upright, stated = ((65536 * np.insert(m, 2, 0)).astype(">i4").tobytes() for m in ((1, 0, 0, 1), matrix))
    at = content.index(upright, content.index(b"tkhd"))
    (tmp_path / "phone.mp4").write_bytes(content[:at] + stated + content[at + len(upright) :])
    assert np.array_equal(load_video(tmp_path / "phone.mp4").frames(), shown)


@pytest.mark.parametrize(("ratio", "width"), [("2/1", 192), ("2/3", 64), ("1/1", 96)])
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_pixels_that_are_not_square_are_stretched(tmp_path, suffix, ratio, width):
    options = {"crf": "0", "x264-params": f"sar={ratio}"}
    found = load_video(write_video(tmp_path / f"clip.{suffix}", FRAMES, **options))
    assert (found.size, len(found.notes)) == ((width, 64), width != 96)
    assert np.array_equal(found.frames()[3], Image.fromarray(FRAMES[3]).resize((width, 64)))


def test_twenty_questions_on_the_same_videos_decode_each_once(tmp_path, monkeypatch):
    clips = [write_video(tmp_path / f"{seed}.mp4", frames(11, seed=seed)).name for seed in range(2)]
    (tmp_path / "d.json").write_text(json.dumps([{"videos": clips, "question": f"{n}?"} for n in range(20)]))
    decoded, upright = [], video._upright
    monkeypatch.setattr(video, "_upright", lambda *given: decoded.append(1) or upright(*given))
    for probe in load_dataset(tmp_path / "d.json", 4).probes:
        assert [len(replace(one, most=16).frames()) for one in probe.videos] == [11, 11]
    assert len(decoded) == 2 * (1 + 11)  # the first frame tells the size


def test_only_the_latest_frames_are_held(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "_MEMO_BYTES", 2 * FRAMES.nbytes)
    held = [weakref.ref(load_video(write_video(tmp_path / f"{n}.mp4", FRAMES)).frames()) for n in range(4)]
    assert [one() is not None for one in held] == [False, False, False, True]


def test_a_rate_that_cannot_be_applied_is_refused(tmp_path):
    with pytest.raises(BadInput, match="fps=1 "):
        load_video(write_video(tmp_path / "clip.mp4", FRAMES), fps=1)


def test_an_uneven_rate_is_named(tmp_path):
    found = load_video(animation(tmp_path / "clip.gif", duration=[100] * 10 + [1200]))
    assert (found.fps, "uneven" in found.notes[0]) == (5, True)


def test_a_long_video_is_thinned_in_the_memory_of_a_short_one(tmp_path):
    peaks = {}
    for count in (32, 3200):
        ramp = (np.full((96, 128, 3), index % 251, np.uint8) for index in range(count))
        path = write_video(tmp_path / f"{count}.mp4", ramp, fps=25)
        tracemalloc.start()
        taken = (found := load_video(path)).frames()
        peaks[count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert taken[:, 0, 0, 0].tolist() == [index % 251 for index in range(0, 3200, 100)]
    assert found.fps == 0.25
    assert "max_video_frames" in found.notes[0]
    assert peaks[3200] < 1.5 * peaks[32]
    assert len(replace(found, most=64).frames()) == 64


def test_limits_are_checked_before_decoding(tmp_path, monkeypatch):
    paths = [write_video(tmp_path / "clip.mp4", FRAMES), write_video(tmp_path / "clip.mkv", FRAMES)]
    monkeypatch.setattr(video, "MAX_FRAMES", 10)
    for path in (*paths, animation(tmp_path / "clip.gif")):
        with pytest.raises(BadInput, match="limit of 10 frames"):
            load_video(path)
    with (tmp_path / "huge.mp4").open("wb") as file:
        file.truncate(video.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="limit of 1024"):
        load_video(tmp_path / "huge.mp4")


def test_what_is_no_video_is_refused(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", FRAMES).read_bytes()
    Image.fromarray(FRAMES[0]).save(tmp_path / "still.jpg")
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream, silence = container.add_stream("aac", rate=8000), np.zeros((1, 2048), np.float32)
        frame = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    complaints = {"still.jpg": "still image", "sound.mp4": "no video stream", "missing.mp4": "does not exist"}
    for name in (*complaints, "cut.mp4", "empty.mp4", "list.mp4"):
        with pytest.raises(BadInput, match=complaints.get(name, "cannot be read")):
            load_video(tmp_path / name)


def test_frames_of_unequal_size_and_a_changed_file_are_refused(tmp_path):
    for index, frame in enumerate((FRAMES[0], FRAMES[1, :50])):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    with pytest.raises(BadInput, match=r"96x50.* 96x64"):
        load_video(tmp_path).frames()
    found = load_video(write_video(tmp_path / "clip.mp4", FRAMES))
    assert found.digest
    write_video(tmp_path / "clip.mp4", FRAMES[::-1])
    with pytest.raises(BadInput, match="has changed"):
        found.frames()


def test_a_model_gets_the_frames_that_it_can_bear_or_none(tmp_path):
    def probe_for(most=0, **config):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": "plum", **config}))
        (tmp_path / "preprocessor_config.json").write_text('{"patch_size": 14, "merge_size": 2, "max_pixels": 1e7}')
        return fitted(Probe.ask("any", moving_card(1280, 720, 300, 30), max_new_tokens=1), ModelFiles(tmp_path), most)

    with pytest.raises(BadInput, match=r"plum .* no video"):
        probe_for()
    config = {"video_token_id": 5, "vision_config": {"temporal_patch_size": 2}}
    assert [len(probe_for(most, **config).videos[0].taken) for most in (0, 100)] == [4, 100]
