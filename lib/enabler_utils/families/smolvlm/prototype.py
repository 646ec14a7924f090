"""SmolVLM: Idefics3, whose marker tokens the tokenizer may rename, and video as frames that a text introduces."""

from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import numpy as np
from num2words import num2words
from PIL import Image

from enabler_utils.blocks import PromptBlocks
from enabler_utils.families.idefics3.prototype import (
    AROUND,
    LARGEST_EDGE,
    THUMBNAIL,
    Idefics3InputsEmbedder,
    Idefics3VisionEncoder,
)
from enabler_utils.models.video import video_settings
from enabler_utils.prototype.vision_encoder import EncodedImage, EncodedVideo, Preprocessed

# With a video, transformers puts the model's own template aside, since the released ones know no video.
_VIDEO_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}"
    "{{ ':' if message.content[0].type == 'image' else ': ' }}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else '<' + part.type + '>' }}{% endfor %}"
    "{{ '<end_of_utterance>\\n' }}{% endfor %}Assistant:"
)


class SmolVLMVisionEncoder(Idefics3VisionEncoder):
    @cached_property
    def for_frames(self) -> Idefics3VisionEncoder:
        """An encoder with the video processor's settings."""
        encoder, stored = Idefics3VisionEncoder(self.files, self.parts), video_settings(self.files)
        settings = encoder.settings
        settings |= {name: value for name, value in stored.items() if value is not None}
        if sampling := stored.get("video_sampling"):
            settings |= {"num_frames": sampling["max_frames"], "fps": sampling["fps"]}
            settings["size"] = stored.get("size") or sampling["video_size"]
        if settings["resample"] == Image.Resampling.LANCZOS:  # torchvision, which resizes video, has no such filter
            settings["resample"] = Image.Resampling.BICUBIC
        return encoder

    def sample_frames(self, count: int, fps: float) -> list[int]:
        most, wanted_fps = (self.for_frames.settings.get(name) for name in ("num_frames", "fps"))
        if not (most and wanted_fps):
            return list(range(count))
        duration, first, last = count / fps, 0, count - 1
        if duration - 2 > most * wanted_fps:  # a long video loses a second at each end
            first, last = int(fps), min(int(count - fps), last)
        first, last = (first, last) if first < last else (0, count - 1)
        taken = max(min(round(wanted_fps * duration), most), 1)
        return np.unique(np.linspace(first, last, taken, dtype=int)).tolist()

    def preprocess_frames(self, frames: np.ndarray) -> Preprocessed:
        """Each frame is scaled as a picture is, and then squeezed into one tile."""
        encoder = self.for_frames
        if encoder.settings["do_resize"]:
            tile, size = encoder.settings["max_image_size"]["longest_edge"], encoder.settings["size"]
            if "longest_edge" in size:
                encoder.settings["size"] = {"longest_edge": min(size["longest_edge"], LARGEST_EDGE)}
            scaled = (encoder.resize(frame, *encoder.target_size(*frame.shape[:2])) for frame in frames)
            frames = np.stack([encoder.resize(frame, tile, tile) for frame in scaled])
        return encoder._as_inputs(frames, (0, 0))


class SmolVLMInputsEmbedder(Idefics3InputsEmbedder):
    vision_encoder_class = SmolVLMVisionEncoder
    video_chat_template = _VIDEO_TEMPLATE
    blocks = PromptBlocks(
        expansion=replace(
            Idefics3InputsEmbedder.blocks.expansion, named={AROUND: "fake_image_token", THUMBNAIL: "global_image_token"}
        )
    )

    def expand_video(self, video: EncodedVideo) -> str:
        rows = None if video.embeddings is None else video.embeddings[:: len(video.timestamps)]  # one frame's count
        frame, length = self.expand_image(EncodedImage(video.grid, rows)), timedelta(seconds=int(video.duration))
        count = num2words(len(video.timestamps))
        times = [divmod(int(second), 60) for second in video.timestamps]
        return (
            f"You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"
            + "".join(f"\nFrame from {minutes:02d}:{seconds:02d}:{frame}" for minutes, seconds in times)
            + "\n\n"
        )
