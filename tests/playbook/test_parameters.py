import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from enabler_utils.errors import BadInput
from enabler_utils.playbook.notebook import Beginning
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import Parameters, parse_parameters
from support.command import ROOT, enabler

PLAIN = "model_id: a/b\ntwin: true\nmax_new_tokens: 8\nimages: [pics/é 1.png]\ntext_prompts: [no, 010, 1:30, 你好]\n"
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def load(tmp_path, content, name="p.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_parameters(read_parameter_file(tmp_path / name))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-le"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("true", '"True"').replace(": 8", ": '8'"),
        PLAIN.replace("pics/", "pics\\"),
        PLAIN + "family_file:\ncandidate_model: None\n",
    ],
    ids=["plain", "bom", "utf-16", "utf-16-no-bom", "crlf", "quoted", "backslash", "empty"],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, content):
    parameters = load(tmp_path, content)
    assert (parameters.twin, parameters.max_new_tokens, parameters.family_file) == (True, 8, None)
    assert parameters.images == [tmp_path / "pics" / "é 1.png"]
    assert parameters.text_prompts == ["no", "010", "1:30", "你好"]


def test_a_model_folder_beside_the_file_is_found_from_anywhere(tmp_path):
    (tmp_path / "model").mkdir()
    assert load(tmp_path, '{\n\t"model_id": "model"}', "p.json").model_id == str(tmp_path / "model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model_id: a\nmodel_id: b", "'model_id' stands twice"),
        ("model_id: a\nmax_new_token: 3", "Did you mean 'max_new_tokens'"),
        ("model_id: a\ncandidate: gen-ai", "Did you mean 'genai'"),
        ("model_id: a\ntwin: maybe", "true or false"),
        ("model_id: a\nmax_new_tokens: 0", "max_new_tokens cannot be '0'"),
        ("model_id: a\nimages: ['C:\\pics\\a.png']", "Windows path"),
        ('model_id: a\nimages: ["pics\\new.png"]', "control character"),
        ('model_id: "C:\\Users\\me"', "escape sequence"),
        ("model_id: café".encode("cp1252"), "'utf-8' codec can't decode"),
        ("model_id: a\ntext_prompts:\n- Answer: yes", "quote a text"),
        ("model_id: " + "[" * 500 + "]" * 500, "nested deeper"),
        ("#" * (5 << 20), "over the limit"),
        ("model_id: a\ntext_prompts: [" + "a," * 1001 + "]", "at most 1000"),
        ("model_id: a\naccepted_differences: {image-1: ' '}", "give a reason"),
        ("model_id: a\naccepted_differences: {size-sweep: {only: [1x70]}}", "no valid 'reason'. Write {only:"),
        ("model_id: a\nimages: [a, b]\nimage_prompts: [a, b, c]", "as many of each"),
        ("model_id: a\napply_patch: yes", "genai_checkout"),
        ("model_id: a\nimages: https://example.com/a.png", "'https://example.com/a.png': it is a URL"),
        ("model_id: a\nov_config: KV_CACHE_PRECISION=u8", "not valid JSON"),
        ("model_id: a\nov_config: [u8]", "map OpenVINO's property names"),
        ("model_id: a\nov_config: {ATTENTION_BACKEND: SDPA}", "genai-sdpa is SDPA"),
        ("model_id: a\ncandidate: transformers\ndevice: GPU", "runs in PyTorch"),
        ("model_id: a\nmin_top1_agreement: 95", "less than 1"),
        ("- a", "name: value"),
        ("twin: true", "No model"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, content)


def test_ov_config_means_the_same_in_yaml_and_json(tmp_path):
    given = '{"DYNAMIC_QUANTIZATION_GROUP_SIZE": 32, "ENABLE_MMAP": false, "MAX_PROMPT_LEN": 2048}'
    meant = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "32", "ENABLE_MMAP": "NO", "MAX_PROMPT_LEN": 2048}
    assert parse_parameters({"model_id": "a", "ov_config": given}).ov_config == meant
    assert load(tmp_path, f"model_id: a\nov_config: {given}").ov_config == meant


