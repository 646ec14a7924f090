"""A matrix file as its cells, and the size of a local cluster."""

import json

import pytest

from enabler_utils.errors import BadInput
from enabler_utils.playbook.matrix.cluster import bytes_per_cell, check_address, worker_count
from enabler_utils.playbook.matrix.plan import read_matrix
from support import tiny

GB = 2**30
FILE = """\
model_id: [a/one, my modél]
candidate: [genai, genai-sdpa]
ov_config:
  - {}
  - KV_CACHE_PRECISION: u8
genai_build: [~, build]
weight_format: int8
text_prompts: [no, "1:30"]
"""


def read(folder, content, name="m.yaml", encoding="utf-8"):
    for made in ("my modél", "build"):
        (folder / made).mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode(encoding))
    return read_matrix(folder / name)


def test_each_combination_is_one_cell_with_paths_that_any_worker_finds(tmp_path):
    cells = read(tmp_path, FILE)
    assert len({cell.id for cell in cells}) == len(cells) == 16
    assert cells[0].labels == {"model_id": "a/one", "weight_format": "int8", "candidate": "genai"}
    last = cells[-1].parameters
    assert (last.model_id, last.genai_build) == (str(tmp_path / "my modél"), tmp_path / "build")
    assert (last.candidate, last.ov_config) == ("genai-sdpa", {"KV_CACHE_PRECISION": "u8"})
    assert last.text_prompts == ["no", "1:30"]
    assert last.output_dir.is_absolute()


def test_a_cell_keeps_its_id_when_the_file_moves_grows_or_is_saved_otherwise(tmp_path):
    ids = [cell.id for cell in read(tmp_path, FILE)]
    assert [cell.id for cell in read(tmp_path / "moved", FILE.replace("\n", "\r\n"), encoding="utf-16")] == ids
    assert {cell.id for cell in read(tmp_path, FILE + "device: [null, GPU]")} > set(ids)
    as_json = {"model_id": "a/one", "weight_format": "int8", "candidate": ["genai"], "ov_config": [None]}
    assert [cell.id for cell in read(tmp_path, json.dumps(as_json), "m.json")] == ids[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("candidate: [genai]", "No model was given"),
        ("model_id: []", "model_id is an empty list"),
        ("model_id: [a/b, a/b]", "lists a/b twice"),
        ("model_id: [[a/b]]", "model_id cannot be"),
        ("model_id: a/b\ncandidates: [genai]", "Did you mean 'candidate'"),
        ("model_id: a/b\ncandidate: [genai, genia]", r"Did you mean 'genai'\? \(In the cell a/b, genia"),
        ("model_id: a/b\ncandidate: genai, genai-sdpa", r"candidate: \[genai, genai-sdpa\]"),
        ("model_id: a/b\nmax_new_tokens: [4, 8]", "max_new_tokens cannot be a list"),
        ("model_id: a/b\ngenai_build: [build, absent]", "absent, which does not exist"),
        ("model_id: a/b\nboth_back_ends: true", "List both as candidates"),
        ("model_id: a/b\ndataset: m.yaml\nprobes: full", "runs no probes"),
        ("model_id: a/b\ndataset: m.yaml\nexplain_loss: true", "does not take explain_loss"),
        ("model_id: a/b\nprobes: survey\nmax_new_tokens: 64", "would not use max_new_tokens"),
        (f"model_id: {[f'a/{n}' for n in range(501)]}\ndevice: [CPU, GPU]", "1,002 cells"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("address", ["", "8786", "127.0.0.1", "http://127.0.0.1:8787/status"])
def test_what_is_no_scheduler_s_address_is_refused(address):
    with pytest.raises(BadInput, match="tcp://HOST:8786"):
        check_address(address)


def test_workers_are_as_many_as_memory_cores_and_cells_allow(tmp_path):
    assert [worker_count(9, 8, free * GB, 5 * GB) for free in (1, 9, 16, 500)] == [1, 1, 3, 8]
    assert worker_count(2, 8, 500 * GB, GB) == 2
    model = tiny.checkpoint("llava")
    cells = read(tmp_path, f"model_id: [./absent, '{model}']")
    assert bytes_per_cell(cells) - bytes_per_cell(cells[:1]) == 2 * (model / "model.safetensors").stat().st_size
