import pickle

import numpy as np
import pytest
from PIL import Image

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.probes import images
from enabler_utils.probes.defaults import image_probes, text_probes
from enabler_utils.probes.images import PHOTO, card, load_picture
from enabler_utils.quality.dataset import load_dataset

PIXELS = card(48, 32).decode()


def saved(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return load_picture(tmp_path / name).decode().astype(int)


def test_a_phone_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.fromarray(np.rot90(PIXELS))
    assert np.abs(saved(tmp_path, sideways, "é 1.jpg", exif=exif, quality=100, subsampling=0) - PIXELS).max() < 6


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.tiff"), ("RGBA", "a.png"), ("RGB", "a.webp")])
def test_colour_modes_give_the_same_picture(tmp_path, mode, name):
    assert (saved(tmp_path, Image.fromarray(PIXELS).convert(mode), name, lossless=True) == PIXELS).all()


def test_grey_palette_and_sixteen_bits(tmp_path):
    grey, palette = PIXELS[..., 0], Image.fromarray(PIXELS).quantize()
    assert (saved(tmp_path, Image.fromarray(grey), "8.png") == grey[..., None]).all()
    assert (saved(tmp_path, Image.fromarray(grey.astype(np.uint16) * 257), "16.png") == grey[..., None]).all()
    assert (saved(tmp_path, palette, "p.png") == np.array(palette.convert("RGB"))).all()


def test_what_is_transparent_becomes_white(tmp_path):
    assert (saved(tmp_path, Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "a.png") == 255).all()


@pytest.mark.parametrize("content", [b"", b"not an image", PHOTO.read_bytes()[:3000]], ids=["empty", "text", "cut"])
def test_an_unreadable_file_is_named(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(BadInput, match=r"a\.jpg cannot be read"):
        load_picture(tmp_path / "a.jpg")


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 20000 20000 255\n")
    with pytest.raises(BadInput, match=f"20000x20000.* {images.MAX_PIXELS:,}"):
        load_picture(tmp_path / "huge.ppm")


def test_the_limit_follows_the_free_memory(tmp_path, monkeypatch):
    (tmp_path / "large.ppm").write_bytes(b"P6 10000 10000 255\n")
    picture = load_picture(PHOTO)
    monkeypatch.setattr(images, "free_memory", lambda: 5e9)
    with pytest.raises(Blocked, match="10000x10000"):
        load_picture(tmp_path / "large.ppm")
    monkeypatch.setattr(images, "free_memory", lambda: 0)  # the model has taken it since
    assert pickle.loads(pickle.dumps(picture)).pixels().shape[1::-1] == picture.size


def kinds_of_file():
    colour, grey = Image.fromarray(PIXELS), PIXELS[..., 0]
    veiled = Image.fromarray(np.dstack([PIXELS, grey]))
    sideways = Image.Exif()
    sideways[0x0112] = 5
    for mode in ("1", "L", "P", "RGB", "RGBA", "LA"):
        yield f"{mode}.png", colour.convert(mode), {}, False
    for name in ("a.jpg", "a.webp", "a.gif", "a.bmp", "a.avif"):
        yield name, colour, {}, False
    for mode in ("CMYK", "YCbCr", "LAB"):
        yield f"{mode}.tiff", colour.convert(mode), {}, False
    yield "mirrored.jpg", colour, {"exif": sideways}, False
    yield "bytes in 32 bits.tiff", Image.fromarray(grey.astype(np.int32)), {}, False
    yield "white beneath.png", Image.new("RGBA", (4, 4), (255, 255, 255, 0)), {}, False
    for name in ("16.png", "16.tiff", "16.pgm"):
        yield name, Image.fromarray(grey.astype(np.uint16) * 257), {}, True
    yield "big-endian.tiff", Image.fromarray((grey.astype(np.uint16) * 257).astype(">u2")), {}, True
    yield "float.tiff", Image.fromarray(grey.astype(np.float32) / 255), {}, True
    for name in ("veiled.png", "veiled.webp", "veiled.tiff"):
        yield name, veiled, {}, True
    yield "veiled grey.png", veiled.convert("LA"), {}, True
    for name in ("keyed.png", "keyed.gif"):
        yield name, colour.quantize(), {"transparency": 1}, True
    yield "keyed colour.png", colour, {"transparency": tuple(PIXELS[0, 0].tolist())}, True


def test_a_file_has_a_note_exactly_where_transformers_loads_other_pixels(tmp_path):
    from transformers.image_utils import load_image

    for name, image, options, differs in kinds_of_file():
        ours = saved(tmp_path, image, name, **options)
        assert np.array_equal(ours, load_image(str(tmp_path / name))) != differs, name
        assert any("load_image" in note for note in load_picture(tmp_path / name).notes) == differs, name


def test_an_image_that_changes_after_it_was_loaded_is_not_traced_under_its_old_digest(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    picture = load_picture(tmp_path / "a.png")
    Image.fromarray(PIXELS[::-1]).save(tmp_path / "a.png")
    with pytest.raises(BadInput, match="has changed"):
        picture.pixels()


@pytest.mark.parametrize(
    ("files", "prompts", "count"), [(0, 0, 3), (0, 1, 3), (1, 0, 3), (1, 1, 3), (5, 1, 5), (1, 4, 4)]
)
def test_there_are_at_least_three_distinct_probes_and_all_that_the_user_gave(tmp_path, files, prompts, count):
    paths, asked = [tmp_path / f"{n}.png" for n in range(files)], [f"prompt {n}" for n in range(prompts)]
    for seed, path in enumerate(paths):
        Image.fromarray(card(20, 20, seed).decode()).save(path)
    probes = image_probes(paths, asked, 4)
    assert len({str(probe.content()) for probe in probes}) == count
    assert set(asked) <= {probe.turns[0].parts[-1] for probe in probes}
    assert {path.name for path in paths} <= {probe.pictures[0].name for probe in probes}
    assert len(text_probes(asked, 4)) == max(prompts, 3)


@pytest.mark.parametrize(
    ("white", "stray"), [(1, 1.02), (1, -0.3), (1, 300), (1, np.nan), (1, np.inf), (255, 255.5), (65535, 70000)]
)
def test_a_stray_value_does_not_change_the_scale_of_a_float_image(tmp_path, white, stray):
    grey = PIXELS[..., 0]
    values = (grey / 255 * white).astype(np.float32)
    values[0, 0] = stray
    assert (saved(tmp_path, Image.fromarray(values), "a.tiff")[1:] == grey[1:, :, None]).all()
    note = load_picture(tmp_path / "a.tiff").notes[0]
    assert f"{white} as white" in note and "clipped: 1 of" in note


def test_a_float_image_of_unknown_scale_is_refused(tmp_path):
    with pytest.raises(BadInput, match="black and white"):
        saved(tmp_path, Image.fromarray((PIXELS[..., 0] / 127.5 - 1).astype(np.float32)), "a.tiff")


def test_twelve_bits_in_a_sixteen_bit_file_are_pointed_out(tmp_path):
    saved(tmp_path, Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 16), "a.png")
    assert "65535 as white" in load_picture(tmp_path / "a.png").notes[0]


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tiff"])
def test_frames_that_are_left_out_are_named(tmp_path, name):
    first, *others = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue", "white"))
    assert (saved(tmp_path, first, name, save_all=True, append_images=others, lossless=True) == (255, 0, 0)).all()
    (note,) = load_picture(tmp_path / name).notes
    assert name in note and "3 frames" in note


def test_an_ordinary_file_has_no_notes(tmp_path):
    image = Image.fromarray(PIXELS)
    saved(tmp_path, image, "phone.jpg", format="MPO", save_all=True, append_images=[image])
    saved(tmp_path, image.convert("RGBA"), "opaque.png")
    assert [load_picture(path).notes for path in (PHOTO, *tmp_path.iterdir())] == [()] * 3


def test_a_picture_of_a_folder_that_cannot_be_decoded_is_refused_and_not_left_out(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "1.png")
    (tmp_path / "2.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "notes.txt").touch()
    found = images.pictures_in(tmp_path)
    assert [path.name for path in found] == ["1.png", "2.HEIC"]
    with pytest.raises(BadInput, match=r"2\.HEIC"):
        load_picture(found[1])


def test_a_folder_has_the_same_pictures_as_images_and_as_a_dataset(tmp_path):
    names = sorted(f"a{suffix}" for suffix, kind in Image.registered_extensions().items() if kind in images._FORMATS)
    for seed, name in enumerate(names):
        Image.fromarray(card(20, 20, seed).decode()).save(tmp_path / name, "PNG")
    assert [path.name for path in images.pictures_in(tmp_path)] == names
    assert [probe.pictures[0].name for probe in load_dataset(tmp_path, 1, prompt="What?").probes] == names