def test_a_yaml_tag_builds_no_object(tmp_path):
    with pytest.raises(BadInput, match="model_id"):
        load(tmp_path, f"model_id: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


def test_papermill_strings_become_their_types():
    given = {"model_id": 7, "twin": "false", "images": '["a.png", "b.png"]', "text_prompts": "[INST] hi"}
    parameters = parse_parameters(given)
    assert (parameters.model_id, parameters.twin, parameters.text_prompts) == ("7", False, ["[INST] hi"])
    assert parameters.images == [Path.cwd() / "a.png", Path.cwd() / "b.png"]


@pytest.mark.parametrize("prompt", ["[10, 20, 300, 400]", "[[1, 2], [3, 4]]", '["cat", "dog"]', '[{"a": 1}]'])
@pytest.mark.parametrize("name", ["p.yaml", "p.json"])
def test_a_quoted_prompt_in_a_file_is_one_prompt(tmp_path, prompt, name):
    parameters = load(tmp_path, json.dumps({"model_id": "a", "image_prompts": prompt, "text_prompts": prompt}), name)
    assert parameters.image_prompts == parameters.text_prompts == [prompt]


def test_a_box_on_a_command_line_is_one_prompt():
    assert parse_parameters({"model_id": "a", "image_prompts": "[10, 20]"}).image_prompts == ["[10, 20]"]


def test_a_revision_keeps_its_spelling(tmp_path):
    assert load(tmp_path, "model_id: a\nrevision: 1.10").revision == "1.10"
    assert parse_parameters({"model_id": "a", "revision": 1234567}).revision == "1234567"
    with pytest.raises(BadInput, match="read as a number"):
        parse_parameters({"model_id": "a", "revision": 1.10})


def test_a_mistyped_name_in_a_parameters_cell_counts_until_it_is_corrected():
    wrong, right = "# Parameters: ours\nmodel_id = 'a'\ntwn = True", "# Parameters: ours\nmodel_id = 'a'"
    with pytest.raises(BadInput, match="Did you mean 'twin'"):
        Beginning({"In": [wrong], "model_id": "a", "twn": True})
    assert Beginning({"In": [wrong, right], "model_id": "a", "twn": True}).parameters.model_id == "a"
    with pytest.raises(BadInput, match="'model_id'"):  # in the cell that papermill injects
        Beginning({"In": [right, "# Parameters\nmodelid = 'b'"], "model_id": "a", "modelid": "b"})
    with pytest.raises(BadInput, match="did not run"):
        Beginning({"In": [right, right + "'"], "model_id": "a"})


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_declares_its_parameters_with_their_defaults(path):
    cells = nbformat.read(path, 4).cells
    (source,) = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    declared = {}
    exec(source, {}, declared)
    assert parse_parameters(declared) == parse_parameters({"model_id": declared["model_id"]})
    assert not any(cell.get("outputs") for cell in cells)


def test_every_parameter_is_described():
    assert [name for name, field in Parameters.model_fields.items() if not field.description] == []


@pytest.mark.parametrize("path", sorted((ROOT / "params").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_files_are_valid(path):
    assert all(image.is_file() for image in parse_parameters(read_parameter_file(path)).images)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["run", "m", "-p", "twn", "1"], ["compare", "m", "--candidate", "x"]]
)
def test_help_and_parameter_errors_load_no_heavy_library(arguments):
    script = "import sys, json, enabler_utils.cli as c\ntry: c.main()\nfinally: print(json.dumps(list(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    loaded = set(json.loads(done.stdout.splitlines()[-1]))
    assert done.returncode == (0 if arguments == ["--help"] else 2)
    assert not loaded & {"torch", "transformers", "openvino", "matplotlib", "papermill", "IPython"}


@pytest.mark.parametrize("steps", ["3-1", "1-9"])
def test_bad_steps_are_refused(steps):
    done = enabler("run", "m", "--steps", steps)
    assert (done.returncode, "--steps" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [("twin", "weight_format", "int4"), ("export", "device", "GPU"), ("new-family", "probes", "full")],
)
def test_a_command_that_writes_one_thing_refuses_what_it_does_not_read(tmp_path, command, name, value):
    done = enabler(command, tmp_path / "absent", tmp_path / "target", "-p", name, value)
    assert (done.returncode, f"does not read {name}" in done.stderr) == (2, True)
