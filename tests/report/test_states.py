"""Each state of a report in Chromium, at the width of a desktop and of a phone."""

import shutil
from dataclasses import replace

import pytest

from enabler_utils.report.index import write_index
from enabler_utils.report.matrix import write_matrix_page
from enabler_utils.report.matrix_records import Entry, MatrixResult, Outcome
from enabler_utils.report.pages import result_view, write_page
from enabler_utils.verdict.judgement import Judgement
from support.browser import DESKTOP, PHONE, layout_faults, least_contrast, opened

HEADLINES = {
    "passed": "Match",
    "chat": "Match",
    "close": "Close",
    "diverged": "Diverged",
    "blocked": "Blocked",
    "video": "Match",
    "deployment": "Accepted",
    "stale": "Blocked",
    "matrix": "12 cells",
}
LONG = "size_rounding and resize_filter at processor; 3 of 6 probes diverge"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, qwen, tiled, crashed, video, results):
    folder = tmp_path_factory.mktemp("states")
    close = replace(qwen, probes=(qwen["text"], replace(qwen["tie"], accepted="reported upstream")))
    for name, one in {"chat": tiled, "close": close, "diverged": qwen, "blocked": crashed, "video": video}.items():
        write_page(folder / f"{name}.html", name, result_view(Judgement((one,)), (), with_plots=name != "close"))
    for name, result in zip(("passed", "deployment"), results, strict=True):
        result.write_report().unlink()  # which an earlier run drew
        shutil.copy(result.write_report(), folder / f"{name}.html")

    step = {
        "number": 2,
        "title": "Text only",
        "state": "passed",
        "remark": "",
        "reasons": [],
        "warnings": [],
        "logs": [],
    }
    step |= {"seconds": 3.0, "finished": "", "report": None, "comparisons": [tiled.as_dict()], "facts": {}}
    stale = step | {"number": 3, "state": "stale", "reasons": ["Changed since it ran: images."], "comparisons": []}
    named = {
        "model": "a/b",
        "model_type": "b",
        "status": "blocked",
        "reason": "Step 3 is stale.",
        "next_action": "Run.",
    }
    write_index(folder, named | {"not_run": {}, "notices": [], "steps": [step, stale], "versions": {}, "links": {}})
    (folder / "index.html").rename(folder / "stale.html")

    entries = [
        Entry(
            f"{model}{side}",
            {"model_id": f"org/a-long-name-of-model-{model}", "candidate": side},
            Outcome(verdict, LONG),
        )
        for model in range(3)
        for side, verdict in zip("abcd", ("match", "close", "diverged", "blocked"), strict=True)
    ]
    write_matrix_page(MatrixResult("nightly", entries, entries[1:]), folder / "matrix.html")
    return folder


@pytest.mark.parametrize(("width", "theme"), [(DESKTOP, "light"), (PHONE, "dark")])
@pytest.mark.parametrize("state", HEADLINES)
def test_it_leads_with_its_verdict_and_hides_nothing(browser, folder, state, width, theme):
    with opened(browser, folder / f"{state}.html", width, theme) as page:
        headline = page.locator(".ve-headline").first
        assert headline.inner_text().startswith(HEADLINES[state]) and headline.bounding_box()["y"] < 200
        assert layout_faults(page) == []
        ratio, element = least_contrast(page)
        assert ratio >= 4.5, element


def test_the_checks_notice_a_page_that_cannot_be_read(browser, tmp_path):
    cell = '<table><tr><td style="overflow-wrap:anywhere;color:#ccc">' + "why " * 20
    (path := tmp_path / "bad.html").write_text(f'<main>{cell}<td><div style="width:500px"></div></table></main>')
    with opened(browser, path, PHONE) as page:
        assert len(layout_faults(page)) == 3 and least_contrast(page)[0] < 2
