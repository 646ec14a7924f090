"""The C++ forms of the blocks, compiled and swept against their Python forms, and the rest of a generated port."""

import json
import math
import re
import subprocess
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import openvino_genai
import pytest

from enabler_utils import blocks
from enabler_utils.blocks.composition import blocks_in
from enabler_utils.blocks.language import Tokens
from enabler_utils.blocks.settings import ROUNDINGS
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.family import CppFamily, native_tag
from enabler_utils.port.generator.chat import chat_needs
from enabler_utils.port.port_patch import GeneratePort, port_patch
from enabler_utils.port.stubs import MARK, stubs_in
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.vision_encoder import EncodedImage, Preprocessed
from support import tiny
from support.mini_genai import VLM, edit, snapshot
from support.released import RELEASE

SIDES = (1, 3, 27, 42, 55, 56, 57, 70, 98, 112, 113, 128, 169, 224, 255, 256, 301, 499, 1001, 1500, 4100)
GEMMA = "Expansion('<start_of_image>', '\\n\\n<start_of_image>', end='<end_of_image>\\n\\n')"
WINDOWS = "'attention_mask': FullAttention(), 'window_attention_mask': WindowAttention(), 'window_index': WindowOrder()"
# The model, and the arguments of both compositions. None stands for the family that ships.
FAMILIES = {
    **{name: (name, None, None) for name in ("idefics3", "mistral3", "llama4")},
    "crop": ("llava", "padding=Square(None), size=ShortestEdge(rounding='half_up'), framing=CentreCrop()", ""),
    "box": (
        "gemma3",
        "size=FitInside(), framing=CentreCrop('size', 'half_even')",
        f"expansion={GEMMA}, token_types=ImageTokenTypes()",
    ),
    "canvas": (
        "llava_next",
        "size=ToCanvas(), framing=PaddedTiles('crop_size.height', ListedCanvas(), 'first', True), "
        "chain=(Run(), Unpad())",
        "",
    ),
    "ratio": (
        "got_ocr2",
        "size=Unchanged(), framing=StretchedTiles(64, ClosestRatio())",
        "expansion=Expansion(cell='<{column}{row}\"', between_columns=',', first_number=0)",
    ),
    "patches": (
        "qwen2_5_vl",
        "size=AreaLimits(most_ratio=200), layout=Patches(), chain=(Run(takes='hidden_states'), "
        f"Run('vision_embeddings_merger', 'hidden_states', {{'rotary_pos_emb': RotaryPositions(), {WINDOWS}}}))",
        "positions=OnGrid()",
    ),
}  # fmt: skip
FILE = """
from enabler_utils.blocks import *
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import VisionEncoder
class Encoder(VisionEncoder):
    blocks = ImageBlocks({})
class Embedder(InputsEmbedder):
    vision_encoder_class = Encoder
    blocks = PromptBlocks({})
"""
OVERRIDING = """
from enabler_utils.prototype.families.mistral3 import Mistral3InputsEmbedder, Mistral3VisionEncoder
class Encoder(Mistral3VisionEncoder):
    {encoder}
class Embedder(Mistral3InputsEmbedder):
    vision_encoder_class = Encoder
    {embedder}
"""


def family_file(name, folder):
    _, image, prompt = FAMILIES[name]
    if image is None:
        return None
    (folder / f"{name}.py").write_text(FILE.format(image, prompt))
    return folder / f"{name}.py"


def generate(model, file=None):
    return GeneratePort(tiny.export(model), CppFamily("plum", ("plum",)), model, file).perform()


def embedder_of(model, file=None):
    return load_family(model, file)(ModelFiles(tiny.export(model)), {}, None)


