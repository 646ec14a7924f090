from dataclasses import replace

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.diff_check import check_diff
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.suite import NotRun, run_upstream_tests, suite_patch
from enabler_utils.port.suite_entry import suite_entry
from enabler_utils.runners.genai_build import GenAIBuild
from support import tiny
from support.mini_genai import FILES, SUITE, TABLE, WORKFLOWS, edit, git, snapshot

HOSTED = "optimum-intel-internal-testing/tiny-random-plum"


@pytest.fixture
def entry(idefics3):
    found = suite_entry(idefics3, hub_id="orchard/Plum-8B", hosted_id=HOSTED, transformers_version="4.57.6")
    return replace(found, window=SpecifierSet(">=4.46,<=4.57.6"))


def run_suite(checkout, version):
    """The names that the patched suite defines under one version of transformers."""
    names = {"is_transformers_version": lambda comparison, bound: version in SpecifierSet(comparison + bound)}
    exec(checkout.read(SUITE).replace("from versions import", "#"), names)
    return names


def test_suite_gains_id_tag_resolution_and_skip(checkout, entry, out):
    before = snapshot(checkout)
    patch = suite_patch(checkout, entry, out)
    assert (patch.passed, patch.state) == (True, "pending")
    assert snapshot(checkout) == before
    git(checkout.root, "apply", patch.path)

    suite = run_suite(checkout, "4.57.6")
    assert suite["MODEL_IDS"] == ["orchard/tiny-apple", HOSTED]
    assert suite["IMAGE_TAG_GENERATOR_BY_MODEL"][HOSTED](0) == "<image>"
    assert suite["RESOLUTION_BY_MODEL"][HOSTED] == 64
    assert suite["VIDEO_TAG_GENERATOR_BY_MODEL"] == {}
    suite["_maybe_skip_unsupported_model_export"](HOSTED)
    with pytest.raises(pytest.skip.Exception):
        run_suite(checkout, "4.45.0")["_maybe_skip_unsupported_model_export"](HOSTED)
    assert "  },\n  {\n    architecture: 'Idefics3ForConditionalGeneration'," in checkout.read(TABLE)
    assert "links: ['https://huggingface.co/orchard/Plum-8B']" in checkout.read(TABLE)


def test_each_workflow_gains_one_pinned_job_and_shared_pins_stay(checkout, entry, out):
    patch = suite_patch(checkout, entry, out, apply=True)
    assert set(patch.files) >= {SUITE, TABLE, *WORKFLOWS}
    for path in WORKFLOWS:
        jobs = yaml.safe_load(checkout.read(path))
        added = jobs.pop(2)
        assert jobs == yaml.safe_load(FILES[path])
        assert "transformers==4.57.6\n" in added["cmd"]
        assert added["cmd"].endswith('cache_dir=/mount/cache/ -k "tiny-random-plum"')
    before = snapshot(checkout)
    assert suite_patch(checkout, entry, out, apply=True).passed
    assert snapshot(checkout) == before


def test_model_that_fits_the_shared_pin_needs_no_job(checkout, entry, out):
    patch = suite_patch(checkout, replace(entry, window=SpecifierSet(">=4.46")), out, apply=True)
    assert patch.passed
    assert set(patch.files) & {SUITE, TABLE, *WORKFLOWS} == {SUITE, TABLE}
    assert HOSTED in run_suite(checkout, "5.0.0")["MODEL_IDS"]


@pytest.mark.parametrize(("old", "new"), [("==4.57.6", "==4.40.0"), ('-k "tiny-random-plum"', '-k "not plum"')])
def test_silently_skipped_test_is_flagged(old, new, checkout, entry, out):
    suite_patch(checkout, entry, out, apply=True)
    edit(checkout, WORKFLOWS[2], old, new)
    (problem,) = suite_patch(checkout, entry, out, apply=True).problems
    assert "On windows" in problem
    assert new in checkout.read(WORKFLOWS[2])


