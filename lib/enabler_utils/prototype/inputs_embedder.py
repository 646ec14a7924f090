"""The base of every family's inputs embedder: messages and encoded images in, named tensors out."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from enabler_utils.blocks import Description, Expansion, Grid, PromptBlocks, Run, Shown, View
from enabler_utils.blocks.composition import described
from enabler_utils.blocks.description import adds_special_tokens
from enabler_utils.blocks.source import run_source
from enabler_utils.blocks.views import IMAGE, TEXT, VIDEO
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.video import video_tag, video_token_id
from enabler_utils.prototype.chat_template import render, special_tokens
from enabler_utils.prototype.inputs import AppendOne, Embeddings, Increment, NamedInputs, Zero
from enabler_utils.prototype.of_blocks import Written
from enabler_utils.prototype.vision_encoder import ASSUMED_SETTINGS, EncodedImage, EncodedVideo, VisionEncoder

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel
    from enabler_utils.prototype.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    ids: np.ndarray  # [tokens] of the whole conversation, with placeholders expanded
    images: list[EncodedImage]  # and videos, in the order in which they appear
    cached: int = 0  # how many leading tokens the language model still holds from the last turn

    @property
    def new_ids(self) -> np.ndarray:
        return self.ids[self.cached :]


_Encoded = TypeVar("_Encoded", bound=EncodedImage)


def _numbered(images: list[_Encoded]) -> list[_Encoded]:
    return [replace(one, shown=one.shown and replace(one.shown, number=at)) for at, one in enumerate(images)]


def placeholder_ids(files: ModelFiles) -> list[int]:
    own = getattr(layout_of(files.folder), "placeholder_ids", None)
    return own or [one for one in [files.image_token_id] if one is not None]


class InputsEmbedder:
    """Puts each image's embeddings in the place of its placeholders, as its `blocks` say."""

    blocks: PromptBlocks = PromptBlocks()
    vision_encoder_class: ClassVar[type[VisionEncoder]] = VisionEncoder
    # Keys of the configuration files that are typical of a family that blocks cannot say, to find its relatives.
    traits: ClassVar[frozenset[str]] = frozenset()
    # For a model that ships no template.
    default_chat_template: ClassVar[str | None] = None
    # In place of the model's template, where the processor writes more than that.
    own_chat_template: ClassVar[str | None] = None
    # For a chat with a video, where the processor puts the model's own template aside.
    video_chat_template: ClassVar[str | None] = None
    # True where an image also changes the tokens before it, so that a new image voids the cache.
    images_affect_earlier_tokens: ClassVar[bool] = False

    def __init__(self, files: ModelFiles, parts: dict[str, "SubModel"], tokenizer: "Tokenizer") -> None:
        self.files = files
        self.parts = parts
        self.tokenizer = tokenizer
        self.vision_encoder = self.vision_encoder_class(files, parts)
        self.special_tokens = special_tokens(files)
        self.chat_template = self.own_chat_template or files.chat_template or self.default_chat_template
        if files.image_token is None or files.image_token_id is None:
            raise BadInput(
                f"{files.folder} names no image token: config.json needs an image_token_id that is among the "
                "tokenizer's added tokens. Copy the model's configuration and tokenizer files beside the IR."
            )
        self.image_token: str = files.image_token
        self.image_token_id: int = files.image_token_id
        self.video_token = video_tag(files) or "<video>"
        self.template_arguments: dict[str, Any] = {}  # the tools and the extra context of the history at hand

    @cached_property
    def description(self) -> Description:
        """What the blocks say, as pure functions."""
        encoder, prompt = self.vision_encoder, replace(self.blocks, expansion=self.expansion)
        if (first := encoder.blocks.chain[0].part) != Run.part:
            raise Blocked(f"A description starts with {Run.part}, and this chain with {first}.")
        source, _ = described(encoder.blocks, prompt, self.image_token, ASSUMED_SETTINGS | encoder.defaults)
        return replace(run_source(source).DESCRIPTION, video=encoder.video)

    @cached_property
    def _written(self) -> Written:
        return Written(self.vision_encoder, replace(self.blocks, expansion=self.expansion), self.image_token)

    @property
    def _running(self) -> tuple[Description, Any]:
        """The description that the methods run, and its settings."""
        return self._written.description, self._written.settings

    def _grid(self, image: EncodedImage) -> Grid:
        return Grid(*image.grid)

    @property
    def image_tag(self) -> str:
        """What the chat template writes for a picture."""
        return self._running[0].image.tag

    @cached_property
    def placeholder_ids(self) -> list[int]:
        """Of the tokens that the rows of pictures replace."""
        return placeholder_ids(self.files)

    @cached_property
    def expansion(self) -> Expansion:
        """With the markers that this model's files name."""
        given, expansion = self.special_tokens | self.files.processor_config, self.blocks.expansion
        return expansion.renamed({marker: given.get(name) or marker for name, marker in expansion.named.items()})

    def apply_chat_template(self, messages: list[dict[str, Any]]) -> str:
        """The prompt, with one image token for each `{"type": "image"}` in the messages."""
        if self.video_chat_template and any(part["type"] == "video" for one in messages for part in one["content"]):
            return render(self.video_chat_template, messages, {})
        if self.chat_template is None:
            raise BadInput(f"{self.files.folder} has no chat template. Set default_chat_template in a family file.")
        return render(self.chat_template, messages, self.special_tokens | self.template_arguments)

    def normalize_prompt(self, prompt: str, images: list[EncodedImage]) -> str:
        """The templated prompt, with each image token expanded to all that stands for that image."""
        videos = _numbered([image for image in images if isinstance(image, EncodedVideo)])
        pictures = _numbered([image for image in images if not isinstance(image, EncodedVideo)])
        expanded = {self.image_tag: list(map(self.expand_image, pictures))}
        expanded |= {self.video_token: list(map(self.expand_video, videos))} if videos else {}
        for (token, texts), kind in zip(expanded.items(), ("image", "video"), strict=False):
            if prompt.count(token) != len(texts):
                raise BadInput(
                    f"The prompt holds {token} {prompt.count(token)} times, for {len(texts)} {kind}s. "
                    f"Leave that token out of the text, and place {kind}s with <ov_genai_{kind}_N>."
                )
        pieces = re.split(f"({'|'.join(map(re.escape, expanded))})", prompt)
        return "".join(expanded[piece].pop(0) if index % 2 else piece for index, piece in enumerate(pieces))

    def expand_video(self, video: EncodedVideo) -> str:
        if (medium := self.vision_encoder.video) and (shown := video.shown):
            frames, length = [round(at * shown.fps) for at in video.timestamps], round(video.duration * shown.fps)
            return self.vision_encoder.video_viewer.call(medium.prompt, replace(shown, frames=frames, length=length))
        return self.video_token * (1 if video.embeddings is None else len(video.embeddings))

    def expand_image(self, image: EncodedImage) -> str:
        shown = Shown(View(1, 1), tokens=1 if image.embeddings is None else len(image.embeddings))
        return self._written.description.image.prompt(shown, self._written.knowing(image.grid))

    def tokenize(self, prompt: str) -> list[int]:
        adds = adds_special_tokens(self._running[0].special_tokens, prompt, self.special_tokens.get("bos_token"))
        return self.tokenizer.encode(prompt, add_special_tokens=adds)

    def get_language_model_inputs(self, prompt: Prompt) -> NamedInputs:
        """Every input of the language IR but `beam_idx`, for the tokens that are not cached."""
        (description, settings), cached = self._running, prompt.cached
        kinds = np.where(np.isin(prompt.ids, self.placeholder_ids), IMAGE, TEXT)
        kinds = np.where(prompt.ids == video_token_id(self.files), VIDEO, kinds).tolist()
        positions = np.arange(cached, len(kinds))[None]
        if description.positions:
            positions = np.array(description.positions(kinds, list(map(self._grid, prompt.images)), settings))
            positions = positions[:, cached:] if len(positions) == 1 else positions[:, None, cached:]
        inputs: NamedInputs = {
            "inputs_embeds": Embeddings(self.merge(self.embed_tokens(prompt.new_ids[None]), prompt)),
            "attention_mask": AppendOne(np.ones((1, len(prompt.ids)), np.int64)),
            "position_ids": Increment(positions, batch_axis=positions.ndim - 2),
        }
        if description.token_types:
            inputs["token_type_ids"] = Zero(np.array([description.token_types(kinds, settings)[cached:]]))
        return inputs

    def embed_tokens(self, ids: np.ndarray) -> np.ndarray:
        """[rows, tokens] to [rows, tokens, hidden], for the prompt and for each generated token."""
        return self.parts["text_embeddings"].first_output(ids)

    def merge(self, text: np.ndarray, prompt: Prompt) -> np.ndarray:
        """`text` [1, new tokens, hidden], with image rows at the placeholders."""
        rows = [image.embeddings for image in prompt.images if image.embeddings is not None]
        if not rows:
            return text
        is_placeholder = np.isin(prompt.ids, self.placeholder_ids)
        if any(isinstance(image, EncodedVideo) for image in prompt.images):
            is_placeholder |= prompt.ids == video_token_id(self.files)
        embeddings = np.concatenate(rows)
        if is_placeholder.sum() != len(embeddings):
            raise Blocked(
                f"The prompt has {is_placeholder.sum()} image placeholders, but the vision model gave "
                f"{len(embeddings)} rows of embeddings. The family's expand_image and preprocess must agree."
            )
        text[0, is_placeholder[prompt.cached :]] = embeddings[is_placeholder[: prompt.cached].sum() :]
        return text