def compiled(sources, read, folder):
    """The driver, with each setting that the port would read from the model's files."""
    assignments = ""
    for source, path, field in re.findall(r'utils::read_\w+\((\w+), "(.+)", (config\.\w+)\);', sources["classes.cpp"]):
        if (value := read.get(f"config.{path}" if source == "model" else path)) is not None:
            assignments += f"{field} = {json.dumps(value).replace('[', '{').replace(']', '}')};"
    functions = re.findall(r"^inline .*?(\w+)\(", sources["geometry.hpp"], re.MULTILINE)
    (folder / "geometry.hpp").write_text(sources["geometry.hpp"])
    options = ["-std=c++17", "-Wall", "-Werror", f"-I{folder}", f"-DSETTINGS={assignments}"]
    driver = Path(__file__).with_name("geometry_driver.cpp")
    subprocess.run(["c++", *options, *(f"-DHAS_{name}" for name in functions), driver, "-o", folder / "x"], check=True)
    return folder / "x"


def in_python(name, embedder, size, grid, rows):
    encoder, cells = embedder.vision_encoder, math.prod(grid)

    def block(kind):
        return next(one for one in blocks_in((encoder.blocks, embedder.blocks)) if isinstance(one, kind))

    def counting(*shape):
        return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)

    def corner(rounding):
        return [ROUNDINGS[rounding]((side - window) / 2) for side, window in zip(size, (50, 61), strict=True)]

    def unpadded():
        rows = blocks.Unpad(newline=-1).apply(encoder, counting(cells + 1, 16, 1), Preprocessed({}, grid, size))
        return rows.ravel()

    is_image = np.array([0, *[1] * cells, 0] * 2, bool)
    return {
        "target": lambda: encoder.target_size(*size),
        "text": lambda: list(embedder.expand_image(EncodedImage(grid, np.zeros((rows, 1)))).encode()),
        "levels": lambda: encoder.normalize(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))[size[0] % 3],
        "tiles": lambda: encoder.tile_grid(*size, encoder.read(encoder.blocks.framing.tile)),
        "crop": lambda: corner(encoder.blocks.framing.rounding),
        "centred": lambda: corner("towards_zero"),
        "positions": lambda: encoder.patch_positions(size[0] % 12 + 1),
        "unpadded": unpadded,
        "squares": lambda: block(blocks.MergeSquares).apply(encoder, counting(cells * 4, 3), Preprocessed({}, grid)),
        "patches": lambda: block(blocks.Patches).apply(encoder.read, counting(1, 3, *encoder.target_size(*size))),
        "angles": lambda: block(blocks.RotaryPositions).make(encoder, grid, (cells * 4,)),
        "order": lambda: block(blocks.WindowOrder).make(encoder, grid, (cells * 4,)),
        "grid_positions": lambda: embedder.blocks.positions.make(Tokens(is_image, [grid, grid[::-1]], 0)),
    }[name]()


@pytest.mark.parametrize("name", FAMILIES)
def test_compiled_geometry_and_prompt_equal_the_prototypes(name, tmp_path):
    model, file = FAMILIES[name][0], family_file(name, tmp_path)
    generated, embedder = generate(model, file), embedder_of(model, file)
    assert not [stub for text in generated.sources.values() for stub in stubs_in(text)]
    assert all(len(line) <= 120 for text in generated.sources.values() for line in text.splitlines())

    random = np.random.RandomState(0)
    cases = [((height, width), tuple(random.randint(1, 6, 2).tolist())) for height in SIDES for width in SIDES]
    has_thumbnail = embedder.expansion.thumbnail is not None
    cases = [(size, grid, 16 * (math.prod(grid) + has_thumbnail)) for size, grid in cases]
    cases += [((9, 9), (0, 0), 16)] * has_thumbnail
    asked = "".join(f"{height} {width} {grid[0]} {grid[1]} {rows}\n" for (height, width), grid, rows in cases)
    driver = compiled(generated.sources, embedder.vision_encoder.read, tmp_path)
    answers = subprocess.run([driver], input=asked, capture_output=True, text=True, check=True).stdout.splitlines()
    for case, answer in zip(cases, map(json.loads, answers), strict=True):
        if answer is None:
            with pytest.raises(BadInput, match="too thin"):
                embedder.vision_encoder.target_size(*case[0])
        for key, found in (answer or {}).items():
            wanted = np.ravel(in_python(key, embedder, *case))
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-7, err_msg=f"{key} of {case}")


