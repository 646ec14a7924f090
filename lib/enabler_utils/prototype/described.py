"""The encoder and the embedder of a family that is a description."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from enabler_utils.blocks import Description, Grid, Shown, View
from enabler_utils.blocks.description import read_settings
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.viewer import Viewer
from enabler_utils.prototype.vision_encoder import EncodedImage, EncodedVideo, Preprocessed, VisionEncoder

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel
    from enabler_utils.prototype.tokenizer import Tokenizer

_OF_BLOCKS = ("target_size", "resize", "normalize", "tile_grid", "split", "patch_positions")


class DescribedEncoder(VisionEncoder):
    viewer: Viewer

    def describe(self, description: Description) -> None:
        for name in (name for name in _OF_BLOCKS if getattr(type(self), name) is not getattr(VisionEncoder, name)):
            raise BadInput(f"A description never calls `{name}`. Edit its functions, or override `preprocess`.")
        for required in description.requires:
            required.check(self.files)
        image, video = description.image, description.video
        settings = read_settings(image.settings or description.settings, self.files)
        self.viewer = Viewer(image, self.files, self.parts, settings)
        self.video = video and replace(video, settings=video.settings or description.settings)

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        return self.viewer.preprocess([image], Shown(View(*image.shape[:2])))

    def embed(self, preprocessed: Preprocessed) -> np.ndarray:
        return self.viewer.embed(preprocessed, Shown(View(*preprocessed.original)))


class DescribedEmbedder(InputsEmbedder):
    """Does what its `description` says."""

    description: Description
    vision_encoder_class = DescribedEncoder
    vision_encoder: DescribedEncoder

    def __init__(self, files: ModelFiles, parts: dict[str, "SubModel"], tokenizer: "Tokenizer") -> None:
        super().__init__(files, parts, tokenizer)
        self.vision_encoder.describe(self.description)
        if self.description.video:
            self.video_token = self.description.video.tag

    @property
    def _running(self) -> tuple[Description, Any]:
        return self.description, self.vision_encoder.viewer.settings

    def expand_image(self, image: EncodedImage) -> str:
        return self.vision_encoder.viewer.call(self.description.image.prompt, _shown(image))

    def _grid(self, image: EncodedImage) -> Grid:
        encoder, shown = self.vision_encoder, _shown(image)
        viewer = encoder.video_viewer if isinstance(image, EncodedVideo) else encoder.viewer
        return viewer.call(viewer.medium.grid, shown) if viewer.medium.grid else Grid(1, shown.tokens)


def _shown(image: EncodedImage) -> Shown:
    if image.shown is None:
        raise BadInput("A description needs the `shown` of each EncodedImage. Take it from the base `encode`.")
    return image.shown
