import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.prototype import VLMPipeline
from enabler_utils.prototype.family_files import relative_of, starter_code
from support import tiny
from support.prototype import Candidate, assert_same_answer, candidate, linked_copy, picture, reference, tag

A, B = picture(90, 300), picture(131, 57)
HEADER = """\
import numpy as np
from enabler_utils.prototype.families.idefics3 import Idefics3InputsEmbedder
from enabler_utils.prototype.inputs import SetOnce, Zero
class Mine(Idefics3InputsEmbedder):
"""


def family_file(tmp_path, body):
    path = tmp_path / "my famíly.py"
    path.write_text(HEADER + textwrap.indent(body, "    "), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("prompt", "images"),
    [("Only text.", []), (f"{tag(0)}What?", [A]), (f"{tag(0)}What?", [B]), (f"{tag(0)} or {tag(1)}?", [A, B])],
)
def test_mistral3_equals_transformers(prompt, images):
    assert_same_answer("mistral3", prompt, images)


@pytest.mark.parametrize(("query", "pages"), [(" OCR: ", [A]), (" OCR across multi pages: ", [A, B])])
def test_got_ocr2_equals_transformers_on_the_prompt_that_its_processor_writes(query, pages):
    ours, theirs = candidate("got_ocr2"), reference("got_ocr2")
    options = {"multi_page": len(pages) > 1, "return_token_type_ids": False, "return_tensors": "pt"}
    inputs = theirs.processor([Image.fromarray(page) for page in pages], **options)
    result = ours.generate(query, pages)
    assert ours.fed_ids() == inputs["input_ids"][0].tolist()
    ours.assert_matches(result, theirs.generate_from(inputs))


@pytest.mark.parametrize("prompt", ["Only text.", f"{tag(0)}What?", f"{tag(0)} or {tag(1)}?"])
def test_llama4_equals_transformers(prompt):
    # Whole tiles or less, where no resize rounds otherwise than torchvision's.
    assert_same_answer("llama4", prompt, [picture(56, 56), picture(40, 56)][: prompt.count("<ov_")])


def test_a_relative_that_blocks_cannot_say_starts_from_a_copy_that_runs_unedited(tmp_path):
    export = tiny.export("mllama")
    folder = linked_copy(export, tmp_path / "model", without=["config.json"])
    config = (export / "config.json").read_text().replace('"model_type": "mllama"', '"model_type": "newcomer"')
    (folder / "config.json").write_text(config)
    with pytest.raises(Blocked, match="enabler new-family"):
        VLMPipeline(folder)
    assert relative_of(ModelFiles(tiny.export("llava"))) is None
    (starter := tmp_path / "newcomer.py").write_text(starter_code(relative_of(ModelFiles(folder))))
    expected = candidate("mllama").generate("What?", [A]).token_ids
    assert Candidate(folder, family_file=starter).generate("What?", [A]).token_ids == expected