def test_the_sweep_holds_every_block(tmp_path):
    families = [load_family(FAMILIES[name][0], family_file(name, tmp_path)) for name in FAMILIES]
    families.append(load_family("got_ocr2"))
    used = {type(block) for one in families for block in blocks_in((one.blocks, one.vision_encoder_class.blocks))}
    assert used | {blocks.TensorRule} == {
        kind for name in blocks.__all__ if is_dataclass(kind := getattr(blocks, name))
    }


@pytest.mark.parametrize(
    ("name", "is_wrapped"), [("idefics3", True), ("box", True), ("got_ocr2", True), ("crop", False), ("llama4", False)]
)
def test_genais_template_engine_gives_the_prototypes_prompt(name, is_wrapped, tmp_path):
    model = FAMILIES[name][0] if name in FAMILIES else name
    embedder = embedder_of(model, family_file(name, tmp_path) if name in FAMILIES else None)
    files, image = embedder.files, EncodedImage((1, 2), np.zeros((48, 1)))
    needs = chat_needs(files, embedder.default_chat_template, embedder.expansion, embedder.image_token)
    assert needs.needs_parts == is_wrapped
    expanded = embedder.expand_image(image)
    inline = needs.fence + expanded + needs.fence if is_wrapped else needs.automatic_tag.replace(needs.tag, expanded)
    template, tokenizer = needs.prefix + embedder.chat_template + needs.suffix, openvino_genai.Tokenizer(files.folder)
    for chat in (
        [("user", [" Hi \n"])],
        [("system", ["Be brief."]), ("user", [None, None, " What? "])],
        [("user", ["Look ", None, "at {{ it }}"]), ("assistant", ["A cat."]), ("user", [None])],
    ):
        parts = [
            {"role": role, "content": [{"type": "text", "text": p} if p else {"type": "image"} for p in content]}
            for role, content in chat
        ]
        count = sum(content.count(None) for _, content in chat)
        wanted = embedder.normalize_prompt(embedder.apply_chat_template(parts), [image] * count)
        strings = [{"role": role, "content": "".join(part or inline for part in content)} for role, content in chat]
        assert tokenizer.apply_chat_template(strings, True, template) == wanted


@pytest.mark.parametrize(
    ("model", "tag"),
    [
        ("llama4", "<|image|>"),
        ("gemma3", "<start_of_image>"),
        ("llava", "<image>"),
        ("qwen2_vl", "<|vision_start|><|image_pad|><|vision_end|>"),
    ],
)
def test_the_native_tag_is_what_the_template_writes(model, tag):
    assert native_tag(ModelFiles(tiny.export(model))) == tag


def test_a_port_holds_only_what_its_family_needs():
    plain, tiled = ("".join(generate(model).sources.values()) for model in ("got_ocr2", "llama4"))
    for code in ("tile_grid", "to_bf16", "window("):
        assert code in tiled and code not in plain
    assert "encode_exactly" not in plain + tiled


def test_added_tokens_are_recovered_where_the_conversion_lost_them(variant, idefics3):
    files = variant(idefics3, tokenizer_config={"added_tokens_decoder": {"9999": {"content": "<lost>"}}})
    sources = GeneratePort(files.folder, CppFamily("plum", ("plum",)), "idefics3").perform().sources
    assert "encode_exactly(m_tokenizer" in sources["classes.cpp"]


def test_an_overridden_method_is_one_stub_with_examples_and_the_rest_is_generated(tmp_path):
    method = "def target_size(self, height, width): return 56, 28 * (1 + width % 4)"
    (file := tmp_path / "mine.py").write_text(OVERRIDING.format(encoder=method, embedder=""))
    generated = generate("mistral3", file)
    header = generated.sources["geometry.hpp"]
    assert generated.stubs == ("target_size",) and "".join(generated.sources.values()).count("TODO(port)") == 1
    examples = re.findall(r"target_size\((\d+), (\d+)\) gives \(56, (\d+)\)", header)
    assert len(examples) == 2 and all(int(wide) == 28 * (1 + int(width) % 4) for _, width, wide in examples)
    assert "merge_squares" in header and "shrink" not in header
    compiled(generated.sources, embedder_of("mistral3", file).vision_encoder.read, tmp_path)


