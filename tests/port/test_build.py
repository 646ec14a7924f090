"""The builds here are small Python packages in the places where real ones land."""

import json
import os
import sys

import pytest

from enabler_utils.port.build import run_build
from enabler_utils.port.provenance import check_provenance, explain_loading_error
from enabler_utils.port.pytest_run import shell_text
from enabler_utils.report.display import view
from enabler_utils.runners.genai_build import GenAIBuild
from support.mini_genai import VLM


def python(code):
    return shell_text([sys.executable, "-c", code])


def build_in(folder, source=None, code="__version__ = '1.0'"):
    (folder / "openvino_genai").mkdir(parents=True)
    (folder / "openvino_genai" / "__init__.py").write_text(code)
    if source:
        (folder / "CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={source}\n", encoding="utf-8")
    return GenAIBuild.locate(folder)


def test_command_runs_in_the_checkout_and_its_log_is_kept(checkout, out):
    build = run_build(checkout, python("import os; print(sorted(os.listdir('src')))"), out)
    assert build.passed
    assert build.log.read_text().strip() == "['cpp', 'python']"


def test_failed_build_shows_the_first_errors(checkout, out):
    lines = ["[1/9] Building error_codes.cpp.o", "a.cpp:3:1: error: no <T>", "  3 | oops", "a.cpp:3:1: error: no <T>"]
    lines += ["b.cpp(7): error C2065: unknown", *(f"c.cpp:{n}:1: error: later" for n in range(50))]
    build = run_build(checkout, python(f"print(*{lines}, sep=chr(10)); raise SystemExit(2)"), out)
    assert (build.passed, build.exit_status, len(build.errors)) == (False, 2, 5)
    assert build.errors[:2] == ("a.cpp:3:1: error: no <T>\n  3 | oops", "b.cpp(7): error C2065: unknown")
    assert "no &lt;T&gt;" in view(build).html


def test_failure_without_compiler_errors_shows_the_end_of_the_log(checkout, out):
    assert "disk is full" in run_build(checkout, python("raise SystemExit('disk is ' + 'full')"), out).problems[0]


@pytest.mark.parametrize("source", [f"{VLM}/apple/classes.hpp", f"{VLM}/new.cpp", "src/python/bindings.cpp"])
def test_build_passes_until_a_source_is_newer(source, checkout, tmp_path, out):
    build = build_in(tmp_path / "elsewhere", checkout.root)
    assert check_provenance(checkout, build, out).passed
    later = (build.module_folder / "__init__.py").stat().st_mtime + 5
    (checkout.root / source).touch()
    os.utime(checkout.root / source, (later, later))
    (problem,) = check_provenance(checkout, build, out).problems
    assert "stale" in problem
    assert source in problem


def test_installed_wheel_fails(checkout, out):
    provenance = check_provenance(checkout, GenAIBuild.locate(None), out)
    assert "is an installed wheel" in provenance.problems[0]
    assert provenance.version.startswith("20")


def test_installation_inside_the_checkout_counts_only_if_pip_built_it_from_there(checkout, out):
    site = checkout.root / ".venv" / "site-packages"
    build = build_in(site)
    (site / "openvino_genai-1.0.dist-info").mkdir()
    assert "installed wheel" in check_provenance(checkout, build, out).problems[0]
    (site / "openvino_genai-1.0.dist-info" / "direct_url.json").write_text(json.dumps({"url": checkout.root.as_uri()}))
    assert check_provenance(checkout, build, out).passed


def test_builds_of_other_sources_fail(checkout, tmp_path, out):
    for build in (
        build_in(checkout.root / "build", tmp_path / "another clone"),
        build_in(tmp_path / "unknown"),
        build_in(checkout.root / "copied", code="__version__ = '2026.4.0.0-12-abcdef01234'"),
    ):
        assert "not a build of" in check_provenance(checkout, build, out).problems[0]


@pytest.mark.parametrize(
    ("code", "explanation"),
    [
        ("raise ImportError('lib.so: undefined symbol: _ZN2ov4CoreC1')", "ABI mismatch"),
        ("from .py_openvino_genai import VLMPipeline", "another version of Python"),
        ("import os; os._exit(9)", "crashed with exit status 9"),
    ],
)
def test_loading_errors_are_explained(code, explanation, checkout, out):
    build = build_in(checkout.root / "build", checkout.root, code)
    assert explanation in check_provenance(checkout, build, out).problems[0]


def test_uncompiled_family_is_not_blamed_on_the_abi():
    assert "configure again" in explain_loading_error("undefined symbol: _ZTVN2ov5genai21VisionEncoderIdefics3E")
