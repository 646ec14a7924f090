"""How processors cut a picture to size. One counts for a model only if it gives the reference's pixels."""

import math

import numpy as np

from enabler_utils.families.registry import all_families
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import Preprocessed, VisionEncoder, split_into_tiles


def _centred(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Cropped, or padded with black."""
    lacking = [max(want - have, 0) for want, have in zip((height, width), image.shape, strict=False)]
    image = np.pad(image, [*((n // 2, n - n // 2) for n in lacking), (0, 0)])
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]


class Stretched(VisionEncoder):
    @property
    def tile(self) -> tuple[int, int]:
        size = self.settings.get("crop_size") or self.settings["size"]
        return size["height"], size["width"]

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        return self.tile

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        image = _centred(self.resize(image, *self.target_size(*image.shape[:2])), *self.tile)
        return Preprocessed({"pixel_values": self.normalize(image)[None]})


class CentreCropped(Stretched):
    def target_size(self, height: int, width: int) -> tuple[int, int]:
        edge, shorter = self.settings["size"].get("shortest_edge") or min(self.tile), min(height, width)
        return int(edge * height / shorter), int(edge * width / shorter)


class Letterboxed(Stretched):
    def target_size(self, height: int, width: int) -> tuple[int, int]:
        scale = min(self.tile[0] / height, self.tile[1] / width)
        return max(round(height * scale), 1), max(round(width * scale), 1)


class Pinpointed(Stretched):
    """A thumbnail, then the tiles of the listed canvas that keeps most of the picture."""

    def canvas(self, height: int, width: int) -> tuple[int, int]:
        def merit(size: list[int]) -> tuple[int, int]:
            scale = min(size[0] / height, size[1] / width)
            return min(int(height * scale) * int(width * scale), height * width), -size[0] * size[1]

        rows, columns = max(self.settings["image_grid_pinpoints"], key=merit)
        return rows, columns

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.canvas(height, width)
        scale = min(rows / height, columns / width)
        return min(math.ceil(height * scale), rows), min(math.ceil(width * scale), columns)

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        height, width = self.canvas(*image.shape[:2])
        canvas = _centred(self.resize(image, *self.target_size(*image.shape[:2])), height, width)
        tiles = split_into_tiles(canvas, height // self.tile[0], width // self.tile[1])
        thumbnail = self.resize(image, *self.tile)[None]
        return Preprocessed({"pixel_values": self.normalize(np.concatenate([thumbnail, tiles]))})


class Patched(VisionEncoder):
    """Sides in whole tokens, within limits on the area, and one row for each patch."""

    takes_fractions = True

    @property
    def token_side(self) -> int:
        return self.settings["patch_size"] * self.settings["merge_size"]

    @property
    def area_limits(self) -> tuple[int, int]:
        least = self.settings.get("min_pixels") or self.settings["size"]["shortest_edge"]
        return least, self.settings.get("max_pixels") or self.settings["size"]["longest_edge"]

    def target_size(self, height: int, width: int) -> tuple[int, int]:
        unit, (least, most) = self.token_side, self.area_limits
        counts = [round(side / unit) for side in (height, width)]
        if math.prod(counts) * unit**2 > most:
            counts = [max(math.floor(s / math.sqrt(height * width / most) / unit), 1) for s in (height, width)]
        elif math.prod(counts) * unit**2 < least:
            counts = [math.ceil(s * math.sqrt(least / (height * width)) / unit) for s in (height, width)]
        return counts[0] * unit, counts[1] * unit

    def preprocess(self, image: np.ndarray) -> Preprocessed:
        patch, merge = self.settings["patch_size"], self.settings["merge_size"]
        height, width = self.target_size(*image.shape[:2])
        black, white = (self.normalize(np.full((1, 1, 3), level, np.uint8)) for level in (0, 255))
        pixels = black + self.resize(image, height, width).transpose(2, 0, 1) * ((white - black) / 255)
        blocks = pixels.reshape(3, height // self.token_side, merge, patch, width // self.token_side, merge, patch)
        patches = blocks.transpose(1, 4, 2, 5, 0, 3, 6).reshape(-1, 3, 1, patch * patch)  # [patches, 3, frames, values]
        frames = patches.repeat(self.settings.get("temporal_patch_size", 1), axis=2)
        return Preprocessed({"pixel_values": frames.reshape(len(frames), -1)})


SCHEMES: dict[str, type[VisionEncoder]] = {
    **{
        one.pixel_scheme: load_family(name).vision_encoder_class
        for name, one in all_families().items()
        if one.pixel_scheme
    },
    "padded to a listed canvas": Pinpointed,
    "cut into patches": Patched,
    "stretched": Stretched,
    "scaled and cropped at the centre": CentreCropped,
    "scaled and padded": Letterboxed,
}
