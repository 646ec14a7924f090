"""The notebooks, through papermill, on real exports."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import standing
from support import tiny
from support.command import QUICK, ROOT, checkpoint, enabler, idefics3, workspace, write_family

HOSTILE = "<script>alert(1)</script> $x^{$ {{7*7}} '\"\\ `id` 你好 مرحبا"
SECRET = "hf_" + "s3cret" * 6


def papermill(notebook, cwd, *parameters):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks" / notebook, "out.ipynb", *parameters]
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8")


def page(output_dir, name):
    return (workspace(output_dir) / name).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """All five steps on a checkpoint, with spaces, accents and braces in every path."""
    folder = tmp_path_factory.mktemp("run") / "mon dossier é {x}"
    model = shutil.copytree(tiny.checkpoint("idefics3"), folder / "mon modèle")
    shutil.copy(ROOT / "params" / "card-350x350.png", folder / "une image é.png")
    values = {"model_id": str(model), "output_dir": str(folder / "out"), "max_new_tokens": 3, "text_prompts": [HOSTILE]}
    values |= {"images": [str(folder / "une image é.png")], "image_prompts": [HOSTILE]}
    (folder / "p.json").write_text(json.dumps(values))
    before = sorted(model.iterdir())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_TOKEN", SECRET)
        done = enabler("run", "--params", folder / "p.json")
    assert done.returncode == 0, done.stderr
    assert sorted(model.iterdir()) == before
    return folder, values, done


def test_all_five_steps_pass_on_the_prototype(finished):
    folder, _, done = finished
    out = folder / "out"
    assert done.stdout.startswith("prototype verified, GenAI port pending")
    assert "The weights are random" in page(out, "index.html")
    assert workspace(out).parent.name == "idefics3"
    assert [checkpoint(out, step)["status"] for step in range(1, 6)] == ["passed"] * 5
    pairs = {(c["reference"], c["candidate"]): c for c in checkpoint(out, 3)["comparisons"]}
    assert set(pairs) == {("transformers", "optimum"), ("optimum", "prototype")}
    for comparison in pairs.values():
        assert [stage["verdict"] for stage in comparison["stages"]] == ["match"] * 7
        assert len(comparison["probes"]) == 3
    assert "## GenAI Enablement Design" in page(out, "analysis.md")
    assert "Unsupported" in page(out, "analysis.md")


def test_reports_are_offline_and_text_stays_text(finished):
    out = finished[0] / "out"
    reports = list(workspace(out).glob("*.html"))
    assert len(reports) == 7  # five steps, the index and the analysis
    for report in reports:
        content = report.read_text(encoding="utf-8")
        assert "<script>alert" not in content
        assert not re.search(r"""(src|<link[^>]*href)=["']?https?:""", content)
    assert "&lt;script&gt;alert(1)" in page(out, "03_image_text.html")
    assert page(out, "03_image_text.html").count("data:image/") >= 6
    written = [path for path in out.rglob("*") if path.suffix in (".html", ".ipynb", ".log", ".json", ".md", ".py")]
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def test_a_second_run_does_nothing(finished):
    done = enabler("run", "--params", finished[0] / "p.json")
    assert (done.returncode, done.stderr.count("is up to date")) == (0, 5)


def stale_steps(values, **changes):
    session = Session(parse_parameters(values | changes))
    return [step for step in range(1, 6) if standing(session, step).state != "passed"]


def test_a_change_makes_stale_just_the_steps_that_depend_on_it(finished, tmp_path):
    folder, values, _ = finished
    assert stale_steps(values, probe_timeout=5) == []
    assert stale_steps(values, image_prompts=["other"]) == [3, 4, 5]
    assert stale_steps(values, max_new_tokens=4) == [2, 3, 4, 5]
    assert stale_steps(values, family_file=write_family(tmp_path / "f.py")) == [2, 3, 4, 5]
    assert stale_steps(values, weight_format="int8") == [1, 2, 3, 4, 5]
    out = workspace(folder / "out")
    for path, expected in (
        (folder / "une image é.png", [3, 4, 5]),
        (folder / "mon modèle" / "preprocessor_config.json", [1, 2, 3, 4, 5]),
        (out / "export-fp32" / "openvino_language_model.bin", [1, 2, 3, 4, 5]),
        (out / "test_text_only_compare.py", [4, 5]),
    ):
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        try:
            assert stale_steps(values) == expected, path
        finally:
            path.write_bytes(content)


