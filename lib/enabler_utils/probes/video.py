"""Videos for probes: a video file, an animated image, a folder of frames, and a moving test card.

A file is read as a stream, and only the frames that the runners get are held.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError

from enabler_utils.errors import BadInput
from enabler_utils.models.files import state_of
from enabler_utils.probes.images import as_rgb, card, load_picture, pictures_in
from enabler_utils.probes.probe import Video
from enabler_utils.probes.sources import Inline, Source, opened, size_of

MAX_FILE_BYTES = 2**30
MAX_FRAMES = 18_000  # ten minutes at 30 frames per second
MAX_FRAME_PIXELS = 8192 * 4320
ASSUMED_FPS = 2.0  # loose frames are mostly sampled already, and this is the rate that models sample at
_ANIMATIONS = ("GIF", "PNG", "WEBP", "JPEG", "BMP", "TIFF")
# Not playlists, through which FFmpeg would open other files and URLs.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ogg,asf,h264,hevc,m4v,ivf,mxf,yuv4mpegpipe"
_SHORTEST_DELAY, _USUAL_DELAY = 10, 100  # milliseconds; browsers show a frame that asks for less for the usual time
_UNEVEN = 1.5  # the longest time between frames, over the shortest
_MEMO_BYTES = 256 * 2**20
_memo: dict[object, np.ndarray] = {}  # the latest frames, since each question, runner and rerun asks for the same


def load_video(source: Source, fps: float | None = None) -> Video:
    """Raises `BadInput` at once for what is no video, or is past a limit. `fps` is for frames that state no rate."""
    if not isinstance(source, Inline):
        if source.is_dir():
            return load_frames(source.name, pictures_in(source), fps)
        if not source.is_file():
            raise BadInput(f"The video {source} does not exist. Give a video file, an animation or a folder of frames.")
    if (size := size_of(source)) > MAX_FILE_BYTES:
        raise BadInput(f"The video {source} has {size >> 20} MB, over the limit of {MAX_FILE_BYTES >> 20}. Cut it.")
    with _reading(source):
        video = _animation(source) or _film(source)
    if fps and not math.isclose(fps, video.source_fps, rel_tol=0.01):
        raise BadInput(
            f"The video {video.name} has {video.source_fps:g} frames per second, so fps={fps:g} cannot be applied. "
            "Remove it, or give the frames that you want as a list."
        )
    return video


def load_frames(name: str, sources: Sequence[Source], fps: float | None = None) -> Video:
    _check_count(name, len(sources))
    first = load_picture(sources[0])
    _check_size(name, *first.size)
    read = partial(_read, name, sources, partial(_loose_frames, sources))
    assumed = f"The frames of {name} state no rate, so {ASSUMED_FPS:g} per second is assumed."
    notes = first.notes if fps else (assumed, *first.notes)
    return Video(name, len(sources), float(fps or ASSUMED_FPS), first.size, read, assumed=notes)


def moving_card(width: int, height: int, frames: int, fps: float, seed: int = 0) -> Video:
    """Each frame is the test card with a block in a place of its own, so that no two can be mistaken."""

    def read(wanted: range) -> np.ndarray:
        drawn = np.repeat(card(width, height, seed).decode()[None], len(wanted), axis=0)
        for frame, index in zip(drawn, wanted, strict=True):
            random, side = np.random.RandomState([seed, index]), max(min(width, height) // 8, 1)
            block = random.randint(30, 226, (4, 4, 3)).repeat(side, 0).repeat(side, 1)[:height, :width]
            top, left = (height - len(block)) * (index + 1) // (frames + 1), (width - block.shape[1]) // 2
            frame[top : top + len(block), left : left + block.shape[1]] = block
        return drawn

    return Video(f"moving card {width}x{height}" + (f" #{seed}" if seed else ""), frames, fps, (width, height), read)


@contextmanager
def _reading(source: object) -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"The video {source} cannot be read ({reason}). Save it again as MP4, WebM or GIF.") from error


def _check_count(name: object, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise BadInput(f"The video {name} is over the limit of {MAX_FRAMES:,} frames. Cut a clip from it.")
    if not frames:
        raise BadInput(f"The video {name} has no frames.")


def _check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise BadInput(
            f"The video {name} is {width}x{height}, over the limit of {MAX_FRAME_PIXELS:,} pixels. Scale it down."
        )


def _stacked(name: object, frames: Iterator[np.ndarray], wanted: range) -> np.ndarray:
    stack: np.ndarray = np.zeros(0, np.uint8)
    for place, index in enumerate(wanted):
        if (frame := next(frames, None)) is None:
            raise BadInput(f"The video {name} breaks off before its frame {index + 1}. Save it again.")
        if place == 0:
            stack = np.empty((len(wanted), *frame.shape), np.uint8)
        if frame.shape != stack.shape[1:]:
            raise BadInput(
                f"Frame {index + 1} of the video {name} is {frame.shape[1]}x{frame.shape[0]}, and the first is "
                f"{stack.shape[2]}x{stack.shape[1]}. Scale all frames to one size."
            )
        stack[place] = frame
    return stack


Frames = Callable[[range], Iterator[np.ndarray]]


def _read(name: object, sources: Sequence[Source], frames: Frames, wanted: range) -> np.ndarray:
    with _reading(name):
        key = (wanted, *map(_version, sources))
        if (stack := _memo.pop(key, None)) is None:
            stack = _stacked(name, frames(wanted), wanted)
    while _memo and sum(held.nbytes for held in (stack, *_memo.values())) > _MEMO_BYTES:
        del _memo[next(iter(_memo))]
    _memo[key] = stack
    return stack


def _version(source: Source) -> object:
    return source.digest if isinstance(source, Inline) else (source, state_of(source))


def _loose_frames(sources: Sequence[Source], wanted: range) -> Iterator[np.ndarray]:
    return (load_picture(sources[index]).pixels() for index in wanted)


def _video(source: Source, frames: Frames, count: int, fps: float, gaps: Sequence[float]) -> Video:
    read = partial(_read, source, [source], frames)
    height, width = read(range(1)).shape[1:3]
    notes = []
    if len(gaps) and max(gaps) > _UNEVEN * min(gaps):
        notes.append(f"The video {source.name} has an uneven frame rate. Its mean, {fps:.3g}, is used.")
    return Video(source.name, count, fps, (width, height), read, tuple(notes))


def _animation(source: Source) -> Video | None:
    try:
        with opened(source) as file, Image.open(file, formats=_ANIMATIONS) as image:
            _check_size(source, *image.size)
            _check_count(source, count := 1 if image.format == "MPO" else getattr(image, "n_frames", 1))
            if count == 1:
                raise BadInput(f"The video {source} is a still image. Give it as an image.")
            delays = [_delay_of(frame) for frame in ImageSequence.Iterator(image)]
    except UnidentifiedImageError:
        return None
    return _video(source, partial(_animation_frames, source), count, 1000 * count / sum(delays), delays)


def _delay_of(frame: Image.Image) -> float:
    frame.load()  # WebP tells it only then
    return delay if (delay := frame.info.get("duration") or 0) > _SHORTEST_DELAY else _USUAL_DELAY


def _animation_frames(source: Source, wanted: range) -> Iterator[np.ndarray]:
    with opened(source) as file, Image.open(file, formats=_ANIMATIONS) as image:
        for index, frame in enumerate(ImageSequence.Iterator(image)):
            if index in wanted:
                yield as_rgb(frame.copy())[0]


@contextmanager
def _stream_of(source: Source) -> Iterator[Any]:
    import av

    with opened(source) as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        covers = av.stream.Disposition.attached_pic
        stream = next((stream for stream in container.streams.video if not stream.disposition & covers), None)
        if stream is None or stream.codec_context is None:
            raise BadInput(f"The file {source} has no video stream that can be decoded.")
        yield stream


def _film(source: Source) -> Video:
    """Its packets are counted, which needs no decoding. A header may state no count, or a wrong one."""
    with _stream_of(source) as stream:
        _check_size(source, max(stream.width, shown := _shown_width(stream, stream.width)), stream.height)
        is_stretched = shown != stream.width
        _check_count(source, stream.frames or 1)
        times: list[int | None] = []
        for packet in stream.container.demux(stream):
            if packet.size and not packet.is_discard:
                times.append(packet.pts)
                _check_count(source, len(times))
        _check_count(source, len(times))
        gaps = np.diff(sorted(time for time in times if time is not None)) * float(stream.time_base or 0)
        stated = float(stream.average_rate or stream.guessed_rate or ASSUMED_FPS)
    measured = 1 / gaps.mean() if len(gaps) == len(times) - 1 and gaps.any() else stated
    fps = stated if math.isclose(stated, measured, rel_tol=0.02) else float(measured)  # times are rounded
    video = _video(source, partial(_film_frames, source), len(times), fps, gaps.tolist())
    stretched = (
        f"The video {source.name} has pixels that are not square. It is stretched to {video.size[0]}x{video.size[1]}, "
        "as a player shows it. Your program's decoder may not do that."
    )
    return replace(video, assumed=(*video.assumed, stretched)) if is_stretched else video


def _shown_width(stream: Any, stored: int) -> int:
    return max(round(stored * (stream.sample_aspect_ratio or 1)), 1)


def _film_frames(source: Source, wanted: range) -> Iterator[np.ndarray]:
    with _stream_of(source) as stream:
        for index, frame in enumerate(stream.container.decode(stream)):
            if index in wanted:
                pixels = frame.to_ndarray(format="rgb24")
                if (width := _shown_width(stream, frame.width)) != frame.width:
                    pixels = np.asarray(Image.fromarray(pixels).resize((width, frame.height)))
                yield _upright(pixels, frame.side_data.get("DISPLAYMATRIX"))


def _upright(pixels: np.ndarray, matrix: Any) -> np.ndarray:
    """A phone stores frames on their side, or mirrored. Its matrix shows (x, y) at (a x + c y, b x + d y)."""
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
