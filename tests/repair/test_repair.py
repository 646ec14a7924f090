"""`compare --repair` on real exports."""

import json
from types import SimpleNamespace

import openvino_genai
import pytest
from benchmarks.faults import catalogue, in_files
from benchmarks.faults.commands import run_repairs
from benchmarks.faults.tampering import GENERATION, IMAGES, edit_settings

from enabler_utils import BadInput, compare, evaluate
from enabler_utils.diagnosis.hypothesis import all_causes
from enabler_utils.diagnosis.mend import callers_lines
from enabler_utils.diagnosis.mend.caller import other_back_end, resize_outside_the_graph
from enabler_utils.runners.identity import folder_digest
from enabler_utils.runners.runner import Runner
from support import altered_export, tiny
from support.bench import shared_bench
from support.command import ROOT, enabler
from support.tiny.copies import copy_of


@pytest.fixture(scope="module")
def output_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("outputs")


def with_wrong_mean(folder):
    edit_settings(folder, IMAGES, lambda old: old | {"image_mean": [0.3, 0.5, 0.6]})
    return folder


def test_the_copy_is_corrected_and_the_original_keeps_its_verdict(tmp_path, output_dir):
    """No probe shows the stop id."""
    broken = with_wrong_mean(copy_of(tiny.export("llava"), tmp_path / "broken"))
    edit_settings(broken, GENERATION, lambda old: old | {"eos_token_id": [656], "temperature": 0.3})
    before, options = folder_digest(broken), ["--output-dir", output_dir, "--max-new-tokens", 2, "--json"]
    options += ["--image", ROOT / "params/card-350x350.png", "--repair", tmp_path / "mended"]
    done = enabler("compare", tiny.export("llava"), "--candidate-model", broken, *options)
    found = json.loads(done.stdout)
    repair = found["repair"]
    assert (done.returncode, found["verdict"], folder_digest(broken)) == (1, "diverged", before)
    assert (repair["repaired"], repair["folder"], repair["python"]) == (True, str(tmp_path / "mended"), "")
    assert [change["cause"] for change in repair["changes"]] == ["normalization", None] and len(
        repair["checked_on"]
    ) == 3
    mended, sound = (
        json.loads((folder / IMAGES).read_bytes()) for folder in (tmp_path / "mended", tiny.export("llava"))
    )
    assert mended["image_mean"] == sound["image_mean"] and IMAGES in found["first_divergence"]["fix"]
    generation = json.loads((tmp_path / "mended" / GENERATION).read_bytes())
    assert (generation["eos_token_id"], generation["temperature"]) == ([655], 0.3)


@pytest.mark.slow
def test_no_repair_is_claimed_against_a_reference_that_stays_faulty(tmp_path, output_dir):
    model, candidate = (copy_of(tiny.export("llava"), tmp_path / name) for name in ("model", "candidate"))
    truncation = {"direction": "Right", "max_length": 12, "strategy": "LongestFirst", "stride": 0}
    for folder in (model, candidate):
        edit_settings(folder, "tokenizer.json", lambda old: old | {"truncation": truncation})
    asked = {"prompt": "Name a colour, and then another.", "max_new_tokens": 2, "candidate": "genai-sdpa"}
    repair = compare(model, candidate_model=candidate, output_dir=output_dir, repair=tmp_path / "new", **asked).repair
    assert (repair.repaired, repair.reference_files) == (False, ()) and str(model) in repair.left[0]


def test_a_fault_that_only_the_new_probes_show_forbids_the_claim(tmp_path, output_dir):
    """The user's request has no picture, and so passes once the penalty is gone."""
    scaled = altered_export.scaled_output(1.1)
    broken = altered_export.with_graph(tiny.export("llava"), tmp_path / "broken", "vision_embeddings", scaled)
    edit_settings(broken, "generation_config.json", lambda old: old | {"presence_penalty": -2.0})
    asked = {"prompt": "Hello", "max_new_tokens": 40, "output_dir": output_dir, "repair": tmp_path / "mended"}
    repair = compare(tiny.export("llava"), candidate_model=broken, **asked).repair
    assert [change.files for change in repair.changes] == [("generation_config.json",)]
    assert (repair.repaired, repair.verdict) == (False, "diverged") and "embedding_scale" in " ".join(repair.left)


def test_a_pass_has_nothing_to_repair(tmp_path, output_dir):
    asked = {"prompt": "Hello", "max_new_tokens": 40, "output_dir": output_dir, "repair": tmp_path / "mended"}
    result = compare(tiny.export("llava"), **asked)
    assert (result.verdict, result.record()["repair"], (tmp_path / "mended").exists()) == ("match", None, False)


def test_the_lines_of_several_mends_make_one_pipeline_that_has_them_all(monkeypatch):
    monkeypatch.setenv("VISION_PREPROCESS", "OV")
    folder = tiny.export("llava")
    case = SimpleNamespace(
        candidate=Runner("genai", folder, properties={"KV_CACHE_PRECISION": "u8"}), reference=Runner("optimum", folder)
    )
    repairs = (other_back_end, *all_causes()["runtime_setting"].repairs, resize_outside_the_graph)
    lines = callers_lines([mend for repair in repairs for mend in repair(case)])
    exec(lines, defined := {"openvino_genai": openvino_genai, "folder": folder, "device": "CPU"})
    assert defined["properties"] == {"ATTENTION_BACKEND": "SDPA", "KV_CACHE_PRECISION": "f32"}
    assert lines.index("VISION_PREPROCESS") < lines.index("VLMPipeline") == lines.rindex("VLMPipeline")


def test_what_cannot_be_done_is_refused_before_any_work(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(BadInput, match=r"mine\.txt"):
        compare(tiny.export("llava"), repair=tmp_path, output_dir=tmp_path.with_name("unused"))
    with pytest.raises(BadInput, match="repair"):
        evaluate(tiny.export("llava"), repair=tmp_path / "new")


@pytest.mark.slow
def test_the_lines_for_the_caller_give_the_reference_s_size(tmp_path, output_dir):
    from PIL import Image

    picture, defined = ROOT / "params/card-350x350.png", {}
    asked = {"images": [picture], "max_new_tokens": 2, "output_dir": output_dir, "repair": tmp_path / "mended"}
    repair = compare(tiny.export("qwen2_vl"), **asked).repair
    exec(repair.python, defined)
    assert repair.repaired and defined["prepare"](Image.open(picture)).size == (336, 336)


@pytest.mark.slow
def test_nine_in_ten_faults_in_files_are_repaired_and_none_falsely():
    with shared_bench() as bench:
        outcomes = list(
            run_repairs(bench, [*catalogue.IN_FILES, *in_files.WRITTEN_BEFORE, *in_files.WRITTEN_AFTER], seed=1)
        )
    assert not [str(one) for one in outcomes if one.is_false]
    assert sum(one.is_claimed for one in outcomes) >= 0.9 * sum(bool(one.repair) for one in outcomes), list(
        map(str, outcomes)
    )
