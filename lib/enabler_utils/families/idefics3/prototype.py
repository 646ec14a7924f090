"""Idefics3: a picture becomes a grid of tiles and a thumbnail, each announced by its own tokens."""

from typing import Any, ClassVar

from PIL import Image

from enabler_utils.blocks import (
    BucketedPositions,
    CoveringGrid,
    Expansion,
    FullPatchMask,
    ImageBlocks,
    LongestEdge,
    PromptBlocks,
    Run,
    StretchedTiles,
)
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import VisionEncoder

LARGEST_EDGE = 4096  # a limit of transformers' processor that no file states
AROUND, THUMBNAIL = "<fake_token_around_image>", "<global-img>"


class Idefics3VisionEncoder(VisionEncoder):
    defaults: ClassVar[dict[str, Any]] = {
        "resample": Image.Resampling.LANCZOS,
        "size": {"longest_edge": 1456},
        "max_image_size": {"longest_edge": 364},
        "do_image_splitting": True,
    }
    blocks = ImageBlocks(
        size=LongestEdge(multiple=2, cap=LARGEST_EDGE, otherwise="size"),
        framing=StretchedTiles(
            "max_image_size.longest_edge", CoveringGrid(), "last", thumbnail_of="canvas", when="do_image_splitting"
        ),
        chain=(Run(extras={"patch_attention_mask": FullPatchMask(), "patch_position_ids": BucketedPositions()}),),
    )


class Idefics3InputsEmbedder(InputsEmbedder):
    vision_encoder_class = Idefics3VisionEncoder
    blocks = PromptBlocks(
        expansion=Expansion(
            cell=AROUND + "<row_{row}_col_{column}>",
            between_rows="\n",
            after_grid="\n\n",
            thumbnail=AROUND + THUMBNAIL,
            end=AROUND,
        )
    )
