"""Steps 4 and 5 must not call a pull request ready that GenAI's CI or a maintainer would refuse."""

import re
from dataclasses import replace

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.support import optimum_families
from enabler_utils.port.diff_check import check_diff
from enabler_utils.port.listings import CHAT_EVALUATOR, MODEL_NOTES, NATIVE_TAGS, PREPROCESSORS, USE_CASES
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.pull_request import check_gaps, write_pull_request
from enabler_utils.port.stubs import MARK, stubs_in
from enabler_utils.port.suite import NotRun, run_upstream_tests, suite_patch
from enabler_utils.port.suite_entry import suite_entry
from enabler_utils.port.workflows import has_family, installed_requirement, pin_in
from enabler_utils.probes.suite import full_suite
from support import tiny
from support.mini_genai import SUITE, TABLE, VLM, WORKFLOWS, commit, edit, snapshot

HOSTED = "optimum-intel-internal-testing/tiny-random-plum"
REQUIREMENTS = "tests/python_tests/requirements.txt"
SOURCE = f"{VLM}/idefics3/classes.cpp"
GENAI_S_PIN = "140e49a68718ab0025a3b5f02864b9ca9f009558"
FROM_GIT = "optimum-intel @ git+https://github.com/huggingface/optimum-intel.git@"


@pytest.fixture
def entry(idefics3):
    found = suite_entry(idefics3, hub_id="orchard/Plum-8B", hosted_id=HOSTED, transformers_version="4.57.6")
    return replace(found, window=SpecifierSet(">=4.46"))


def method(body, name="encode"):
    return f"namespace ov::genai {{\n\nEncoded Plum::{name}(\n    const Tensor& image) const {{\n{body}\n}}\n\n}}\n"


@pytest.mark.parametrize(
    ("source", "is_stub"),
    [
        (method('OPENVINO_THROW("encode is not implemented");'), True),
        (method('OPENVINO_THROW(\n"encode; is not "\n"implemented");'), True),
        (method('if (a) { b(); }\nthrow std::runtime_error("Not yet implemented");'), True),
        (method("OPENVINO_NOT_IMPLEMENTED;"), True),
        (method('OPENVINO_ASSERT(images.empty(), "Merging is not implemented");'), True),
        (method('if (!images.empty()) {\nlog();\nOPENVINO_THROW("Merging is not implemented");\n}'), True),
        (method("// TODO(port): resize\nreturn {};"), True),
        (method('OPENVINO_THROW("Video is not implemented");', "encode_frames_of_video"), False),
        (method('OPENVINO_ASSERT(resample == 3, "This filter is not implemented");'), False),
        (method('switch (filter) {\ncase 1: return a;\ndefault: OPENVINO_THROW("not implemented");\n}'), False),
        (method('// Tiling is not implemented upstream, so we throw nothing.\nOPENVINO_THROW("Bad size");'), False),
    ],
)
def test_what_counts_as_a_stub(source, is_stub):
    assert bool(stubs_in(source)) == is_stub


@pytest.mark.parametrize("apply", [True, False])
def test_a_scaffold_is_not_listed_and_fails_the_review(checkout, entry, idefics3, out, apply):
    port_patch(checkout, idefics3, out, port="scaffold", apply=apply)
    before = snapshot(checkout)
    patch = suite_patch(checkout, entry, out, apply=True)
    assert (patch.path, snapshot(checkout)) == (None, before)
    assert patch.state == "withheld"
    assert isinstance(run_upstream_tests(checkout, entry, patch, None, out)[0], NotRun)
    diff = check_diff(checkout, out, "idefics3")
    assert diff.stubs[0].startswith(f"{SOURCE}:") and len(diff.problems) == len(diff.stubs)


def test_deleting_the_marks_finishes_nothing(checkout, entry, idefics3, out):
    port_patch(checkout, idefics3, out, port="scaffold", apply=True)
    for path in (checkout.root / SOURCE).parent.iterdir():
        path.write_text(path.read_text().replace(MARK, ""))
    assert suite_patch(checkout, entry, out).path is None
    assert check_diff(checkout, out, "idefics3").stubs


def test_a_family_that_is_listed_already_fails_while_its_port_is_a_stub_or_absent(checkout, entry, idefics3, out):
    assert check_diff(checkout, out, "idefics3").passed
    suite_patch(checkout, entry, out, apply=True)
    assert not check_diff(checkout, out, "idefics3").passed
    port_patch(checkout, idefics3, out, port="scaffold", apply=True)
    assert not suite_patch(checkout, entry, out).passed


