"""The base of every family's vision encoder: one picture in, what the language model needs of it out."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from PIL import Image

from enabler_utils.blocks import ImageBlocks, Medium, Pixels, PromptBlocks, Shown, Unwritten, View
from enabler_utils.blocks.description import read_settings
from enabler_utils.blocks.render import arrays, as_tensor, normalized, rendered, resized
from enabler_utils.blocks.settings import Settings, Size
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.of_blocks import Written
from enabler_utils.prototype.viewer import Preprocessed as Preprocessed  # family files import it from here
from enabler_utils.prototype.viewer import Viewer, refusing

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


def split_into_tiles(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[height, width, 3] to [rows * columns, tile height, tile width, 3], row by row."""
    height, width = image.shape[0] // rows, image.shape[1] // columns
    return image.reshape(rows, height, columns, width, 3).swapaxes(1, 2).reshape(-1, height, width, 3)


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
        return math.prod(map(self.read, self.blocks.size.token_factors))

    def encode(self, image: np.ndarray) -> EncodedImage:
        preprocessed = self.preprocess(image)
        embeddings = self.embed(preprocessed)
        rows = embeddings.reshape(-1, embeddings.shape[-1])
        return EncodedImage(preprocessed.grid, rows, shown=Shown(View(*image.shape[:2]), tokens=len(rows)))

    @cached_property
    def video_viewer(self) -> Viewer:
        if not self.video:
            raise NoVideo("The prototype's family takes no video. Give it a `video` in a family file.")
        if not self.video.settings:
            raise BadInput("A medium outside a description needs `settings` of its own.")
        return Viewer(self.video, self.files, self.parts, read_settings(self.video.settings, self.files))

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
        shown, takes = Shown(View(*image.shape[:2])), self.blocks.chain[0].takes
        [scaled] = self._render([self._call("scaled", shown.picture, shown)], image)
        tiles, grid = self.split(scaled)
        others, settings = dict(self._written.description.image.inputs), self._written.knowing(grid, *tiles.shape[:3])
        pixels = as_tensor(cast(Pixels, others.pop(takes)), self.normalize(tiles)[:, None], shown, settings)
        return Preprocessed({takes: pixels} | arrays(others, [], shown, settings), grid, image.shape[:2])

    def embed(self, preprocessed: Preprocessed) -> np.ndarray:
        """[..., hidden]: the rows that the language model reads, in the order of their placeholders."""
        first, grid = self.blocks.chain[0], preprocessed.grid
        shape = np.shape(preprocessed.inputs.get(first.takes, ()))
        tiles = (shape[0], *shape[2:]) if len(shape) == 4 else (1, *(side * self.token_side for side in grid))
        settings = self._written.knowing(grid, *tiles)
        viewer = Viewer(self._written.description.image, self.files, self.parts, settings, first.part)
        return viewer.run(preprocessed.inputs, Shown(View(*preprocessed.original)))

    def target_size(self, height: int, width: int) -> Size:
        return self._call("target_size", View(height, width), height, width)

    def resize(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """uint8 [height, width, 3]."""
        block = self.blocks.resampling
        return resized(image, height, width, self.read(block.filter), "width_first" if block.width_first else "pillow")

    def split(self, image: np.ndarray) -> tuple[np.ndarray, Size]:
        """The scaled picture as uint8 [tiles, tile, tile, 3], and their grid: (0, 0) for a thumbnail alone."""
        picture = View(*image.shape[:2])
        views = self._call("framed", picture, picture)
        grid = self._written.functions["grid"](None, replace(self._written.settings, its_views=views))
        return np.stack(self._render(views, image)), (grid.rows, grid.columns)

    def normalize(self, image: np.ndarray) -> np.ndarray:
        """uint8 [..., height, width, 3] to float32 [..., 3, height, width]."""
        read = self.read
        mean, std = (read("image_mean"), read("image_std")) if read("do_normalize") else (0, 1)
        rescale = read("rescale_factor") if read("do_rescale") else 1
        return normalized(image, rescale, mean, std, self.blocks.normalization.dtype)

    def tile_grid(self, height: int, width: int, tile: int) -> Size:
        """For a framing with tiles."""
        return self._call("tile_grid", View(height, width), height, width, tile)

    def patch_positions(self, side: int) -> np.ndarray:
        """For `BucketedPositions`: [side * side] indices into the learned grid of positions."""
        return np.array(self._written.functions["patch_positions"](side, self._written.settings))

    @cached_property
    def _written(self) -> Written:
        return Written(self, PromptBlocks(), "")

    def _call(self, name: str, picture: View, *arguments: Any) -> Any:
        with refusing(picture):
            return self._written.functions[name](*arguments, self._written.settings)

    def _render(self, views: list[View], image: np.ndarray) -> list[np.ndarray]:
        return rendered(views, image, lambda image, height, width, _: self.resize(image, height, width))
