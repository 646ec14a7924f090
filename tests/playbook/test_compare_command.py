import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from enabler_utils import BadInput, compare
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from support import altered_export, tiny
from support.command import QUICK, ROOT, enabler, idefics3, workspace

CARD = ROOT / "params" / "card-350x350.png"
STAGES = ["tokens", "processor", "vision", "placement", "lm_inputs", "logits", "generation"]


def test_the_real_fault_in_qwen2_vl_is_found_and_named(tmp_path):
    arguments = ["compare", tiny.export("qwen2_vl"), "--image", CARD, "--max-new-tokens", 3, "--output-dir", tmp_path]
    done = enabler(*arguments, "--json")
    found = json.loads(done.stdout)
    assert done.returncode == 1
    assert (found["verdict"], found["reference"], found["candidate"]) == ("diverged", "optimum", "genai")
    first = found["first_divergence"]
    assert (first["stage"], first["cause"]) == ("processor", "size_rounding")
    assert re.search("169.*144", first["observed"])
    assert [stage["stage"] for stage in found["stages"]] == STAGES

    again = enabler(*arguments)
    assert (again.returncode, again.stderr) == (1, "")  # nothing ran
    assert "size_rounding" in again.stdout

    listed = enabler("traces", "--output-dir", tmp_path).stdout.splitlines()
    sizes = [float(line.split()[0]) for line in listed[:-1]]
    assert len(sizes) >= 3 and sizes == sorted(sizes, reverse=True)
    enabler("traces", "--output-dir", tmp_path, "--prune", "--unused-for", 1)
    assert list(tmp_path.rglob("trace.json"))
    enabler("traces", "--output-dir", tmp_path, "--prune")
    assert not list(tmp_path.rglob("trace.json")) and list(tmp_path.rglob("*.html"))


def test_without_an_image_the_image_stages_do_not_apply(tmp_path):
    done = enabler("compare", idefics3(), *QUICK, "--output-dir", tmp_path, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["first_divergence"]) == (0, "match", None)
    assert [stage["verdict"] for stage in found["stages"][1:4]] == ["not_applicable"] * 3


@pytest.mark.slow
def test_transformers_stands_in_where_optimum_itself_fails(tmp_path):
    options = {"images": [CARD], "num_beams": 2, "max_new_tokens": 3, "output_dir": tmp_path}
    found = compare(tiny.checkpoint("qwen2_vl"), **options).as_dict()
    assert Path(found["report"]).is_file()
    assert (found["reference"], found["first_divergence"]["cause"]) == ("transformers", "size_rounding")
    assert any("optimum" in warning for warning in found["warnings"])


def test_a_model_that_genai_refuses_is_blocked(tmp_path):
    runners = ["--reference", "prototype", "--candidate", "genai"]
    done = enabler("compare", idefics3(), *runners, "--output-dir", tmp_path, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["first_divergence"]) == (3, "blocked", None)
    assert "idefics3" in found["blocker"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "what is <image>?"}, "placeholder"),
        ({"reference": "transformers"}, "needs a checkpoint"),
        ({"candidate": "optimum"}, "itself"),
        ({"num_beams": 0}, "num_beams"),
        ({"images": ["absent.png"]}, "absent.png"),
    ],
)
def test_bad_input_is_refused_before_a_runner_starts(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        compare(idefics3(), output_dir=tmp_path, **options)
    assert not list(tmp_path.rglob("*.log"))


def test_pictures_in_memory_count_as_their_files_do(tmp_path):
    options = {"reference": "prototype-paged", "candidate": "prototype", "max_new_tokens": 1, "output_dir": tmp_path}
    with Image.open(CARD) as image:
        found = [compare(idefics3(), images=one, **options) for one in ([CARD], [image], np.array(image))]
    assert len({one.comparison.probes[0].probe.pictures[0].digest for one in found}) == 1
    with pytest.raises(BadInput, match="uint8"):
        compare(idefics3(), images=[np.zeros((3, 8, 8))], **options)


def test_a_candidate_model_must_be_an_export_of_the_same_kind(tmp_path):
    with pytest.raises(BadInput, match="llava"):
        compare(idefics3(), output_dir=tmp_path, candidate_model=tiny.export("llava"))


def session(model, output_dir):
    return Session(parse_parameters({"model_id": model, "output_dir": output_dir}))


def test_a_model_type_cannot_leave_the_output_folder(tmp_path):
    model = shutil.copytree(idefics3(), tmp_path / "model")
    config = json.loads((model / "config.json").read_bytes())
    (model / "config.json").write_text(json.dumps(config | {"model_type": "../../escaped"}))
    found = Session(parse_parameters({"model_id": model, "output_dir": tmp_path / "a" / "out", "reference": "genai"}))
    assert found.folder.resolve() == workspace(tmp_path / "a" / "out")


def test_two_models_of_one_name_get_a_folder_each_and_none_inside_the_model(tmp_path):
    first, second = (shutil.copytree(idefics3(), tmp_path / owner / "model") for owner in "ab")
    folders = [session(model, tmp_path / "out").folder for model in (first, second, first, second)]
    assert folders[0].name == "model" and folders[0] != folders[1] and folders[:2] == folders[2:]
    with pytest.raises(BadInput, match="never written to"):
        session(first, first / "out")


def test_init_copies_the_notebooks_and_keeps_edits(tmp_path):
    enabler("init", tmp_path)
    assert len(list(tmp_path.glob("notebooks/*.ipynb"))) == 6
    (tmp_path / "params" / "smolvlm.yaml").write_text("mine")
    assert "kept" in enabler("init", tmp_path).stdout
    assert (tmp_path / "params" / "smolvlm.yaml").read_text() == "mine"


def test_a_match_on_text_warns_of_a_cast_in_the_vision_model(tmp_path):
    cast = altered_export.output_through("bf16")
    export = altered_export.with_graph(idefics3(), tmp_path / "cast", "vision_embeddings", cast)
    # No image, so the cast changes no number on any CPU.
    found = compare(export, candidate="prototype", max_new_tokens=2, output_dir=tmp_path / "out").as_dict()
    assert found["verdict"] == "match"
    (warning,) = found["warnings"]
    assert "hidden_cast" in warning and "f32->bf16" in warning
