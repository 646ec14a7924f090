"""SmolVLM: Idefics3, whose marker tokens the tokenizer may rename, and video as frames that a text introduces."""

# ruff: noqa: RUF009
from dataclasses import dataclass, replace

from enabler_utils.blocks import Medium, Pixels, PromptBlocks, Shown, View, rules, setting
from enabler_utils.families.idefics3.prototype import (
    AROUND,
    LARGEST_EDGE,
    THUMBNAIL,
    Idefics3InputsEmbedder,
    Idefics3VisionEncoder,
)

# With a video, transformers puts the model's own template aside, since the released ones know no video.
_VIDEO_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}"
    "{{ ':' if message.content[0].type == 'image' else ': ' }}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else '<' + part.type + '>' }}{% endfor %}"
    "{{ '<end_of_utterance>\\n' }}{% endfor %}Assistant:"
)
LANCZOS, BICUBIC = 1, 3
UNITS = [
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


@dataclass(frozen=True)
class VideoSettings:
    most_frames: int | None = setting(("video.video_sampling.max_frames", "video.num_frames"))
    fps: float = setting(("video.video_sampling.fps", "video.fps"), 0.0)
    do_resize: bool = setting("video.do_resize", True)
    edge: int | None = setting(("video.size.longest_edge", "video.video_sampling.video_size.longest_edge"), 1456)
    height: int | None = setting("video.size.height")
    width: int | None = setting("video.size.width")
    tile: int = setting(("video.max_image_size.longest_edge", "max_image_size.longest_edge"), 364)
    resample: int = setting("video.resample", LANCZOS)
    rescale_factor: float = setting("video.rescale_factor", 1 / 255)
    do_rescale: bool = setting("video.do_rescale", True)
    do_normalize: bool = setting("video.do_normalize", True)
    mean: list[float] = setting("video.image_mean", [0.5, 0.5, 0.5])
    std: list[float] = setting("video.image_std", [0.5, 0.5, 0.5])
    patch: int = setting("config.vision_config.patch_size", 32)
    learned: int = setting("config.vision_config.image_size", 224)
    image_token: str = setting("tokenizer.image_token", "<image>")
    around: str = setting("tokenizer.fake_image_token", AROUND)
    thumbnail: str = setting("tokenizer.global_image_token", THUMBNAIL)


def sample_frames(shown: Shown, settings: VideoSettings) -> list[int]:
    most = rules.or_zero(settings.most_frames)
    if most == 0 or settings.fps == 0:
        return list(range(shown.length))
    duration, first, last = shown.length / shown.fps, 0, shown.length - 1
    if duration - 2 > most * settings.fps:  # a long video loses a second at each end
        first, last = int(shown.fps), min(int(shown.length - shown.fps), last)
    if first >= last:
        first, last = 0, shown.length - 1
    frames: list[int] = []
    for place in rules.linspace(first, last, max(min(round(settings.fps * duration), most), 1)):
        if not frames or frames[-1] != int(place):
            frames.append(int(place))
    return frames


def frame_views(shown: Shown, settings: VideoSettings) -> list[View]:
    """A frame is scaled as a picture is, and then squeezed into one tile."""
    frame = shown.picture
    if not settings.do_resize:
        return [frame]
    resample = BICUBIC if settings.resample == LANCZOS else settings.resample  # as transformers 4 resizes video
    edge = min(rules.or_zero(settings.edge), LARGEST_EDGE)
    box_height, box_width = rules.or_zero(settings.height), rules.or_zero(settings.width)
    height, width = rules.longest_edge(frame.height, frame.width, edge, box_height, box_width, 2, 0, "down")
    return [frame.resize(height, width, resample).resize(settings.tile, settings.tile, resample)]


def frame_mask(shown: Shown, settings: VideoSettings) -> list[list[list[bool]]]:
    view = frame_views(shown, settings)[0]
    return [[[True] * (view.width // settings.patch)] * (view.height // settings.patch)]


def frame_positions(shown: Shown, settings: VideoSettings) -> list[list[int]]:
    side = frame_views(shown, settings)[0].width // settings.patch
    return [rules.bucketed_positions(side, settings.learned // settings.patch)]


def in_words(number: int) -> str:
    if number >= 1000:
        raise ValueError("it has 1000 sampled frames or more")
    text = f"{UNITS[number // 100]} hundred" if number >= 100 else ""
    rest = number % 100
    if number >= 100 and rest > 0:
        text += " and "
    if rest >= 20:
        return text + TENS[rest // 10 - 2] + (f"-{UNITS[rest % 10]}" if rest % 10 > 0 else "")
    return text + (UNITS[rest] if rest > 0 else "")


def video_prompt(shown: Shown, settings: VideoSettings) -> str:
    each = settings.image_token * (shown.tokens // len(shown.frames))
    seconds = int(shown.length / shown.fps)
    length = f"{seconds // 3600}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
    text = f"You are provided the following series of {in_words(len(shown.frames))} frames"
    text += f" from a {length} [H:MM:SS] video.\n"
    for frame in shown.frames:
        second = int(frame / shown.fps)
        text += f"\nFrame from {second // 60:02d}:{second % 60:02d}:"
        text += settings.around + settings.thumbnail + each + settings.around
    return text + "\n\n"


class SmolVLMVisionEncoder(Idefics3VisionEncoder):
    video = Medium(
        tag="<video>",
        prompt=video_prompt,
        inputs={
            "pixel_values": Pixels(
                frame_views,
                rescale="rescale_factor",
                mean="mean",
                std="std",
                rescales="do_rescale",
                normalizes="do_normalize",
            ),
            "patch_attention_mask": frame_mask,
            "patch_position_ids": frame_positions,
        },
        sample=sample_frames,
        settings=VideoSettings,
    )


class SmolVLMInputsEmbedder(Idefics3InputsEmbedder):
    vision_encoder_class = SmolVLMVisionEncoder
    video_chat_template = _VIDEO_TEMPLATE
    blocks = PromptBlocks(
        expansion=replace(
            Idefics3InputsEmbedder.blocks.expansion, named={AROUND: "fake_image_token", THUMBNAIL: "global_image_token"}
        )
    )
