"""The reports of real runs, read in Chromium as a reviewer would."""

import re
import shutil
from datetime import datetime
from urllib.parse import unquote

import pytest

from support.browser import DESKTOP, PHONE, layout_faults, least_contrast, opened
from support.command import checkpoint, enabler, idefics3, workspace
from support.reports import parsed
from support.tiny.copies import copy_of, edit_json


@pytest.fixture(scope="module")
def runs(browser, tmp_path_factory):
    """Workspaces that passed and that failed, and the checkpoint of the failure."""
    folder = tmp_path_factory.mktemp("reports")
    out, other = folder / "out é", copy_of(idefics3(), folder / "other")
    edit_json(other / "preprocessor_config.json", image_mean=[0.4] * 3)
    command = ["run", idefics3(), "--steps", "1-3", "--output-dir", out, "-p", "max_new_tokens", 2]
    done = enabler(*command)
    assert done.returncode == 0, done.stderr
    passed = shutil.copytree(workspace(out), folder / "passed", ignore=shutil.ignore_patterns("traces"))
    done = enabler(*command, "-p", "candidate_model", other)
    assert done.returncode == 1, done.stderr
    return passed, workspace(out), checkpoint(out, 3)


def pages(runs):
    return [runs[0] / "index.html", *sorted(runs[1].glob("*.html"))]


@pytest.mark.parametrize(("width", "theme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_every_page_fits_and_can_be_read(runs, browser, width, theme):
    assert len(pages(runs)) == 6
    for path in pages(runs):
        with opened(browser, path, width, theme) as page:
            assert layout_faults(page) == [], path
            ratio, element = least_contrast(page)
            assert ratio >= 4.5, element
            red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
            assert (red < 128) == (theme == "dark")


def test_the_checks_notice_a_page_that_cannot_be_read(browser, tmp_path):
    cell = '<table><tr><td style="overflow-wrap:anywhere;color:#ccc">' + "why " * 20
    (path := tmp_path / "bad.html").write_text(f'<main>{cell}<td><div style="width:500px"></div></table></main>')
    with opened(browser, path, PHONE) as page:
        assert len(layout_faults(page)) == 3 and least_contrast(page)[0] < 2


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_a_failing_index_says_it_once_and_leads_to_the_plot(runs, browser, width):
    first = runs[2]["comparisons"][0]["first_divergence"]
    with opened(browser, runs[1] / "index.html", width) as page:
        text = page.inner_text("main")
        assert text.count(first["evidence"]) == text.count(first["fix"].replace("`", "")) == 1
        assert page.locator(".ve-facts").first.locator("th").all_inner_texts() == ["Stage", "Cause", "Fix"]
        assert page.locator(".ve-facts").first.bounding_box()["y"] < 500
        assert "Pixels" in page.locator(".ve-plot img").get_attribute("alt")

        assert page.get_by_text("03_image_text.log").get_attribute("href") == "logs/03_image_text.log"

        page.get_by_text("All plots of step 3").click()
        page.wait_for_url("**/03_image_text.html#processor")
        assert abs(page.locator("#processor").bounding_box()["y"]) < 50
        page.locator("nav.contents").get_by_text("logits", exact=True).click()
        assert abs(page.locator("#logits").bounding_box()["y"]) < 50
        assert not page.locator("pre.code").first.is_visible()
        page.get_by_text("Show code").click()
        assert page.locator("pre.code").first.is_visible()
        page.get_by_text("← Overview").click()
        page.wait_for_url("**/index.html")
    assert (runs[1] / "summary.md").read_text(encoding="utf-8").count("the candidate uses mean") == 1


def test_a_passing_index_says_when_it_ran_what_did_not_and_what_is_next(runs, browser):
    with opened(browser, runs[0] / "index.html") as page:
        text = page.inner_text("main")
        assert "The port: optimum against prototype" in page.locator("h3").all_inner_texts()
    assert f"Latest result: {datetime.fromisoformat(runs[2]['finished']).year}-" in text
    assert "Next: Port it to C++." in text and "genai_checkout" in text
    for left_out in ("4 (Test coverage), 5 (Review)", "The export against PyTorch", "The full suite", "Deployment"):
        assert left_out in text.partition("Not run")[2]


def test_every_link_leads_somewhere(runs):
    for path in pages(runs):
        for link in parsed(path.read_text(encoding="utf-8")).select("a"):
            name, _, anchor = unquote(link["href"]).partition("#")
            target = path.parent / name if name else path
            assert target.is_file(), link
            assert not anchor or f'id="{anchor}"' in target.read_text(encoding="utf-8"), link


def test_the_analysis_opens_as_a_page(runs):
    link = parsed((runs[1] / "index.html").read_text(encoding="utf-8")).find("a", string="Analysis and design")
    assert parsed((runs[1] / link["href"]).read_text(encoding="utf-8")).select("h2 ~ .ve-scroll table")


def test_a_step_page_leaves_out_what_only_a_notebook_can_do(runs):
    for path in runs[1].glob("0*.html"):
        page = parsed(path.read_text(encoding="utf-8"))
        assert not [text for text in page.select("main > p") if re.search(r"\bcells?\b", text.text)], path
        assert not page.select("#the-arrays, #try-something-else")