def test_video_model_gains_a_video_tag(checkout, out):
    files = ModelFiles(tiny.checkpoint("qwen2_vl"))
    suite_patch(
        checkout, suite_entry(files, hub_id="", hosted_id=HOSTED, transformers_version="4.57.6"), out, apply=True
    )
    suite = run_suite(checkout, "4.57.6")
    assert suite["VIDEO_MODEL_IDS"] == [HOSTED]
    assert suite["VIDEO_TAG_GENERATOR_BY_MODEL"][HOSTED](0) == "<|vision_start|><|video_pad|><|vision_end|>"


def test_no_id_is_invented_and_a_hosted_one_takes_over(checkout, entry, out):
    assert SUITE not in suite_patch(checkout, replace(entry, hub_id="", hosted_id=""), out).files
    suite_patch(checkout, replace(entry, hosted_id=""), out, apply=True)
    assert "orchard/Plum-8B" in run_suite(checkout, "4.57.6")["MODEL_IDS"]
    assert suite_patch(checkout, entry, out, apply=True).passed
    assert run_suite(checkout, "4.57.6")["MODEL_IDS"] == ["orchard/tiny-apple", HOSTED]


def test_upstream_family_is_left_alone(checkout, entry, out):
    assert suite_patch(checkout, replace(entry, model_type="apple", hosted_id=""), out).state == "unneeded"


def test_missing_image_tag_is_flagged(checkout, entry, out):
    assert "empty tag" in suite_patch(checkout, replace(entry, image_tag=None), out).problems[0]


def test_model_text_stays_text(checkout, entry, idefics3, out):
    text = "'\"\\\n\u2028\U0001f600{x}"
    suite_patch(checkout, replace(entry, image_tag=text, architecture=text), out, apply=True)
    assert run_suite(checkout, "4.57.6")["IMAGE_TAG_GENERATOR_BY_MODEL"][HOSTED](0) == text
    assert r"architecture: '\u{27}\u{22}\u{5c}\u{a}\u{2028}\u{1f600}\u{7b}x\u{7d}'," in checkout.read(TABLE)
    with pytest.raises(BadInput, match="not a Hub id"):
        suite_entry(idefics3, hub_id='a/b" && c', hosted_id="", transformers_version="4.57.6")


def test_moved_layout_changes_nothing(checkout, entry, out):
    edit(checkout, SUITE, "RESOLUTION_BY_MODEL", "SIZES")
    before = snapshot(checkout)
    with pytest.raises(BadInput, match="RESOLUTION_BY_MODEL"):
        suite_patch(checkout, entry, out, apply=True)
    assert snapshot(checkout) == before


def test_scaffold_then_port_then_tests_give_a_clean_diff(checkout, entry, idefics3, out):
    for port in ("scaffold", "full"):
        port_patch(checkout, idefics3, out, port=port, apply=True)
        diff = check_diff(checkout, out, "idefics3")
        assert len(diff.problems) == len(diff.stubs) and diff.passed == (port == "full")
    suite_patch(checkout, entry, out, apply=True)
    diff = check_diff(checkout, out, "idefics3")
    assert (diff.problems, diff.notes) == ((), ()) and {SUITE, TABLE, *WORKFLOWS} < set(diff.files)
    git(checkout.root, "apply", "--reverse", diff.path)
    assert checkout.changed_paths() == []


def test_upstream_tests_run_or_are_put_on_record(checkout, entry, out, monkeypatch):
    build = GenAIBuild.locate(None)
    (record,) = run_upstream_tests(checkout, entry, suite_patch(checkout, entry, out), build, out)
    assert "not applied" in record.blocker
    assert record.command.endswith(f"{SUITE} -k tiny-random-plum")
    assert "windows" in record.ci_covers

    patch = suite_patch(checkout, entry, out, apply=True)
    run, elsewhere = run_upstream_tests(checkout, entry, patch, build, out)
    assert (run.passed, run.summary) == (True, "1 passed, 1 deselected")
    assert isinstance(elsewhere, NotRun)
    assert check_diff(checkout, out, "apple").passed  # the run left no file behind

    monkeypatch.setenv("PRETEND_TRANSFORMERS", "4.45.0")
    assert not run_upstream_tests(checkout, entry, patch, build, out)[0].passed

    edit(checkout, SUITE, "import pytest", "import absent_decoder")
    assert "lacks absent_decoder" in run_upstream_tests(checkout, entry, patch, build, out)[0].blocker
