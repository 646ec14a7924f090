"""The parts of the Llama 3.2 Vision port that compile without GenAI, against the prototype and transformers."""

import json
import shutil
import subprocess
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import openvino
import openvino_genai
import pytest

from enabler_utils.families.mllama.prototype import MllamaInputsEmbedder, MllamaVisionEncoder
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.prototype.chat_template import render
from enabler_utils.prototype.inputs import RepeatLast, SetOnce, Zero
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.vision_encoder import EncodedImage
from support import tiny
from support.tiny.mllama import mllama

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

IMAGE, BOS = "<|image|>", "<|begin_of_text|>"
RULES = {"once": SetOnce, "last": RepeatLast, "zero": Zero}


def words(value):
    """As the driver reads it: a list after its length, and each of named tensors after its shape."""
    if isinstance(value, dict):
        return " ".join(f"{words(one.shape)} {' '.join(map(str, one.flat))}" for one in value.values())
    if isinstance(value, str):
        return words(list(value.encode()))
    return " ".join(map(str, [len(value), *value])) if np.ndim(value) else str(value)


def tensors(answer):
    return {name: np.reshape(values, shape) for name, (shape, values) in answer.items()}


def text(answer):
    return np.array(answer).astype(np.uint8).tobytes().decode()


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    program, wheel = tmp_path_factory.mktemp("mllama") / "driver", Path(openvino.__file__).parent
    library = next((wheel / "libs").glob("libopenvino.*"))
    command = ["c++", "-std=c++17", "-Wall", "-Wextra", "-D_GLIBCXX_ASSERTIONS", "-ffp-contract=off", "-o", program]
    command += ["-I", family_of("mllama").folder / "port", "-isystem", wheel / "include"]
    command += [Path(__file__).with_name("mllama_driver.cpp"), library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(command, check=True)

    def ask(command, *questions):
        lines = "".join(f"{command} {' '.join(map(words, question))}\n" for question in questions)
        done = subprocess.run([program], input=lines, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    return ask


@pytest.fixture
def files():
    return ModelFiles(tiny.export("mllama"))


def encoder_with(files, side, slots, **settings):
    encoder = MllamaVisionEncoder(files, {})
    encoder.settings |= {"size": {"height": side, "width": side}, "max_image_tiles": slots, **settings}
    return encoder


@pytest.mark.parametrize(("side", "slots"), [(560, 4), (448, 4), (56, 6), (30, 1), (14, 9)])
def test_tiling_equals_the_prototypes(side, slots, cpp, files):
    encoder = encoder_with(files, side, slots)
    edges = [1, 2, *(tiles * side + off for tiles in range(1, slots + 2) for off in (-1, 0, 1))]
    sizes = [*product(edges, edges), *np.random.default_rng(0).integers(1, 8 * side, (3000, 2)).tolist()]
    for size, answer in zip(sizes, cpp("tiling", *((side, slots, *size) for size in sizes)), strict=True):
        grid = encoder.tile_grid(*size)
        assert answer == [*grid, encoder.grids().index(grid) + 1, *encoder.target_size(*size)], size


@pytest.mark.parametrize(("slots", "rescale", "normalize"), [(4, 1, 1), (6, 0, 1), (3, 1, 0)])
def test_pixels_equal_the_prototypes_bit_for_bit(slots, rescale, normalize, cpp, files):
    encoder, random = (
        encoder_with(files, 8, slots, do_rescale=rescale, do_normalize=normalize),
        np.random.default_rng(1),
    )
    constants = (rescale, normalize, *encoder.settings["image_mean"], *encoder.settings["image_std"])
    for size in random.integers(1, 50, (25, 2)).tolist():
        image = random.integers(0, 256, (*size, 3), np.uint8)
        resized = encoder.resize(image, *encoder.target_size(*size))
        (pixels,) = cpp("tiles", (8, slots, *size, *constants, resized.ravel()))
        np.testing.assert_array_equal(np.float32(pixels), encoder.preprocess(image).inputs["pixel_values"].ravel())


def test_mask_equals_the_prototypes_for_every_short_prompt(cpp, files):
    embedder, random = MllamaInputsEmbedder(files, {}, None), np.random.default_rng(2)
    token, grids, cases = embedder.image_token_id, embedder.vision_encoder.grids(), []
    for ids in (ids for length in range(1, 9) for ids in product((5, token), repeat=length) if token in ids):
        images = [EncodedImage(grids[random.integers(len(grids))]) for _ in range(ids.count(token))]
        cases.append(Prompt(np.array(ids), images, cached=random.integers(len(ids))))
    questions = [(one.ids, [np.prod(image.grid) for image in one.images], one.cached, token, 4) for one in cases]
    for prompt, mask in zip(cases, cpp("mask", *questions), strict=True):
        assert mask == embedder.cross_attention_mask(prompt)[prompt.cached :].ravel().tolist()


def test_bos_goes_where_transformers_puts_it(cpp):
    from transformers.models.mllama.processing_mllama import build_string_from_input

    prompts = ["".join(parts) for length in range(4) for parts in product((IMAGE, BOS, "é "), repeat=length)]
    answers = cpp("bos", *((BOS, prompt) for prompt in prompts))
    assert list(map(text, answers)) == [build_string_from_input(prompt, BOS, IMAGE) for prompt in prompts]


@pytest.mark.parametrize("start", ["", "\n"])
def test_template_sees_images_in_genais_engine(start, cpp, files):
    template = start + mllama(dated_system_header=True).chat_template
    adapted = text(*cpp("template", [template]))
    assert text(*cpp("template", [adapted])) == adapted
    tokenizer = openvino_genai.Tokenizer(files.folder)
    for turns in ([["Hi"]], [[IMAGE, "Hi"]], [["a ", IMAGE, IMAGE, " b", IMAGE]], [["Hi"], ["Yes"], [IMAGE]]):
        roles = ["user", "assistant", "user"]
        strings = [{"role": role, "content": "".join(parts)} for role, parts in zip(roles, turns, strict=False)]
        typed = [
            {"role": role, "content": [{"type": "image" if p == IMAGE else "text", "text": p} for p in parts]}
            for role, parts in zip(roles, turns, strict=False)
        ]
        expected = render(template, typed, {"bos_token": BOS})
        assert tokenizer.apply_chat_template(strings, True, adapted) == expected
        assert (tokenizer.apply_chat_template(strings, True, template) == expected) == (IMAGE not in expected)


def test_template_for_plain_strings_is_left_alone(cpp):
    assert text(*cpp("template", ["{{ messages[0].content }}"])) == "{{ messages[0].content }}"


def inputs_of(prompts, tokens, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"once": (prompts, 2, 3), "last": (prompts, tokens, 2, 2), "zero": (prompts, tokens)}
    return {name: random.integers(1, 1000, shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("prompts", [1, 3])
def test_inputs_follow_beams_and_leave_with_their_rows(prompts, cpp):
    random = np.random.default_rng(3)
    for _ in range(30):
        fed = inputs_of(prompts, 4, random.integers(99))
        rows = [prompts, *random.integers(1, 6, 8)]
        steps = [random.integers(before, size=after) for before, after in pairwise(rows)]
        expected = {name: rule(fed[name]) for name, rule in RULES.items()}
        (answers,) = cpp("steps", (fed, len(steps), *steps))
        for parents, changed in zip(steps, answers, strict=True):
            expected = {name: one.follow(parents).advance(None) for name, one in expected.items()}
            fed |= tensors(changed)
            assert prompts > 1 or "once" not in changed  # one row is broadcast, and never copied
            for name, one in expected.items():
                shared = name == "once" and prompts == 1
                np.testing.assert_array_equal(fed[name], one.value[:1] if shared else one.value, strict=True)


def test_paged_inputs_have_a_row_for_each_token(cpp):
    first, second = inputs_of(1, 5), inputs_of(1, 3, seed=1)
    second["once"] = first["once"]
    packed = tensors(*cpp("pack", (3, first, 1, 4, second, 2, 5, first, 9, 10)))
    last = [*first["last"][0, 1:4], *second["last"][0, [2, 2, 2]], first["last"][0, 4]]
    zero = [*first["zero"][0, 1:4], second["zero"][0, 2], 0, 0, 0]
    for name, expected in {"once": first["once"], "last": np.array(last)[:, None], "zero": np.c_[zero]}.items():
        np.testing.assert_array_equal(packed[name], expected, strict=True)
    with pytest.raises(RuntimeError, match="scheduled together"):
        cpp("pack", (2, first, 0, 1, inputs_of(1, 5, seed=1), 0, 1))


def test_prefix_cache_key_changes_with_any_value_that_a_block_was_fed(cpp):
    fed = inputs_of(1, 6)
    ((batch_key, block_key),) = cpp("keys", (fed, 2, 4))
    places = [(name, place) for name, value in fed.items() for place in np.ndindex(value.shape)]
    variants = [{name: value.copy() for name, value in fed.items()} for _ in places]
    for variant, (name, place) in zip(variants, places, strict=True):
        variant[name][place] += 1
    for (name, place), keys in zip(places, cpp("keys", *((variant, 2, 4) for variant in variants)), strict=True):
        assert (keys[0] != batch_key) == (name == "once")
        assert (keys[1] != block_key) == (name == "once" or 2 <= place[1] < 4)


def test_next_turn_of_a_chat_finds_the_blocks_of_the_answer(cpp):
    fed = inputs_of(1, 3)
    longer = {**fed, "last": fed["last"][:, [0, 1, 2, 2, 2]], "zero": np.pad(fed["zero"], [(0, 0), (0, 2)])}
    first, second = cpp("keys", (fed, 0, 5), (longer, 0, 5))
    assert first == second
