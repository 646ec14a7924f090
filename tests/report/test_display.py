import math
import subprocess
import sys
from dataclasses import replace

import pytest
from IPython.core.interactiveshell import InteractiveShell

from enabler_utils.playbook.steps.image_text import FullSuite
from enabler_utils.port.build import Build
from enabler_utils.port.patch import Patch
from enabler_utils.report import plots
from enabler_utils.report.display import enable_display, notice, table, view
from enabler_utils.report.pages import result_view, write_page
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Comparison
from support.reports import HOSTILE, assert_inert, parsed, with_probe


@pytest.fixture(scope="module")
def bundle():
    shell = InteractiveShell.instance()
    enable_display()
    yield lambda shown: shell.display_formatter.format(shown)[0]
    InteractiveShell.clear_instance()


def words(bundled):
    return parsed(bundled["text/html"]).get_text(" ")


def test_a_comparison_leads_with_its_first_divergence(bundle, qwen):
    page = parsed(bundle(qwen)["text/html"])
    first = qwen.as_dict()["first_divergence"]
    assert all(first[key] in page.select_one(".ve-headline").text for key in ("stage", "cause"))
    assert first["evidence"] in page.select_one(".ve-facts").text
    assert "genai (paged)" in page.text
    assert len(page.select(".ve-matrix .ve-first")) == sum(bool(compared.first_divergence) for compared in qwen.probes)


def test_a_crash_shows_its_log(bundle, crashed):
    assert "Blocked" in words(bundle(crashed)) and "last words" in words(bundle(crashed))


def test_a_stage_gives_the_tolerance_that_would_have_passed(bundle):
    checks = [Check("a", Verdict.DIVERGED, "", 0.01234, 1e-4), Check("b", Verdict.DIVERGED, "", math.inf, 1e-4)]
    rows = parsed(bundle(StageResult.of(Stage.VISION, checks))["text/html"]).select("tr")
    assert [[cell.text for cell in row][2:] for row in rows[1:]] == [
        ["1.2e-2", "1.0e-4", "1.3e-2"],
        ["inf", "1.0e-4", ""],
    ]


def test_a_plot_is_one_picture(bundle, qwen):
    assert set(bundle(plots.overview(qwen))) == {"text/plain", "image/png"}


def test_text_stays_text(bundle, hostile):
    compared = hostile.probes[0]
    shown = [hostile, compared, compared["processor"], compared.probe, notice(HOSTILE)]
    for each in (*shown, table({HOSTILE: HOSTILE}, HOSTILE), table([{HOSTILE: [HOSTILE]}])):
        html = bundle(each)["text/html"]
        assert_inert(html)
        assert "<script>x</script>" in parsed(html).select_one(".mathjax_ignore").text
        assert "你好" in html


def test_a_thousand_probes_stay_small_and_keep_the_one_that_fails(bundle, qwen):
    many = [with_probe(qwen["text"], replace(qwen["text"].probe, name=f"text-{n}")) for n in range(999)]
    html = bundle(Comparison(qwen.reference, qwen.candidate, [*many, qwen["tie"]]))["text/html"]
    assert len(html) < 500_000 and "1000" in html and len(parsed(html).select(".ve-matrix .ve-first")) == 1


def test_the_comparison_page_holds_its_plots(hostile, tmp_path):
    write_page(path := tmp_path / "é page.html", HOSTILE, result_view(Judgement((hostile,)), (), with_plots=True))
    assert_inert(html := path.read_text(encoding="utf-8"))
    assert len(parsed(html).select(".ve-plot img")) >= 3


def test_the_terminal_names_the_divergence_and_obeys_no_model(qwen, hostile):
    assert qwen.as_dict()["first_divergence"]["evidence"] in view(qwen).text
    text = view(hostile.with_warnings("\x1b[2J\r\nMatch: hf_" + "a" * 30)).text
    assert text.replace("\n", "").isprintable() and "\nMatch" not in text and "hf_a" not in text


def test_the_terminal_and_the_index_load_no_plotting_library():
    code = "import sys, enabler_utils.report.pages, enabler_utils.report.index; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"matplotlib", "nbconvert", "IPython"} & set(loaded)


def test_results_of_other_packages_display_themselves(bundle, tiled, tmp_path):
    (patch := tmp_path / "port.patch").write_text("+line\n" * 1000 + "+<image>", encoding="utf-8")
    assert "+<image>" in words(bundle(Patch(state="pending", path=patch, problems=("no <T>",))))
    assert "no <T>" in words(bundle(Build(command="make", log=patch, exit_status=2, problems=("no <T>",))))
    assert "processor/pixels" in words(bundle(tiled["image"].reference))
    assert "match" in words(bundle(FullSuite([tiled])))
