"""A generated port in a checkout: what it shares, what it changes in GenAI, and its stubs."""

import re
import shutil

import numpy as np
import pytest

from enabler_utils.blocks import Shown, View
from enabler_utils.blocks.description import read_settings
from enabler_utils.blocks.render import arrays
from enabler_utils.diagnosis.places import OF_THE_FAMILY, in_genai
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.diff_check import check_diff
from enabler_utils.port.family import CppFamily, native_tag
from enabler_utils.port.generator.from_family import with_methods
from enabler_utils.port.helpers import HELPERS, RULES
from enabler_utils.port.port_patch import GeneratePort, port_patch
from enabler_utils.port.stubs import MARK, stubs_in
from enabler_utils.probes.images import card
from enabler_utils.prototype.family_files import load_family
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.vision_encoder import EncodedImage
from port.families import BLOCKS, FAMILIES, OWN, family_file
from support import tiny
from support.mini_genai import VLM, commit, edit, snapshot
from support.released import RELEASE

OVERRIDING = """
from enabler_utils.prototype.families.mistral3 import Mistral3InputsEmbedder, Mistral3VisionEncoder
class Encoder(Mistral3VisionEncoder):
    {encoder}
class Embedder(Mistral3InputsEmbedder):
    vision_encoder_class = Encoder
    {embedder}
"""


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("enabler_utils.port.port_patch.run_jobs", lambda jobs, *_: [job.perform() for job in jobs])


def generate(model, file=None):
    return GeneratePort(tiny.export(model), CppFamily("plum", ("plum",)), model, file).perform()


def add(checkout, out, model):
    return port_patch(checkout, ModelFiles(tiny.export(model)), out / model, port="full", apply=True)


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


def test_a_second_port_adds_only_the_rules_that_the_helpers_lack(checkout, out):
    assert len([path for path in add(checkout, out, "idefics3").files if path.startswith(HELPERS)]) > 5
    commit(checkout.root)
    assert [path for path in add(checkout, out, "mistral3").files if path.startswith(HELPERS)] == [RULES]
    defined = re.findall(r"^(?:inline|struct) .*?([\w:]+) ?[({=]", checkout.read(RULES), re.MULTILINE)
    assert len(defined) == len(set(defined)) and {"longest_edge", "whole_tokens", "whole"} <= set(defined)


def test_an_edited_helper_is_kept(checkout, out):
    add(checkout, out, "idefics3")
    edit(checkout, f"{HELPERS}/pixels.cpp", "namespace {", "namespace {  // mine")
    edit(checkout, f"{HELPERS}/pixels.cpp", "PILLOW_BITS = 22", "PILLOW_BITS = 21")
    edit(checkout, RULES, "value + 0.5", "value + 0.4")
    assert "pixels.cpp, `whole` of rules.hpp in" in add(checkout, out, "mistral3").notes[0]
    assert "// mine" in checkout.read(f"{HELPERS}/pixels.cpp")


def test_the_cpp_test_holds_pythons_values_and_an_edited_one_is_kept(checkout, out):
    add(checkout, out, "got_ocr2")
    edit(checkout, path := "tests/cpp/got_ocr2_geometry.cpp", "{301, 499, 1, {1024, 1024}, ", "{7, 7, 7, {}, ")
    assert path in add(checkout, out, "got_ocr2").notes[0] and "{7, 7, 7" in checkout.read(path)


def test_a_model_with_chunked_attention_requires_sdpa(checkout, out):
    assert f"{VLM}/pipeline.cpp" not in add(checkout, out, "idefics3").files
    for _ in range(2):
        add(checkout, out, "llama4")
    assert checkout.read(f"{VLM}/pipeline.cpp").count("VLMModelType::LLAMA4) {\n        return true;") == 1
    assert "model.requires_sdpa = true;" in checkout.read(f"{VLM}/llama4/classes.cpp")