@pytest.mark.parametrize("wired", [True, False])
def test_another_family_s_port_in_the_diff_fails_the_review(checkout, idefics3, variant, out, wired):
    port_patch(checkout, idefics3, out, port="full", apply=True)
    assert check_diff(checkout, out, "idefics3").passed
    if wired:
        port_patch(checkout, variant(idefics3, config={"model_type": "plum"}), out / "plum", apply=True)
    else:
        (checkout.root / VLM / "plum").mkdir()
        (checkout.root / VLM / "plum" / "classes.hpp").write_text("class InputsEmbedderPlum;\n")
    diff = check_diff(checkout, out, "idefics3")
    assert (diff.other_ports, diff.passed) == (("plum",), False)
    assert check_diff(checkout, out, "apple").other_ports == ("idefics3", "plum")


def test_an_edited_patch_is_set_aside_and_an_untouched_one_replaced(checkout, entry, idefics3, out):
    def write_all():
        tests = suite_patch(checkout, entry, out).path
        return [tests, port_patch(checkout, idefics3, out).path, check_diff(checkout, out, "idefics3").path]

    patches = write_all()
    for path in patches:
        path.write_text(f"my {path.name}")
    write_all()  # which withholds the tests' patch, now that it finds a stub
    edit(checkout, f"{VLM}/vlm_config.hpp", "newest", "last")
    write_all()
    assert sorted(path.read_text() for path in out.glob("*.kept-*/*")) == sorted(f"my {p.name}" for p in patches)


def test_the_table_of_releases_agrees_with_the_installed_optimum():
    assert {name for name in optimum_families() if not has_family("2.4", name)} == set()
    assert has_family(pin_in(installed_requirement()), "mllama") is False


@pytest.mark.parametrize(
    ("line", "model_type", "said"),
    [
        (FROM_GIT + GENAI_S_PIN, "idefics3", None),
        (FROM_GIT + GENAI_S_PIN, "mistral3", "which lacks mistral3"),
        ("optimum-intel[nncf]==1.22.0  # old", "idefics3", "which lacks idefics3"),
        (FROM_GIT + "v2.1.0#egg=optimum-intel", "mistral3", "which lacks mistral3"),
        (FROM_GIT + "0" * 40, "idefics3", "is not known to have idefics3"),
    ],
)
def test_a_model_that_the_pinned_optimum_may_lack_gets_a_job_that_has_it(checkout, entry, out, line, model_type, said):
    edit(checkout, REQUIREMENTS, "transformers==5.0.0\n", f"transformers==5.0.0\n{line}\n")
    commit(checkout.root)
    entry = replace(entry, model_type=model_type)
    patch = suite_patch(checkout, entry, out, apply=True)
    assert patch.passed
    if said is None:
        assert (set(patch.files) & {SUITE, TABLE, *WORKFLOWS}, patch.notes) == ({SUITE, TABLE}, ())
        return
    assert said in patch.notes[0]
    assert f'if "{model_type}" not in MODEL_TYPE_TO_CLS_MAPPING:\n            pytest.skip(' in checkout.read(SUITE)
    for path in WORKFLOWS:
        installs = yaml.safe_load(checkout.read(path))[2]["cmd"].splitlines()[:2]
        assert [line.split()[-1] for line in installs] == [installed_requirement(), "transformers==5.0.0"]
    before = snapshot(checkout)
    assert suite_patch(checkout, entry, out, apply=True).passed
    assert snapshot(checkout) == before


def test_no_job_with_an_optimum_that_has_the_family_is_a_problem(checkout, entry, out):
    edit(checkout, REQUIREMENTS, "transformers==5.0.0\n", f"transformers==5.0.0\n{FROM_GIT}{GENAI_S_PIN}\n")
    entry = replace(entry, model_type="mistral3")
    suite_patch(checkout, entry, out, apply=True)
    edit(checkout, WORKFLOWS[0], installed_requirement(), "optimum-intel==2.1.0")
    (problem,) = suite_patch(checkout, entry, out).problems
    assert "On linux" in problem
    assert "cannot export mistral3" in problem


def test_a_family_that_no_optimum_has_gains_no_test(checkout, entry, out):
    patch = suite_patch(checkout, replace(entry, model_type="plum"), out)
    assert TABLE in patch.files and SUITE not in patch.files
    assert "optimum-intel" in patch.notes[0]


