"""Generated C++ is compiled, reads a model's files itself, and is swept against the Python that it comes from."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
from openvino import opset13

from enabler_utils.blocks import Part, Pixels, Shown, View
from enabler_utils.blocks.description import read_settings
from enabler_utils.blocks.render import arrays
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.generator.from_family import with_methods
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.viewer import Viewer
from port.families import FAMILIES, compiled, family_file, program
from support import tiny
from support.tiny.copies import copy_of

SIDES = (1, 3, 27, 42, 55, 56, 57, 70, 98, 112, 113, 128, 169, 224, 255, 256, 301, 499, 1001, 1500, 4100)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    source = Path(__file__).with_name("description_driver.cpp")
    return compiled(FAMILIES, source, tmp_path_factory.mktemp("compiled"), "-D_GLIBCXX_ASSERTIONS", "-ftrapv")


def in_python(description, files, shown, frames):
    medium = description.video if shown.fps else description.image
    settings = read_settings(medium.settings or description.settings, files)
    shown = replace(shown, frames=medium.sample(shown, settings)) if medium.sample else shown
    found, inputs = {"frames": shown.frames, "prompt": medium.prompt(shown, settings)}, dict(medium.inputs)
    inputs |= {"view_grids": medium.view_grids} if medium.view_grids else {}
    for link in medium.then:
        inputs |= link.inputs if isinstance(link, Part) else {}
        found |= {} if isinstance(link, Part) else {"order": link.order(shown, settings)}
    if frames:
        found |= arrays(inputs, frames, shown, settings)
    for name, one in inputs.items():
        if isinstance(one, Pixels) and not frames:
            found[name] = [
                [
                    [s.height, s.width, -1 if s.resample is None else s.resample, s.top, s.left, list(s.fill)]
                    for s in view.steps
                ]
                for view in one.views(shown, settings)
            ]
    if description.positions:
        grid = medium.grid(shown, settings)
        found["positions"] = description.positions(([1] * grid.rows * grid.columns + [0]) * 2, [grid] * 2, settings)
    return found


def question(shown, frames, **more):
    pixels = [one.ravel().tolist() for one in frames]
    return json.dumps(vars(shown) | vars(shown.picture) | {"picture": 0, "frames": pixels} | more) + "\n"


def check(driver, name, cases, folder=None):
    """`cases` are a Shown and its frames. Without frames, the steps of its views stand for their pixels."""
    model, home = FAMILIES[name][0], driver.parent
    embedder = load_family(model, family_file(name, home))(ModelFiles(tiny.export(model)), {}, None)
    description, _ = with_methods(embedder)
    files = ModelFiles(folder or tiny.export(model))
    asked = "".join(question(shown, frames) for shown, frames in cases)
    answers = subprocess.check_output([driver, name, files.folder], input=asked, text=True).splitlines()
    assert set(answers) != {"null"}
    for (shown, frames), found in zip(cases, map(json.loads, answers), strict=True):
        if found is None:
            with pytest.raises(ValueError):
                in_python(description, files, shown, frames)
            continue
        wanted = in_python(description, files, shown, frames)
        assert found.keys() == wanted.keys()
        for key, value in wanted.items():
            if isinstance(value, np.ndarray):
                # Pillow's 8 bits are exact. Sums of floats differ in their last bits, and so may their rounding.
                slack = {"float": 1e-4, "aliased": 1}.get(key, 1e-12)
                given = np.reshape(found[key][1], found[key][0])
                np.testing.assert_allclose(given, np.maximum(value * 1.0, -1e30), 0, slack, err_msg=f"{key} of {shown}")
                assert given.shape == value.shape and (np.abs(given - value) == 1).mean() < 0.01
            else:
                assert found[key] == value, (key, shown)


def pictured(height, width, **video):
    return Shown(View(height, width), 1, 24, **video), [
        np.random.RandomState(0).randint(0, 256, (height, width, 3), np.uint8)
    ]


@pytest.mark.parametrize("name", FAMILIES)
def test_views_prompts_and_positions_equal_pythons_on_the_size_sweep(name, driver):
    check(driver, name, [(Shown(View(height, width), 1, 24), []) for height in SIDES for width in SIDES])


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "got_ocr2"])  # which has a million pixels
def test_vision_inputs_equal_pythons(name, driver):
    check(driver, name, [pictured(37, 90), pictured(300, 23)])


def test_frames_and_the_prompt_of_a_video_equal_pythons(driver):
    clips = [Shown(View(40, 70), 1, 640, length, fps) for length in (1, 4, 29, 700, 9000) for fps in (0.04, 2, 7.5, 30)]
    check(driver, "smolvlm", [*((clip, []) for clip in clips), pictured(40, 70, length=3, fps=2)])


def test_views_are_encoded_alone_then_joined_and_reordered_as_in_python(driver, tmp_path):
    data = opset13.parameter([-1, 3], np.float32)
    data.output(0).set_names({"data"})
    for part in ("vision_embeddings", "merger"):  # a running sum shows which rows shared a call
        ov.save_model(ov.Model([opset13.cum_sum(data, np.int64(0))], [data]), tmp_path / f"openvino_{part}_model.xml")
    parts = dict.fromkeys(("vision_embeddings", "merger"), lambda inputs: {"sums": inputs["data"].cumsum(0)})
    files, (shown, frames) = ModelFiles(tiny.export("llava")), pictured(4, 5)
    described = load_family("llava", family_file("by_view", tmp_path)).description
    viewer = Viewer(described.image, files, parts, read_settings(described.settings, files))

    asked = question(shown, frames, models=str(tmp_path))
    shape, values = json.loads(subprocess.check_output([driver, "by_view", files.folder], input=asked, text=True))
    assert np.reshape(values, shape).tolist() == [viewer.embed(viewer.preprocess(frames, shown), shown).tolist()]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/usr/include/gtest").is_dir(), reason="needs libgtest-dev")
def test_the_cpp_tests_of_a_pull_request_pass(driver):
    home, engine = driver.parent, family_of("mllama").folder / "port" / "shared"
    tests = [*home.glob("visual_language/*/test.cpp"), engine / "tests" / "lm_inputs.cpp", engine / "lm_inputs.cpp"]
    (home / "tests.cpp").write_text("".join(f'#include "{path}"\n' for path in tests))
    built = program(home / "tests", home / "tests.cpp", "-I", home, "-I", engine, "-lgtest", "-lgtest_main")
    assert subprocess.check_output([built], text=True).count("[       OK ]") > len(FAMILIES)


def with_settings(model, target, left_out=(), **changed):
    files = ModelFiles(copy_of(tiny.export(model), target, weights=False))
    settings = {key: value for key, value in (files.preprocessor_config | changed).items() if key not in left_out}
    (target / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    return target


@pytest.mark.parametrize(
    ("left_out", "changed"),
    [
        (("do_image_splitting", "resample", "image_mean", "do_resize"), {}),
        (("size",), {"do_image_splitting": False}),
        ((), {"size": {"height": 50, "width": 100}, "max_image_size": {"longest_edge": 32}, "image_std": 0.3}),
        ((), {"do_normalize": False, "do_rescale": None, "resample": 2}),
    ],
)
def test_one_port_reads_other_checkpoints_of_its_type(left_out, changed, driver, tmp_path):
    folder = with_settings("idefics3", tmp_path / "other", left_out, **changed)
    check(driver, "idefics3", [pictured(37, 90), (Shown(View(900, 700), 1, 24), [])], folder)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("own", {"do_center_crop": False}),
        ("own", {"left_out": ["rescale_factor"]}),
        ("idefics3", {"size": 512}),
        ("idefics3", {"resample": "bicubic"}),
        ("idefics3", {"max_image_size": {"longest_edge": 1.5}}),
    ],
)
def test_what_a_port_cannot_handle_is_refused_at_load(name, settings, driver, tmp_path):
    folder = with_settings(FAMILIES[name][0], tmp_path / "other", **settings)
    done = subprocess.run([driver, name, folder], input="", capture_output=True, text=True, check=False)
    key = settings.get("left_out", list(settings))[0]
    assert (done.returncode, key in done.stderr) == (3, True)