def stubbed_functions(sources):
    """The C++ function in which each mark stands."""
    before = (piece for text in sources.values() for piece in text.split(MARK)[:-1])
    return [re.findall(r"^[\w:].*?(\w+)\(", piece, re.MULTILINE)[-1] for piece in before]


OWN_INPUTS = """
from enabler_utils.prototype.inputs import Increment, SetOnce, Zero
def own_inputs(self, prompt):
    usual = super(Embedder, self).get_language_model_inputs(prompt)
    return usual | {%s}
Embedder.get_language_model_inputs = own_inputs
"""


@pytest.mark.parametrize(
    ("name", "changed", "functions"),
    [
        ("crop", "'position_ids': Increment(usual['position_ids'].value + 1)", ["get_position_ids"]),
        ("patches", "'position_ids': Increment(usual['position_ids'].value * 2, 1)", ["get_position_ids"]),
        ("crop", "'token_type_ids': Zero(prompt.new_ids[None] > 9)", ["get_inputs_embeds_with_token_type_ids"]),
        ("crop", "'states': SetOnce(prompt.new_ids[None])", ["get_lm_extra_inputs"]),
        ("crop", "", ["embed_prompt", "get_position_ids"]),
    ],
)
def test_the_stub_of_a_language_input_lies_where_genai_asks_for_it(name, changed, functions, tmp_path):
    file = family_file(name, tmp_path)
    file.write_text(file.read_text() + OWN_INPUTS % changed)
    assert stubbed_functions(generate(FAMILIES[name][0], file).sources) == functions


OWN_PIXELS = """
from enabler_utils.prototype.vision_encoder import EncodedImage, Preprocessed
def pixels(self, image):
    return Preprocessed({"pixel_values": self.normalize(self.resize(image, *self.read.size("crop_size"))[None])})
def encode(self, image):
    return EncodedImage((1, 1), self.embed(pixels(self, image))[0])
"""


@pytest.mark.parametrize(("method", "function"), [("encode", "encode"), ("preprocess", "pixels")])
def test_an_override_needs_no_setting_of_the_blocks_that_it_passes_by(method, function, tmp_path):
    (file := tmp_path / "mine.py").write_text(FILE.format("", "") + OWN_PIXELS + f"Encoder.{method} = {function}")
    sources = generate("llava", file).sources  # which has no size.height for the default FixedSize
    assert stubbed_functions(sources) == [method]
    assert all(f" {name}(" in sources["classes.cpp"] for name in ("resize", "normalize_tiles", "embed", "merge_images"))
    assert "target_size" not in "".join(sources.values())


def test_a_released_starter_keeps_the_port_that_ships():
    generated = generate("idefics3", RELEASE / "families" / "idefics3.py")
    assert generated.sources == generate("idefics3").sources and "no blocks" in generated.notes[0]


def test_the_port_follows_the_family_file_until_it_is_edited_itself(checkout, out, tmp_path):
    files, file, header = ModelFiles(tiny.export("mistral3")), tmp_path / "mine.py", f"{VLM}/mistral3/geometry.hpp"

    def patch(embedder, port="full"):
        file.write_text(OVERRIDING.format(encoder="pass", embedder=embedder))
        return " ".join(port_patch(checkout, files, out, port=port, apply=True, family_file=lambda: file).notes)

    patch("def tokenize(self, prompt): return super().tokenize(prompt)", "auto")
    source = checkout.read(f"{VLM}/mistral3/classes.cpp")
    assert len(stubs_in(source)) == 1 and "m_tokenizer.encode(" in source and "cut_into_tiles" in source
    assert "`expand_image`" in patch("def expand_image(self, image): return '*/ ??/\\n#error' + '[IMG]'", "auto")
    assert not re.search(r"^#error|\?\?/$", checkout.read(header), re.MULTILINE)
    assert patch("") == "" and "TODO" not in checkout.read(header)
    edit(checkout, header, "#pragma once", "#pragma once  // mine")
    before = snapshot(checkout)
    assert "are kept" in patch("") and snapshot(checkout) == before
