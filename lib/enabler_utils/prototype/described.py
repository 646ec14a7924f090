"""The encoder and the embedder of a family that is a description."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from enabler_utils.blocks import Description, Grid, PromptBlocks, Shown, View
from enabler_utils.blocks.views import IMAGE, TEXT, VIDEO
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_token_id
from enabler_utils.prototype.inputs import Increment, NamedInputs, Zero
from enabler_utils.prototype.inputs_embedder import InputsEmbedder, Prompt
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
        self.viewer = Viewer(replace(image, settings=image.settings or description.settings), self.files, self.parts)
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
        self.blocks = PromptBlocks(special_tokens=self.description.special_tokens)
        if self.description.video:
            self.video_token = self.description.video.tag

    @property
    def image_tag(self) -> str:
        return self.description.image.tag

    @cached_property
    def _settings(self) -> object:
        return self.vision_encoder.viewer.settings

    def expand_image(self, image: EncodedImage) -> str:
        return self.vision_encoder.viewer.call(self.description.image.prompt, _shown(image))

    def get_language_model_inputs(self, prompt: Prompt) -> NamedInputs:
        inputs, description = super().get_language_model_inputs(prompt), self.description
        kinds = np.where(np.isin(prompt.ids, self.placeholder_ids), IMAGE, TEXT)
        kinds = np.where(prompt.ids == video_token_id(self.files), VIDEO, kinds).tolist()
        if description.positions:
            positions = np.array(description.positions(kinds, list(map(self._grid, prompt.images)), self._settings))
            new = positions[:, prompt.cached :]
            inputs["position_ids"] = Increment(new) if len(new) == 1 else Increment(new[:, None], batch_axis=1)
        if description.token_types:
            inputs["token_type_ids"] = Zero(np.array([description.token_types(kinds, self._settings)[prompt.cached :]]))
        return inputs

    def _grid(self, image: EncodedImage) -> Grid:
        encoder, shown = self.vision_encoder, _shown(image)
        viewer = encoder.video_viewer if isinstance(image, EncodedVideo) else encoder.viewer
        return viewer.call(viewer.medium.grid, shown) if viewer.medium.grid else Grid(1, shown.tokens)


def _shown(image: EncodedImage) -> Shown:
    if image.shown is None:
        raise BadInput("A description needs the `shown` of each EncodedImage. Take it from the base `encode`.")
    return image.shown