def test_the_docs_and_both_benchmarks_list_the_model_once(checkout, out):
    files = ModelFiles(tiny.export("smolvlm"))
    port_patch(checkout, files, out, port="full", apply=True)
    entry = suite_entry(files, hub_id="orchard/Plum-8B", hosted_id="", transformers_version="4.57.6")
    edit(checkout, TABLE, "  {\n", "  {\n    architecture: 'Zest',\n    models: [],\n  },\n  {\n")
    suite_patch(checkout, entry, out, apply=True)
    before = snapshot(checkout)
    suite_patch(checkout, entry, out, apply=True)
    assert snapshot(checkout) == before
    assert re.findall(r"architecture: '(\w{4})", checkout.read(TABLE)) == ["Smol", "Zest", "Appl"]
    assert "huggingface.co/orchard/Plum-8B" in checkout.read(TABLE) and "'#smolvlm-notes'" in checkout.read(TABLE)
    assert "{#smolvlm-notes}" in checkout.read(MODEL_NOTES)
    assert re.findall(r"2. smolvlm: `(.*)`", checkout.read(NATIVE_TAGS)) == ["<image>", "<video>"]
    assert all(
        '"smolvlm"' in checkout.read(path) for path in (f"{PREPROCESSORS}/__init__.py", CHAT_EVALUATOR, USE_CASES)
    )
    assert check_diff(checkout, out, "smolvlm").passed


def passed(*names, prompt="Hello"):
    answers = {"reference": ["abcd"], "candidate": ["abcd" if len(names) > 1 else "abce"]}
    probes = [{"name": name, "prompts": [prompt], "blocker": None, "answers": answers} for name in names]
    return {
        "probes": probes,
        "reference": "optimum",
        "verdict": "match",
        "provenance": {"candidate": {"backend": "sdpa"}},
    }


def test_each_declared_limit_gets_a_probe_and_stays_a_gap_until_genai_has_passed_it(idefics3, variant):
    limits = {"sliding_window": 40, "attention_chunk_size": 64, "attn_temperature_tuning": True, "floor_scale": 9000}
    files = variant(idefics3, config={"text_config": idefics3.text_config | limits})
    suite = {probe.name: len(str(probe.turns[0]).split()) for probe in full_suite(files, 4)}
    assert suite["past-sliding-window"] > 40 and suite["past-attention-chunk"] > 64

    def still_open(*comparisons):
        gaps = check_gaps(files, comparisons)
        assert gaps.passed == all(gaps.closed.values())
        return [name for name, is_closed in gaps.closed.items() if not is_closed]

    assert len(still_open(passed("image-1"))) == 4
    assert still_open(passed(*suite)) == ["past-query-scaling"]
    assert still_open(passed(*suite), passed("text-1", prompt="word " * 9001)) == []


def test_the_text_fills_the_template_and_an_edited_one_is_kept(checkout, idefics3, out):
    def write():
        found = [passed("a", "b"), passed("c")]
        return write_pull_request(checkout, idefics3, "a/<b>", found, scores, "Fast.", [TABLE], out)

    def scores(pairs):
        return [1 if a == b else 0.75 for a, b in pairs]

    text = write().read_text()
    assert "| 2 of 2 | 1.0000 |" in text and "| 0 of 1 | 0.7500 |" in text
    assert "- [ ] Tests" in text and "- [x] See the documentation" in text
    assert not re.search(r"<!--|CVS|<b>|optimum-intel", text)
    write().write_text("mine")
    assert write().read_text() == text and [path.read_text() for path in out.glob("*.kept-1/*")] == ["mine"]


@pytest.mark.parametrize(
    "export",
    [
        'def export(model_id):\n    return dict(export=True, trust_remote_code=model_id in {\n        "a/b",\n    })\n',
        'OWN = ["a/b"]\ndef export(model_id):\n    return dict(export=True, trust_remote_code=model_id in OWN)\n',
    ],
)
def test_a_model_with_its_own_code_is_trusted_or_flagged(checkout, idefics3, variant, out, export):
    files = variant(idefics3, config={"model_type": "maira2", "auto_map": {"AutoConfig": "own.Config"}})
    entry = suite_entry(files, hub_id="", hosted_id=HOSTED, transformers_version="4.57.6")
    assert any("trust_remote_code" in problem for problem in suite_patch(checkout, entry, out).problems)

    edit(checkout, SUITE, "def _maybe_skip", f"{export}\n\ndef _maybe_skip")
    for _ in range(2):
        assert suite_patch(checkout, entry, out, apply=True).passed
    names = {"is_transformers_version": lambda *_: True}
    exec(checkout.read(SUITE).replace("from versions import", "#"), names)
    assert [names["export"](name)["trust_remote_code"] for name in (HOSTED, "a/b", "c/d")] == [True, True, False]


def test_joining_the_npu_tests_is_said(checkout, entry, out):
    edit(checkout, SUITE, "def _maybe_skip", 'NPU_UNSUPPORTED_MODELS = {"a/b"}\n\n\ndef _maybe_skip')
    assert "NPU tests" in suite_patch(checkout, entry, out).notes[0]
