"""Which reference a probe of the full suite is held against."""

from pathlib import Path

import pytest

from enabler_utils.playbook.pairing import pairs_for
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.steps.coverage import CoverageStep
from enabler_utils.port.pytest_run import run_pytest
from enabler_utils.probes.suite import full_suite
from support import tiny


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    chosen = {"model_id": tiny.checkpoint("mistral3"), "output_dir": tmp_path_factory.mktemp("out")}
    with (opened := Session(parse_parameters(chosen))).bench:
        yield opened


def test_a_probe_that_optimum_cannot_run_moves_to_transformers(session):
    # The second follows a failed inference, which must not make it fail too.
    names = ["two-images-equal", "text-before-image"]
    probes = [probe for probe in full_suite(session.export, 2) if probe.name in names]
    assert [probe.name for probe in probes] == names
    runs, warnings = pairs_for(Plan(session, also=also(Also.EXPORT)), session, probes)
    held = {ref.name: [probe.name for probe in some] for _, ref, other, some in runs if other == session.candidate}
    assert held == {"optimum": names[1:], "transformers": names[:1]}
    assert ["two-images-equal" in warning for warning in warnings] == [True]


def test_a_sliver_that_transformers_cannot_run_leaves_only_the_export_unchecked(session):
    probes = [probe for probe in full_suite(session.export, 2) if probe.name in ("tiny-1x1", "tiny-64x3")]
    runs, [warning] = pairs_for(Plan(session, also=also(Also.EXPORT)), session, probes)
    held = {ref.name: [probe.name for probe in some] for _, ref, _, some in runs}
    assert held == {"transformers": ["tiny-64x3"], "optimum": ["tiny-1x1", "tiny-64x3"]}
    assert "tiny-1x1" in warning and "split_with_sizes" in warning


@pytest.mark.slow
def test_the_tests_of_step_4_pass_on_a_case_that_optimum_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setattr("enabler_utils.playbook.steps.step.pass_gates", lambda *_: [])  # steps 1 to 3 take a minute
    step = CoverageStep(parse_parameters({"model_id": str(tiny.checkpoint("mistral3")), "output_dir": tmp_path}))
    _, image = step.write_tests(step.choose_tiny_model())
    run = run_pytest([Path(f"{image}::test_image_and_text_agree_with_the_reference[two_images]")], step.session.folder)
    assert run.passed, run.problems
