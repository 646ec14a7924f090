"""The base of every family's vision encoder: one picture in, what the language model needs of it out."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from PIL import Image

from enabler_utils.blocks import BucketedPositions, ImageBlocks, Medium, Shown, StretchedTiles, Unwritten, View
from enabler_utils.blocks.composition import blocks_in
from enabler_utils.blocks.framing import Cut, Tiles
from enabler_utils.blocks.framing import split_into_tiles as split_into_tiles  # family files import it from here
from enabler_utils.blocks.host import Preprocessed as Preprocessed
from enabler_utils.blocks.settings import Settings, Size
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.viewer import Viewer

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel

ASSUMED_SETTINGS: dict[str, Any] = {
    "resample": Image.Resampling.BICUBIC,
    "rescale_factor": 1 / 255,
    "image_mean": 0.5,
    "image_std": 0.5,
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
}


@dataclass(frozen=True, eq=False)
class EncodedImage:
    grid: tuple[int, int]
    embeddings: np.ndarray | None = None  # [tokens, hidden], which replace the placeholders
    states: dict[str, np.ndarray] = field(default_factory=dict)  # what reaches the language model another way
    shown: Shown | None = field(default=None, kw_only=True)  # for the functions of a description


@dataclass(frozen=True, eq=False)
class EncodedVideo(EncodedImage):
    timestamps: tuple[float, ...] = ()  # of the frames that were sampled, in seconds
    duration: float = 0


class NoVideo(Unwritten):
    """The family has no code for video."""


class VisionEncoder:
    """Does what its `blocks` say. A family may override any method for what no block does."""

    blocks: ImageBlocks = ImageBlocks()
    # What transformers assumes where the model's files are silent.
    defaults: ClassVar[dict[str, Any]] = {}
    video: Medium | None = None

    def __init__(self, files: ModelFiles, parts: dict[str, "SubModel"]) -> None:
        self.files = files
        self.parts = parts
        self._shown = Shown(View(1, 1))  # the video at hand
        self.settings: dict[str, Any] = {
            **ASSUMED_SETTINGS,
            **self.defaults,
            **{name: value for name, value in files.preprocessor_config.items() if value is not None},
        }

    @property
    def read(self) -> Settings:
        return Settings(self.files, self.settings)

    @cached_property
    def token_side(self) -> int:
        """Pixels along the side of one token, where sizes are whole tokens, and else 1."""
        return self.blocks.size.token_side(self.read)

    def encode(self, image: np.ndarray) -> EncodedImage:
        preprocessed = self.preprocess(image)
        embeddings = self.embed(preprocessed)
        rows = embeddings.reshape(-1, embeddings.shape[-1])
        return EncodedImage(preprocessed.grid, rows, shown=Shown(View(*image.shape[:2]), tokens=len(rows)))

    @cached_property
    def video_viewer(self) -> Viewer:
        if not self.video:
            raise NoVideo(f"The prototype's {type(self).__name__} takes no video. Give it a `video` in a family file.")
        return Viewer(self.video, self.files, self.parts)

    def encode_video(self, frames: np.ndarray, fps: float) -> EncodedVideo:
        """uint8 [frames, height, width, 3]. A family takes video with a `video`, or its own `preprocess_frames`."""
        self._shown = Shown(View(*frames.shape[1:3]), length=len(frames), fps=fps)
        indices = self.sample_frames(len(frames), fps)
        self._shown = replace(self._shown, frames=list(indices))
        preprocessed = self.preprocess_frames(frames[indices])
        embeddings = self.video_viewer.embed(preprocessed, self._shown) if self.video else self.embed(preprocessed)
        rows = embeddings.reshape(-1, embeddings.shape[-1])
        return EncodedVideo(
            preprocessed.grid,
            rows,
            timestamps=tuple(index / fps for index in indices),
            duration=len(frames) / fps,
            shown=replace(self._shown, tokens=len(rows)),
        )

    def sample_frames(self, count: int, fps: float) -> list[int]:
        """Which frames of a video the model is shown."""
        if not (self.video and self.video.sample):
            return list(range(count))
        return self.video_viewer.call(self.video.sample, replace(self._shown, length=count, fps=fps))

    def preprocess_frames(self, frames: np.ndarray) -> Preprocessed:
        return self.video_viewer.preprocess(list(frames), replace(self._shown, picture=View(*frames.shape[1:3])))

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        return replace(self._as_inputs(*self._cut(image)), original=image.shape[:2])

    def _cut(self, image: np.ndarray) -> Cut:
        padded = self.blocks.padding.apply(self.read, image) if self.blocks.padding else image
        return self.blocks.framing.cut(self, padded)

    def _as_inputs(self, tiles: np.ndarray, grid: Size) -> Preprocessed:
        data = self.blocks.layout.apply(self.read, self.normalize(tiles))
        return Preprocessed(self.blocks.chain[0].inputs(self, data, grid), grid)

    def embed(self, preprocessed: Preprocessed) -> np.ndarray:
        """[..., hidden]: the rows that the language model reads, in the order of their placeholders."""
        data = self.blocks.chain[0].infer(self, preprocessed.inputs)
        for link in self.blocks.chain[1:]:
            data = link.apply(self, data, preprocessed)
        return data

    def target_size(self, height: int, width: int) -> Size:
        return self.blocks.size.apply(self, height, width)

    def resize(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """uint8 [height, width, 3]."""
        return self.blocks.resampling.apply(self.read, image, height, width)

    def normalize(self, image: np.ndarray) -> np.ndarray:
        """uint8 [..., height, width, 3] to float32 [..., 3, height, width]."""
        return self.blocks.normalization.apply(self.read, image)

    # Only the blocks that need them call the methods below.

    def tile_grid(self, height: int, width: int, tile: int) -> Size:
        return cast(Tiles, self.blocks.framing).grid.apply(self.read, height, width, tile)

    def split(self, image: np.ndarray) -> Cut:
        """The scaled picture as uint8 [tiles, tile, tile, 3], and their grid: (0, 0) for a thumbnail alone."""
        return cast(StretchedTiles, self.blocks.framing).split(self, image)

    def patch_positions(self, side: int) -> np.ndarray:
        """[side * side] indices into the learned grid of positions."""
        block = next(one for one in blocks_in(self.blocks) if isinstance(one, BucketedPositions))
        return block.of_tile(self.read, side)
