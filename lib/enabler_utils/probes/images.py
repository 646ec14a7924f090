"""Pictures for probes: files as people have them, and a test card that hides no fault."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from enabler_utils.errors import BadInput
from enabler_utils.probes.probe import Picture

PHOTO = Path(__file__).parent / "data" / "rocket.jpg"
PHOTO_CREDIT = "Photograph: the launch of DSCOVR on a Falcon 9, by SpaceX, public domain."
MAX_PIXELS = 250_000_000  # the largest phone sensors give 200 million
MAX_FILE_BYTES = 500 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")  # not EPS, which Pillow hands to Ghostscript


def load_picture(path: Path) -> Picture:
    """Raises `BadInput` at once for a file that cannot be decoded."""
    picture = Picture(path.name, partial(_decode, path))
    _ = picture.digest
    return picture


def _decode(path: Path) -> np.ndarray:
    if not path.is_file():
        raise BadInput(f"The image {path} is not a file. Give the path of a JPEG, PNG or WebP file.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise BadInput(
            f"The image {path} has {size >> 20} MB, over the limit of {MAX_FILE_BYTES >> 20}. Scale it down."
        )
    Image.MAX_IMAGE_PIXELS, pillow_limit = None, Image.MAX_IMAGE_PIXELS  # ours is checked below, with a better message
    try:
        Image.init()
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_known_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadInput(
                    f"The image {path} is {image.width}x{image.height}, over the limit of {MAX_PIXELS:,} pixels. "
                    "Scale it down."
                )
            return _as_rgb(ImageOps.exif_transpose(image))
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"The image {path} cannot be read ({error}). Save it again as JPEG, PNG or WebP.") from error
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit


def _known_formats() -> list[str]:
    return [name for name in _FORMATS if name in Image.OPEN]


def _as_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these at 255, and not scale them.
        values = np.asarray(image, dtype=np.float64)
        peak = values.max()
        white = 65535 if image.mode.startswith("I;16") or peak > 255 else 1 if image.mode == "F" and peak <= 1 else 255
        image = Image.fromarray(np.clip(np.rint(values * 255 / white), 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def card(width: int, height: int, seed: int = 0) -> Picture:
    """A test card: unequal channels, gradients, one-pixel lines, fine texture and four distinct corners."""
    return Picture(f"card {width}x{height}" + (f" #{seed}" if seed else ""), partial(_draw_card, width, height, seed))


def _draw_card(width: int, height: int, seed: int) -> np.ndarray:
    random = np.random.RandomState(seed)  # this generator's stream is frozen across NumPy versions
    x, y = np.linspace(0, 1, width)[None, :], np.linspace(0, 1, height)[:, None]
    ramps = np.stack(np.broadcast_arrays(50 + 160 * x, 60 + 110 * y, 190 - 70 * x - 60 * y), axis=-1)
    pixels = np.roll(ramps, seed, axis=-1).astype(np.uint8)
    pixels[(x - 0.6) ** 2 + (y - 0.45) ** 2 < 0.04] = random.randint(40, 216, 3)
    texture = pixels[height // 2 : height * 3 // 4, width // 5 : width * 2 // 5]
    texture[:] = random.randint(60, 196, texture.shape)
    pixels[:, 7 :: 29 + seed] = (215, 205, 190)
    pixels[5 :: 37 + seed] = (40, 45, 70)
    tall, wide = max(height // 8, 1), max(width // 8, 1)
    pixels[:tall, :wide], pixels[:tall, -wide:] = (225, 35, 30), (35, 200, 50)
    pixels[-tall:, :wide], pixels[-tall:, -wide:] = (30, 55, 225), (225, 215, 35)
    return pixels