def test_a_wrong_candidate_fails_its_gate_and_blocks_the_next_step(tmp_path):
    out, family = tmp_path / "out", write_family(tmp_path / "family" / "f.py", text="embeds = embeds[..., ::-1].copy()")
    arguments = ["run", idefics3(), "--output-dir", out, "-p", "family_file", family, "-p", "max_new_tokens", 3]

    done = enabler(*arguments, "--steps", "3")
    assert done.returncode == 1
    assert "Step 2 (Text only) failed" in done.stderr and "blocks step 3" in done.stderr
    assert (checkpoint(out, 2)["status"], checkpoint(out, 3)) == ("failed", None)
    assert "data:image/" in page(out, "02_text_only.html") and "logit gap" in page(out, "02_text_only.html")
    assert "diverged" in page(out, "index.html")

    # Once the family is mended, only the candidate runs again.
    write_family(family)
    done = enabler(*arguments, "--steps", "2")
    assert (done.returncode, "prototype: text-1" in done.stderr, "optimum:" in done.stderr) == (0, True, False)


def test_ignored_gates_let_a_step_run_and_its_report_says_so(tmp_path):
    out, family = tmp_path / "out", write_family(tmp_path / "family" / "f.py", text="embeds = embeds * 1.001")
    chosen = ["-p", "family_file", family, "-p", "ignore_gates", "true", "-p", "max_new_tokens", 2]
    known = {"stage": "lm_inputs", "cause": "embedding_scale", "reason": "known"}
    accepted = json.dumps({"image-1": known, "image-2": known | {"stage": "logits"}, "image-3": "an old entry"})
    done = enabler(
        "run", idefics3(), "--output-dir", out, "--steps", "3", *chosen, "-p", "accepted_differences", accepted
    )
    assert done.returncode == 1
    third = checkpoint(out, 3)
    assert "Ignored gate: Step 2" in page(out, "03_image_text.html") and "ignore_gates" in page(out, "index.html")
    probes = third["comparisons"][0]["probes"]
    assert [probe["accepted"] for probe in probes] == ["known", None, None]
    assert (
        json.loads(probes[2]["to_accept"])["image-3"].items() > {"stage": "lm_inputs", "cause": known["cause"]}.items()
    )
    assert any(json.dumps({"image-3": known | {"reason": "an old entry"}}) in text for text in third["warnings"])
    assert any("transformers against optimum was not run" in warning for warning in third["warnings"])


def test_papermill_alone_runs_step_3_on_a_new_model_from_any_folder(tmp_path):
    parameters = ["-p", "model_id", tiny.export("llava"), "-p", "output_dir", "here", "-p", "max_new_tokens", 2]
    done = papermill("03_image_text.ipynb", tmp_path, *parameters, "-p", "twin", "false")
    assert done.returncode == 0, done.stderr
    assert "no probe had a chat or two pictures" in page(tmp_path / "here", "index.html")
    assert (workspace(tmp_path / "here") / checkpoint(tmp_path / "here", 3)["report"]).is_file()


def test_papermill_refuses_a_mistyped_parameter(tmp_path):
    done = papermill("01_design.ipynb", tmp_path, "-p", "modelid", "x")
    assert done.returncode != 0 and "Did you mean 'model_id'" in done.stderr
    assert not (tmp_path / "outputs").exists()


def test_an_unreadable_image_stops_the_run_before_any_step(tmp_path):
    (tmp_path / "a.jpg").write_text("no image")
    done = enabler("run", idefics3(), *QUICK, "-p", "images", tmp_path / "a.jpg", "--output-dir", tmp_path / "out")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "a.jpg cannot be read" in done.stderr