@pytest.mark.parametrize("is_removed", [False, True])
def test_only_virtual_functions_that_the_checkout_has_are_overridden(is_removed, checkout, out):
    for name in ("has_token_type_ids", "get_inputs_embeds_with_token_type_ids") * is_removed:
        edit(checkout, f"{VLM}/inputs_embedder.hpp", f"virtual Any {name}();", "")
    add(checkout, out, "idefics3")
    header = checkout.read(f"{HELPERS}/embedder.hpp")
    assert ("token_type_ids" in header, "get_lm_extra_inputs" in header) == (not is_removed, is_removed)


def test_a_virtual_function_that_is_needed_and_gone_is_named(checkout, out):
    edit(checkout, f"{VLM}/inputs_embedder.hpp", "virtual Any get_position_ids();", "// virtual get_position_ids();")
    with pytest.raises(BadInput, match="get_position_ids"):
        add(checkout, out, "idefics3")


@pytest.mark.skipif(not shutil.which("clang-format"), reason="needs clang-format")
def test_sources_are_written_in_the_checkouts_style_and_reviewed_for_it(checkout, out):
    (checkout.root / ".clang-format").write_text("BasedOnStyle: LLVM\nColumnLimit: 70\n")
    commit(checkout.root)
    add(checkout, out, "idefics3")
    assert check_diff(checkout, out, "idefics3").passed
    edit(checkout, f"{VLM}/idefics3/classes.cpp", "return model;", "return    model;")
    assert "clang-format" in check_diff(checkout, out, "idefics3").problems[0]


@pytest.mark.parametrize(
    ("job", "function", "file"),
    [
        ("patch_positions", "patch_position_ids", "idefics3/geometry.hpp"),
        ("target_size", "views", "idefics3/geometry.hpp"),
        ("normalize_prompt", "prompt", "idefics3/geometry.hpp"),
        ("normalize", "normalized", "views/pixels.cpp"),
        ("merge", "merge", "views/embedder.cpp"),
    ],
)
def test_a_fix_names_the_function_that_computes_the_tensor(job, function, file, checkout, out):
    add(checkout, out, "idefics3")
    place, line = in_genai(f"`{job}` in {OF_THE_FAMILY}", "idefics3", checkout.root).split(":")
    assert place == f"`{function}` in {VLM}/{file}"
    assert f"{function}(" in checkout.read(f"{VLM}/{file}").splitlines()[int(line) - 1]


def test_code_outside_the_subset_is_an_error_with_its_line(checkout, out, variant, tmp_path):
    (file := tmp_path / "mine.py").write_text(OWN.replace("return 30", "return {1: 30}[1]"))
    files, line = (
        variant(ModelFiles(tiny.export("llava")), config={"model_type": "plum"}),
        OWN.split("\n").index("    return 30") + 1,
    )
    with pytest.raises(BadInput, match=f"mine.py, line {line}:"):
        port_patch(checkout, files, out, port="auto", family_file=lambda: file)

    port_patch(checkout, files, out, apply=True)
    edit(checkout, f"{VLM}/plum/geometry.hpp", "#pragma once", "#pragma once  // by hand")
    before = snapshot(checkout)
    assert port_patch(checkout, files, out, port="full", apply=True, family_file=lambda: file).passed
    assert snapshot(checkout) == before


def test_a_function_that_is_left_to_write_is_a_stub(tmp_path):
    (file := tmp_path / "mine.py").write_text(OWN.replace("return 30", "raise Unwritten('Count them.')"))
    assert len(stubs_in(generate("llava", file).sources["geometry.hpp"])) == 1


def test_a_method_outside_the_subset_is_one_stub_with_its_line_and_examples(tmp_path):
    method = "def target_size(self, height, width): return 56, 28 * int(__import__('numpy').mod(width, 4) + 1)"
    (file := tmp_path / "mine.py").write_text(OVERRIDING.format(encoder=method, embedder=""))
    generated = generate("mistral3", file)
    assert (generated.stubs, stubbed_functions(generated.sources)) == (("target_size",), ["views"])
    assert "mine.py, line 4:" in generated.notes[0]
    examples = re.findall(r"target_size\((\d+), (\d+)\) gives \(56, (\d+)\)", generated.sources["geometry.hpp"])
    assert len(examples) == 2 and all(int(wide) == 28 * (1 + int(width) % 4) for _, width, wide in examples)


