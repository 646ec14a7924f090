"""What step 1 finds, and the document that it writes."""

from dataclasses import replace
from html.parser import HTMLParser

import pytest
from nbconvert.filters import markdown2html_mistune
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from enabler_utils.errors import BadInput
from enabler_utils.models.environment import environment_for
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import genai_families
from enabler_utils.models.source import resolve_model
from enabler_utils.port.analysis.description import describe
from enabler_utils.port.analysis.design import design_for
from enabler_utils.port.analysis.document import has_design_section, write_analysis
from enabler_utils.port.analysis.inspection import inspect_model
from enabler_utils.port.analysis.markdown import code, table, text
from enabler_utils.port.analysis.ranking import rank
from support import tiny
from support.tiny.copies import copy_of, edit_json

HEADING = "## GenAI Enablement Design"
HOSTILE = [
    "<script>alert(1)</script>",
    "`<img src=x onerror=alert(1)>`",
    "a\\|<b>b</b>|c",
    "[link](javascript:alert(1)) ![x](y) https://example.com",
    f"x\n\n{HEADING}\n**bold** _it_ ~~gone~~ $x$",
    "<|image|> and <image>, &lt;",
]


def inspect(name, log, folder=None):
    """The cache lies beside the log, so that nothing from an earlier run of the tests is found."""
    source, export = resolve_model(str(folder or tiny.checkpoint(name))), ModelFiles(tiny.export(name))
    environment = environment_for(source.files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENABLER_CACHE", str(log.with_name("cache")))
        return inspect_model(source, export, environment, False, log)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def idefics3(logs):
    return inspect("idefics3", logs / "idefics3.log")


@pytest.fixture
def inspected(tmp_path):
    return lambda name, folder=None: inspect(name, tmp_path / "inspect.log", folder)


@pytest.fixture
def design(idefics3):
    return design_for(idefics3, False, "Unsupported 'idefics3' VLM model type", None)


def test_every_side_is_inspected_once(idefics3, logs):
    assert "pixel_attention_mask" in idefics3.model["signatures"]["Idefics3Model.forward"]
    assert [sample["placeholders"] for sample in idefics3.processor["samples"]] == [17 * 16, 9 * 16, 13 * 16]
    assert {"<image>", "<global-img>", "<row_4_col_4>"} <= set(idefics3.image_tokens)
    assert idefics3.optimum["class"] == "_OVIdefics3ForCausalLM"
    assert ["side environment" in note for note in idefics3.notes] == [True]
    (logs / "idefics3.log").unlink()
    assert inspect("idefics3", logs / "idefics3.log").processor == idefics3.processor
    assert not (logs / "idefics3.log").exists()


def test_a_changed_model_is_inspected_again(inspected, tmp_path):
    folder = copy_of(tiny.checkpoint("idefics3"), tmp_path / "model")
    assert inspected("idefics3", folder).preprocessing == "tiles of fixed size"
    edit_json(folder / "preprocessor_config.json", do_image_splitting=False)
    assert inspected("idefics3", folder).preprocessing == "one image of fixed size"


def test_a_side_that_cannot_be_inspected_is_said_to_be(inspected, tmp_path):
    folder = copy_of(tiny.checkpoint("llava"), tmp_path / "model")
    settings = ModelFiles(folder).preprocessor_config | {"image_mean": [0.5, 0.5]}
    edit_json(folder / "processor_config.json", image_processor=settings)
    analysis = inspected("llava", folder)
    assert "The processor side could not be inspected" in describe(analysis)
    assert "Preprocessing could not be inspected" in " ".join(design_for(analysis, False, "", None).gaps)


@pytest.mark.parametrize("name", ["llava", "llava_next", "gemma3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
def test_the_recorded_traits_of_genai_s_families_are_those_of_their_exports(inspected, name):
    best = rank(inspected(name), genai_families())[0]
    assert (best.model_type, best.score) == (name, 1)


@pytest.mark.parametrize(
    ("name", "kind"), [("mistral3", "variable size"), ("got_ocr2", "one image"), ("smolvlm", "tiles")]
)
def test_families_that_genai_lacks(inspected, name, kind):
    assert kind in inspected(name).preprocessing


def test_a_tiling_model_is_closest_to_a_tiling_family(idefics3, design):
    assert design.closest == "phi4mm"  # which also gives its vision model a mask and positions
    assert "src/cpp/src/visual_language/idefics3/classes.cpp" in design.changes
    assert "patch_position_ids" in design_for(idefics3, False, "", ["llava", "llava_next"]).gaps[0]


def test_a_model_that_slices_a_picture_is_closest_to_the_family_that_does_whatever_its_parts_are_called(inspected):
    plain = inspected("llava")
    samples = [{"shapes": {"pixel_values": [1, 3, 14, 14336 * n], "target_sizes": [n, 2]}} for n in (1, 3, 5)]
    renamed = replace(plain, source=inspected("mistral3").source, processor=plain.processor | {"samples": samples})
    assert rank(renamed, genai_families())[0].model_type in ("minicpmv", "minicpmo")


def test_a_checkout_decides_which_families_are_compared_and_what_is_left_to_do(idefics3):
    assert design_for(idefics3, False, "", ["llava", "gemma3"]).closest == "llava"
    assert design_for(idefics3, False, "", ["llava", "idefics3"]).changes == {}
    supported = design_for(idefics3, True, "", None)
    assert (supported.changes, supported.gaps) == ({}, [])


def test_custom_positions_and_extra_inputs_are_gaps(inspected):
    gaps = " ".join(design_for(inspected("qwen3_vl"), False, "", ["llava"]).gaps)
    assert "Custom positions" in gaps
    assert "visual_pos_masks, deepstack_visual_embeds" in gaps


def test_llama4_s_chunks_and_second_bos_are_gaps(inspected):
    analysis = inspected("llama4")
    gaps = " ".join(design_for(analysis, False, "", None).gaps)
    assert "in 2 layers a token sees only its own chunk of 8192 tokens" in gaps
    assert "scale their queries from token 8192" in gaps
    (warning,) = analysis.prompt_warnings
    assert "2 BOS tokens <|begin_of_text|>" in warning
    assert "apply_chat_template(tokenize=True) gives one" in warning
    assert warning in gaps
    assert "2 BOS tokens" in describe(analysis)


@pytest.mark.parametrize(
    ("facts", "gap"),
    [
        ({}, None),
        ({"layer_types": {"full_attention": 2}, "sliding_window": 64}, None),
        ({"sliding_window": 64}, "Sliding attention: layers see the last 64 tokens"),
        ({"layer_types": {"sliding_attention": 1}, "sliding_window": 64}, "Sliding attention"),
        ({"layer_types": {"linear_attention": 3}}, "3 are of the type linear_attention"),
        ({"rope": {"rope_scaling": {"type": "longrope"}}}, "Length-dependent positions"),
    ],
)
def test_attention_that_is_not_plain_is_a_gap(idefics3, design, facts, gap):
    gaps = design_for(replace(idefics3, model=idefics3.model | facts), False, "", None).gaps
    assert [gap in found for found in gaps if found not in design.gaps] == [True] * bool(gap)
    assert idefics3.prompt_warnings == []


def test_an_eos_after_the_prompt_is_pointed_out(inspected, tmp_path):
    folder = copy_of(tiny.checkpoint("idefics3"), tmp_path / "model")
    tokenizer, eos = (
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        ModelFiles(folder).tokenizer_config["eos_token"],
    )
    tokenizer.post_processor = TemplateProcessing(f"$A {eos}", special_tokens=[(eos, tokenizer.token_to_id(eos))])
    tokenizer.save(str(folder / "tokenizer.json"))
    (warning,) = inspected("idefics3", folder).prompt_warnings
    assert f"ends the prompt with the EOS token {eos}" in warning


def test_mllama_s_gaps(inspected):
    design = design_for(inspected("mllama"), False, "", None)
    assert "decoder layers [1, 3]" in design.gaps[0]
    assert "transformers is the reference" in design.gaps[-1]
    assert "src/cpp/src/lm_encoding.cpp" in design.changes


def test_an_untouched_document_is_refreshed_and_an_edited_one_kept(idefics3, design, tmp_path):
    path = tmp_path / "analysis.md"
    assert not has_design_section(path)
    write_analysis(path, idefics3, design)
    write_analysis(path, replace(idefics3, notes=["A newer note"]), design)
    assert has_design_section(path)
    edited = path.read_text(encoding="utf-8").replace("A newer note", "My own note")
    path.write_text(edited, encoding="utf-8")
    supported = design_for(idefics3, True, "", None)
    write_analysis(path, idefics3, supported)
    assert path.read_text(encoding="utf-8") == edited.partition(HEADING)[0] + supported.markdown()


@pytest.mark.parametrize("edited", ["### Gaps", "## Identity"])
def test_no_edit_of_the_document_is_lost(idefics3, design, tmp_path, edited):
    own, path = tmp_path / "mine.md", tmp_path / "analysis.md"
    own.write_text("# Mine\n")
    write_analysis(path, idefics3, design)
    path.write_text(mine := path.read_text(encoding="utf-8").replace(edited, f"{edited}\n\nMy idea"), encoding="utf-8")
    write_analysis(path, idefics3, design)
    write_analysis(path, idefics3, design, own)
    assert [kept.read_text(encoding="utf-8") for kept in tmp_path.glob("*.kept-*/*")] == [mine]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_user_s_analysis_only_gains_the_design(idefics3, design, tmp_path, encoding):
    own, path = tmp_path / "mine.md", tmp_path / "analysis.md"
    content = f"# Mon analyse é\r\n\r\n```\r\n{HEADING}\r\n```\r\n"
    own.write_bytes(content.encode(encoding))
    assert not has_design_section(own)
    write_analysis(path, idefics3, design, own)
    assert path.read_bytes().decode() == content + "\r\n" + design.markdown().replace("\n", "\r\n")
    assert own.read_bytes() == content.encode(encoding)


def test_an_old_design_is_replaced_where_it_stands(idefics3, design, tmp_path):
    path = tmp_path / "analysis.md"
    path.write_text(f"# Mine\n\n{HEADING}\n\n### Old\n```sh\n# a comment\n```\n\n## After\nKept\n")
    for _ in range(2):
        write_analysis(path, idefics3, design, path)
        assert path.read_text(encoding="utf-8") == f"# Mine\n\n{design.markdown()}\n## After\nKept\n"


def test_a_missing_analysis_is_bad_input(idefics3, design, tmp_path):
    with pytest.raises(BadInput, match="cannot be read"):
        write_analysis(tmp_path / "analysis.md", idefics3, design, tmp_path / "absent.md")


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markdown2html_mistune(markdown))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("value", HOSTILE)
@pytest.mark.parametrize("escape", [text, code])
def test_text_stays_text(escape, value):
    for markdown, frame in (
        (escape(value), ["p"]),
        (table(["h"], [[escape(value)]]), ["table", "thead", "tr", "th", "tbody", "tr", "td"]),
    ):
        page = Rendered(markdown)
        assert [tag for tag in page.tags if tag != "code"] == frame
        assert " ".join(value.split()) in page.text


def test_model_text_cannot_shape_the_document(idefics3):
    def tags(value):
        processor = idefics3.processor | {"settings": {value: value}, "image_tokens": {value: 1}, "prompt": value}
        analysis = replace(idefics3, processor=processor, notes=[value], source=replace(idefics3.source, given=value))
        markdown = describe(analysis) + design_for(analysis, False, value, None)._repr_markdown_()
        return [tag for tag in Rendered(markdown).tags if tag != "code"]

    assert tags(" ".join(HOSTILE) + "\n```\n") == tags("plain")
