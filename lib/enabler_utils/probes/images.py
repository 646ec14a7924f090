"""Pictures for probes: files as people have them, and a test card that hides no fault."""

import glob
import math
import re
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from enabler_utils.core.memory import free_memory
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.probes.forms import IMAGE_FILE
from enabler_utils.probes.probe import Picture
from enabler_utils.probes.sources import Inline, Source, opened, size_of

PHOTO = Path(__file__).parent / "data" / "rocket.jpg"
PHOTO_CREDIT = "Photograph: the launch of DSCOVR on a Falcon 9, by SpaceX, public domain."
MAX_PIXELS = 250_000_000  # the largest phone sensors give 200 million
_BYTES_PER_PIXEL = 60  # what a run takes at its peak: processors make several copies in floats
MAX_FILE_BYTES = 500 * 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")  # not EPS, which Pillow hands to Ghostscript
_WHITES = (1, 255, 65535)  # what 32-bit files use for white; they do not say which
_OVERSHOOT = 1.5  # sharpening and resampling push values past white


def pictures_in(place: Path) -> list[Path]:
    """The images in a folder, or those that a glob matches, with 2 before 10. A file stands for itself."""
    root = next(path for path in (place, *place.parents) if path.exists())
    if place.is_dir():
        found = list(place.iterdir())
    elif re.search(r"[*?[]", pattern := str(place.relative_to(root))):
        found = [root / name for name in glob.iglob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    else:
        return [place]
    # One that we cannot decode, such as a phone's HEIC, counts too. It is then refused, and not left out in silence.
    named = (path for path in found if IMAGE_FILE.search(path.name))
    pictures = [path for path in named if not path.name.startswith(".") and not path.is_dir()]
    if not pictures:
        raise BadInput(f"There is no image in {place}. Give JPEG, PNG or WebP files, or their folder.")
    return in_natural_order(pictures)


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(path).casefold()), path))


def load_picture(path: Source) -> Picture:
    """Raises `BadInput` at once for a file that cannot be decoded, and `Blocked` for one too large for this machine."""
    pixels, notes = _decode(path, free_memory())
    picture = Picture(path.name, partial(_pixels, path, [pixels]), notes)
    _ = picture.digest
    return picture


def _pixels(path: Source, first: list[np.ndarray]) -> np.ndarray:
    """The digest is taken from the `first` pixels, and then they are let go."""
    return first.pop() if first else _decode(path)[0]


def _decode(path: Source, memory: float = math.inf) -> tuple[np.ndarray, tuple[str, ...]]:
    if not isinstance(path, Inline) and not path.is_file():
        raise BadInput(f"The image {path} is not a file. Give the path of a JPEG, PNG or WebP file.")
    if (size := size_of(path)) > MAX_FILE_BYTES:
        raise BadInput(
            f"The image {path} has {size >> 20} MB, over the limit of {MAX_FILE_BYTES >> 20}. Scale it down."
        )
    Image.MAX_IMAGE_PIXELS, pillow_limit = None, Image.MAX_IMAGE_PIXELS  # ours is checked below, with a better message
    try:
        Image.init()
        formats = [name for name in _FORMATS if name in Image.OPEN]
        with warnings.catch_warnings(action="ignore"), opened(path) as file, Image.open(file, formats=formats) as image:
            _check_size(path, *image.size, memory)
            pixels, notes = as_rgb(image)
            return pixels, tuple(f"The image {path.name} {note}" for note in notes)
    except MemoryError:
        raise Blocked(f"There is not enough memory to read the image {path}. Scale it down, or free some.") from None
    except UnidentifiedImageError:
        raise BadInput(f"The image {path} cannot be read as an image. Save it again as JPEG, PNG or WebP.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"The image {path} cannot be read ({error}). Save it again as JPEG, PNG or WebP.") from error
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit


def _check_size(path: Source, width: int, height: int, memory: float) -> None:
    if width * height > MAX_PIXELS:
        raise BadInput(f"The image {path} is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    if (needed := width * height * _BYTES_PER_PIXEL) > memory:
        raise Blocked(
            f"There is not enough memory to read the image {path} and run it: its {width}x{height} pixels need about "
            f"{needed / 1e9:.1f} GB, and {memory / 1e9:.1f} GB is free. Scale it down to under "
            f"{memory // _BYTES_PER_PIXEL / 1e6:.3g} megapixels, or free some memory."
        )


def as_rgb(image: Image.Image) -> tuple[np.ndarray, list[str]]:
    notes = []
    # A phone's JPEG (MPO) holds a preview or a depth map as its second frame.
    if image.format != "MPO" and (frames := getattr(image, "n_frames", 1)) > 1:
        notes.append(f"has {frames} frames, and only the first is used. To use another, save it as its own file.")
    ImageOps.exif_transpose(image, in_place=True)
    shown, differences = image, []
    if image.mode.startswith("I") or image.mode == "F":
        shown, assumed = _as_eight_bits(image)
        notes += assumed
        differences.append("clips its values at 255, and here they are scaled to 8 bits")
    if shown.has_transparency_data:
        shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), shown.convert("RGBA"))
        differences.append("shows the colour beneath its transparent pixels, and here they are laid on white")
    pixels = np.array(shown if shown.mode == "RGB" else shown.convert("RGB"))
    if differences and not np.array_equal(pixels, np.asarray(image.convert("RGB"))):
        notes.append(
            f"is one on which loaders differ: transformers' load_image {differences[0]}. Every runner gets the same "
            "pixels here, but your program may not. Save it as 8-bit RGB."
        )
    return pixels, notes


def _as_eight_bits(image: Image.Image) -> tuple[Image.Image, list[str]]:
    values = np.asarray(image, dtype=np.float64)
    lit = values[np.isfinite(values) & (values != 0)]
    # The scale follows the bulk of the values, so that a few stray pixels cannot change it.
    low, high = np.percentile(lit, (1, 99), method="nearest") if lit.size else (0, 0)
    declared = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    whites = _WHITES[2 if declared else 0 if image.mode == "F" else 1 :]
    white = next((white for white in whites if high <= white * _OVERSHOOT), None)
    if white is None or low < white * (1 - _OVERSHOOT):
        raise ValueError(f"its values run from {low:g} to {high:g}, so black and white are unknown")
    notes = []
    if not declared or 0 < high <= white / 16:
        outside = values.size - np.count_nonzero((values >= 0) & (values <= white))
        notes.append(
            f"has values up to about {high:g}, and is read with 0 as black and {white} as white."
            + (f" Pixels outside that range are clipped: {outside:,} of {values.size:,}." if outside else "")
            + " If that is not its scale, save it with 8 bits."
        )
    levels = np.rint(np.clip(np.nan_to_num(values), 0, white) * 255 / white)
    return Image.fromarray(levels.astype(np.uint8)), notes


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