def test_translated_methods_give_what_the_methods_give(tmp_path):
    files = ModelFiles(tiny.export("idefics3"))
    embedder = load_family("idefics3", family_file("methods", tmp_path))(files, {}, None)
    (described, left), encoder = with_methods(embedder), embedder.vision_encoder
    medium, settings = described.image, read_settings(described.settings, files)
    assert not left
    for size in ((37, 90), (700, 23), (65, 65)):
        wanted, shown = encoder.preprocess(picture := card(*size[::-1]).decode()), Shown(View(*size), tokens=60)
        for name, values in arrays(medium.inputs, [picture], shown, settings).items():
            np.testing.assert_array_equal(values, wanted.inputs[name])
        image = EncodedImage(wanted.grid, np.zeros((60, 1)), shown=shown)
        text = described.after_expansion(medium.prompt(shown, settings), settings)
        assert text == embedder.normalize_prompt("<image>", [image])
    kinds, embedder.embed_tokens = [0, 0, 1, 1, 0], lambda ids: ids
    inputs = embedder.get_language_model_inputs(Prompt(np.array(kinds) * files.image_token_id, [], cached=1))
    assert inputs["position_ids"].value.tolist() == [described.positions(kinds, [], settings)[0][1:]] == [[2, 7, 7, 5]]
    assert inputs["token_type_ids"].value.tolist() == [described.token_types(kinds, settings)[1:]] == [[0, 2, 2, 0]]


def test_the_manuals_example_of_methods_has_no_stub():
    generated = generate("gemma3", RELEASE / "families" / "guide_gemma3.py")
    assert not generated.stubs and 'native_tag = "<start_of_image>"' in generated.sources["classes.cpp"]
    assert '"tokenizer.boi_token"' in generated.sources["classes.cpp"]


def test_settings_come_from_processor_config_where_the_checkout_has_the_field(checkout, out):
    (checkout.root / VLM / "processor_config.cpp").write_text(
        '    utils::read_mean_std_params(parsed, "image_mean", means);\n'
        '    read_json_param(parsed, "size.height", tall);\n'
        '        read_json_param(parsed, "size.width", only_sometimes);\n'
    )
    add(checkout, out, "got_ocr2")
    source = checkout.read(f"{VLM}/got_ocr2/classes.cpp")
    assert set(re.findall(r"\bconfig\.(\w+)", source)) == {"means", "tall"} and '{"size.width"}' in source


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
        ("crop", "'position_ids': Increment(usual['position_ids'].value + 1)", []),
        ("patches", "'position_ids': Increment(usual['position_ids'].value * 2, 1)", []),
        ("crop", "'position_ids': Increment(usual['position_ids'].value.cumsum(1))", ["positions"]),
        ("crop", "'position_ids': Increment(usual['position_ids'].value[:, ::-1])", ["positions"]),
        ("crop", "'token_type_ids': Zero(prompt.new_ids[None] > 9)", ["token_types"]),
        ("crop", "'states': SetOnce(prompt.new_ids[None])", ["get_lm_extra_inputs"]),
        ("crop", "'attention_mask': usual['attention_mask']", ["get_inputs_embeds", "positions"]),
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
    (file := tmp_path / "mine.py").write_text(BLOCKS.format("", "") + OWN_PIXELS + f"Encoder.{method} = {function}")
    sources = generate("llava", file).sources  # which has no size.height for the default FixedSize
    assert stubbed_functions(sources) == ["encode"]
    assert "model.image.prompt" in sources["classes.cpp"] and '"size.height"' not in sources["classes.cpp"]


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
    assert len(stubs_in(source)) == 1 and "InputsEmbedderViews::tokenize(" in source and "views::Pixels" in source
    assert "`expand_image`" in patch(
        "def expand_image(self, image): return '*/ ??/\\n#error'.strip() + '[IMG]'", "auto"
    )
    assert not re.search(r"^#error|\?\?/$", checkout.read(header), re.MULTILINE)
    assert patch("") == "" and "TODO" not in checkout.read(header)
    edit(checkout, header, "#pragma once", "#pragma once  // mine")
    before = snapshot(checkout)
    assert "are kept" in patch("") and snapshot(checkout) == before
