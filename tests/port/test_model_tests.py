import ast
from pathlib import Path
from types import SimpleNamespace

import pytest

from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.coverage import parameters_of_tests
from enabler_utils.port.model_tests import IMAGE_TEST, TEXT_TEST, write_model_tests
from enabler_utils.port.pytest_run import run_pytest
from enabler_utils.probes.images import PHOTO


@pytest.mark.slow
def test_written_tests_pass_on_a_right_candidate(idefics3, out):
    run = run_pytest(write_model_tests(idefics3.folder, out, candidate="prototype"), out)
    assert (run.passed, run.summary) == (True, "4 passed"), run.problems


def test_written_tests_fail_on_a_wrong_candidate(idefics3, variant, out):
    wrong = variant(idefics3).folder
    (wrong / "chat_template.jinja").write_text(idefics3.chat_template.replace("Assistant:", "Assistant: "))
    text, image = write_model_tests(idefics3.folder, out, candidate="prototype", candidate_model=wrong)
    cases = [
        Path(f"{text}::test_text_agrees_with_the_reference[question]"),
        Path(f"{image}::test_image_and_text_agree_with_the_reference[one_image]"),
    ]
    run = run_pytest(cases, out)
    assert (run.passed, run.summary) == (False, "2 failed")
    assert run.problems[0].startswith("2 of 2 tests failed.") and ": Diverged at tokens (" in run.problems[0]
    assert "\nCause: " in run.facts()["Failure 1"] and "\nFix: " in run.facts()["Failure 1"]
    assert "{'verdict'" not in run.problems[0] and run.problems[0].endswith(f"Log: {run.log}")


@pytest.mark.parametrize("needs_picture", [False, True])
def test_text_prompts_come_with_a_picture_only_for_a_model_that_needs_one(needs_picture, out):
    text, _ = write_model_tests(out / "twin", out, needs_picture=needs_picture)
    names, asked = {"__file__": text}, []
    exec(text.read_text(encoding="utf-8"), names)
    names["compare"] = lambda model, **given: asked.append(given) or SimpleNamespace(verdict="match")
    for case in names["PROMPTS"]:
        names["test_text_agrees_with_the_reference"](case)
    assert [one["prompt"] for one in asked] == list(names["PROMPTS"].values())
    assert [one.get("images", []) for one in asked] == [[PHOTO] * needs_picture] * 2


def test_values_stay_values_and_edits_are_kept(out):
    text = "'\"\\\n{{ é }}"
    write_model_tests(out / "twin", out, device=text, family_file=None)
    source = (out / TEXT_TEST).read_text(encoding="utf-8")
    assert text in [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    assert "MODEL = HERE / 'twin'" in source
    assert "family_file" not in source

    (out / TEXT_TEST).write_text(edited := source.replace("France", "Peru"), encoding="utf-8")
    write_model_tests(out / "twin", out, device="GPU")
    assert (out / TEXT_TEST).read_text(encoding="utf-8") == edited
    assert "'GPU'" in (out / IMAGE_TEST).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("candidate", "text", "is_passed_on"),
    [("genai", "", False), ("genai", "TENSOR_RULES = []", True), ("prototype", "", True)],
)
def test_step_4_writes_parameters_that_compare_takes(candidate, text, is_passed_on, checkout, idefics3, out, tmp_path):
    (file := tmp_path / "mine.py").write_text(text)
    given = {"model_id": idefics3.folder, "output_dir": out, "family_file": file, "genai_checkout": checkout.root}
    session = Session(parse_parameters({**given, "candidate": candidate}))
    written, _ = write_model_tests(idefics3.folder, out, **parameters_of_tests(session))
    names = {"__file__": out / TEXT_TEST}
    exec(written.read_text(encoding="utf-8"), names)
    parameters = parse_parameters({"model_id": names["MODEL"], **names["PARAMETERS"]})
    assert (parameters.candidate, parameters.family_file) == (candidate, file if is_passed_on else None)


def test_written_tests_keep_what_the_user_accepted_and_set(idefics3, out):
    accepted = {"*": {"stage": "processor", "cause": "resize_filter", "reason": "It's measured"}}
    chosen = {"accepted_differences": accepted, "ov_config": {"NUM_STREAMS": "1"}, "candidate": "prototype"}
    session = Session(parse_parameters({"model_id": idefics3.folder, "output_dir": out, **chosen}))
    written, _ = write_model_tests(idefics3.folder, out, **parameters_of_tests(session))
    exec(written.read_text(encoding="utf-8"), names := {"__file__": out / TEXT_TEST})
    assert names["PARAMETERS"].items() >= chosen.items()
