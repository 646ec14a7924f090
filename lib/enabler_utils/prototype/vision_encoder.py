"""The base of every family's vision encoder: one picture in, what the language model needs of it out."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from PIL import Image

from enabler_utils.errors import Blocked
from enabler_utils.model.files import ModelFiles

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel


@dataclass(frozen=True)
class Preprocessed:
    inputs: dict[str, np.ndarray]  # by the names of the vision IR's inputs
    grid: tuple[int, int] = (1, 1)  # rows and columns of tiles or tokens, as the family needs them


@dataclass(frozen=True, eq=False)
class EncodedImage:
    grid: tuple[int, int]
    embeddings: np.ndarray | None = None  # [tokens, hidden], which replace the placeholders
    states: dict[str, np.ndarray] = field(default_factory=dict)  # what reaches the language model another way


@dataclass(frozen=True, eq=False)
class EncodedVideo(EncodedImage):
    timestamps: tuple[float, ...] = ()  # of the frames that were sampled, in seconds
    duration: float = 0


class NoVideo(Blocked):
    """The family has no code for video."""


class VisionEncoder:
    """Scales a picture to the configured size and runs `vision_embeddings`. Families override what differs."""

    # What transformers' image processor assumes where preprocessor_config.json is silent.
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, files: ModelFiles, parts: dict[str, "SubModel"]) -> None:
        self.files = files
        self.parts = parts
        self.settings: dict[str, Any] = {
            "resample": Image.Resampling.BICUBIC,
            "rescale_factor": 1 / 255,
            "image_mean": 0.5,
            "image_std": 0.5,
            **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
            **self.defaults,
            **{name: value for name, value in files.preprocessor_config.items() if value is not None},
        }

    def encode(self, image: np.ndarray) -> EncodedImage:
        preprocessed = self.preprocess(image)
        embeddings = self.embed(preprocessed)
        return EncodedImage(preprocessed.grid, embeddings.reshape(-1, embeddings.shape[-1]))

    def encode_video(self, frames: np.ndarray, fps: float) -> EncodedVideo:
        """uint8 [frames, height, width, 3]. A family takes video once it overrides `preprocess_frames`."""
        indices = self.sample_frames(len(frames), fps)
        preprocessed = self.preprocess_frames(frames[indices])
        embeddings = self.embed(preprocessed)
        return EncodedVideo(
            preprocessed.grid,
            embeddings.reshape(-1, embeddings.shape[-1]),
            timestamps=tuple(index / fps for index in indices),
            duration=len(frames) / fps,
        )

    def sample_frames(self, count: int, fps: float) -> list[int]:
        """Which frames of a video the model is shown."""
        return list(range(count))

    def preprocess_frames(self, frames: np.ndarray) -> Preprocessed:
        raise NoVideo(
            f"The prototype's {type(self).__name__} takes no video. Give it preprocess_frames in a family file."
        )

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        if self.settings["do_resize"]:
            image = self.resize(image, *self.target_size(*image.shape[:2]))
        return Preprocessed({"pixel_values": self.normalize(image)[None]})

    def embed(self, preprocessed: Preprocessed) -> np.ndarray:
        """[..., hidden]: the rows that the language model reads, in the order of their placeholders."""
        return next(iter(self.parts["vision_embeddings"](preprocessed.inputs).values()))

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        return self.settings["size"]["height"], self.settings["size"]["width"]

    def resize(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """uint8 [height, width, 3], by Pillow with the configured filter."""
        return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling(self.settings["resample"])))

    def normalize(self, image: np.ndarray) -> np.ndarray:
        """uint8 [..., height, width, 3] to float32 [..., 3, height, width]."""
        levels = np.arange(256, dtype=np.float64)[:, None].repeat(3, axis=1)  # [value, channel]
        if self.settings["do_rescale"]:
            levels *= self.settings["rescale_factor"]
        table = levels.astype(np.float32)
        if self.settings["do_normalize"]:
            mean, std = (np.array(self.settings[name], np.float32) for name in ("image_mean", "image_std"))
            table = (table - mean) / std
        return np.stack([table[:, channel][image[..., channel]] for channel in range(3)], axis=-3)


def split_into_tiles(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[height, width, 3] to [rows * columns, tile height, tile width, 3], row by row."""
    height, width = image.shape[0] // rows, image.shape[1] // columns
    return image.reshape(rows, height, columns, width, 3).swapaxes(1, 2).reshape(-1, height, width, 3)