@pytest.mark.parametrize("family", ["llava", "gemma3"])
def test_the_guides_examples_equal_transformers(family, tmp_path):
    guide = (Path(__file__).parents[2] / "docs/adding-a-family.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(guide.split(f"# {family}.py\n")[1].split("```")[0], encoding="utf-8")
    for backend in ("stateful", "paged"):
        ours = Candidate(tiny.export(family), family_file=tmp_path / "mine.py", backend=backend)
        result, expected = ours.generate("What?", [A]), reference(family).generate(f"{tag(0)}What?", [A])
        assert result.token_ids == [expected[0]]
        if backend == "stateful":
            ours.assert_matches(result, expected)


def test_a_family_that_embeds_tokens_its_own_way_is_obeyed_under_paged_attention(tmp_path):
    path = family_file(tmp_path, "def embed_tokens(self, ids): return -super().embed_tokens(ids)")
    stateful, paged = (
        Candidate(tiny.export("idefics3"), family_file=path, backend=name).generate("What?", [A]).token_ids
        for name in ("stateful", "paged")
    )
    assert paged == stateful != candidate("idefics3").generate("What?", [A]).token_ids


@pytest.mark.parametrize("backend", ["stateful", "paged"])
def test_positions_with_rows_on_their_second_axis_follow_batches_and_beams(backend, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "from enabler_utils.prototype.inputs import Increment\n"
        "from enabler_utils.prototype.inputs_embedder import InputsEmbedder\n"
        "class TextOnlyQwen(InputsEmbedder):\n"
        "    def get_language_model_inputs(self, prompt):\n"
        "        named = super().get_language_model_inputs(prompt)\n"
        "        positions = np.stack([named['position_ids'].value] * 3)\n"
        "        return {**named, 'position_ids': Increment(positions, batch_axis=1)}\n"
    )
    prompts = ["Hi", "A rather longer question?"]
    ours = Candidate(tiny.export("qwen2_vl"), family_file=tmp_path / "mine.py", backend=backend)
    expected = [reference("qwen2_vl").generate(prompt, num_beams=2)[0] for prompt in prompts]
    assert ours.generate(prompts, num_beams=2).token_ids == expected


def test_an_edit_takes_effect_at_once(tmp_path):
    for scale in (1, 2):
        path = family_file(tmp_path, f"def embed_tokens(self, ids): return super().embed_tokens(ids) * 0 + {scale}")
        ours = Candidate(tiny.export("idefics3"), family_file=path)
        ours.generate("Hi", max_new_tokens=2)
        assert np.unique(np.concatenate(ours.seen["language.in.inputs_embeds"], axis=1)) == [scale]


INPUTS = "def get_language_model_inputs(self, prompt):\n    named = super().get_language_model_inputs(prompt)\n"


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("def broken(:", BadInput, "line 5: SyntaxError"),
        ("import no_such_module", BadInput, "line 5: ModuleNotFoundError"),
        ("def tokenize(self, prompt):\n    return self.files.config['absent']", BadInput, "line 6: KeyError: 'absent'"),
        ("def expand_image(self, image): pass", BadInput, "family file .* TypeError"),
        ("pass\n\bclass Second(Idefics3InputsEmbedder): pass", BadInput, "one subclass .* Mine, Second"),
        ("def expand_image(self, image): return self.image_token * 135", Blocked, "135 image placeholders.* 144 rows"),
        (INPUTS + "    return {**named, 'position_id': SetOnce(np.ones(1))}", BadInput, "lacks.*'position_ids'"),
        (INPUTS + "    del named['position_ids']\n    return named", BadInput, "Nobody supplies 'position_ids'"),
        (INPUTS + "    return {**named, 'position_ids': np.ones(1)}", BadInput, "'position_ids' declares no rule"),
        (INPUTS + "    return {**named, 'inputs_embeds': Zero(np.ones(3))}", Blocked, r"inputs_embeds \[3\]"),
    ],
)
def test_a_broken_family_file_gets_a_clear_error(tmp_path, body, kind, message):
    path = family_file(tmp_path, body)
    path.write_text(path.read_text("utf-8").replace("    \b", ""), "utf-8")
    with pytest.raises(kind, match=message):
        VLMPipeline(tiny.export("idefics3"), family_file=path).generate("Hi", [A], max_new_tokens=1)


def test_a_missing_or_empty_family_file_is_named(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        VLMPipeline(tiny.export("idefics3"), family_file=tmp_path / "mine.py")
    (tmp_path / "mine.py").touch()
    with pytest.raises(BadInput, match="It has: none"):
        VLMPipeline(tiny.export("idefics3"), family_file=tmp_path / "mine.py")


def test_only_a_family_with_a_prototype_has_one():
    assert family_of("smolvlm").has("prototype")
    assert not any(family_of(name).has("prototype") for name in ["llava", "qwen2_vl", "__init__", "../pipeline", ""])


def test_the_prototype_imports_no_reference_library_and_family_lookup_no_openvino():
    script = """
        import sys
        from pathlib import Path
        import numpy
        from enabler_utils.models.files import ModelFiles
        from enabler_utils.prototype.family_files import relative_of

        relative_of(ModelFiles(Path(sys.argv[1])))
        assert not {"openvino", "openvino_genai"} & sys.modules.keys()
        from enabler_utils.prototype import VLMPipeline

        for folder in sys.argv[1:]:
            for backend in ("stateful", "paged"):
                VLMPipeline(folder, backend=backend).generate("Hi", [numpy.ones((9, 90, 3), "uint8")], max_new_tokens=2)
        assert not {"torch", "transformers", "optimum"} & sys.modules.keys()
    """
    arguments = [tiny.export("idefics3"), tiny.export("mllama")]
    subprocess.run([sys.executable, "-c", textwrap.dedent(script), *arguments], check=True)
