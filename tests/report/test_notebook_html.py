import base64

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from enabler_utils.report.display import notice
from enabler_utils.report.notebook_html import render_notebook
from support.reports import HOSTILE, assert_inert, parsed


@pytest.fixture
def render(tmp_path):
    def rendered(*cells, title="Title", banner=None):
        nbformat.write(new_notebook(cells=list(cells)), tmp_path / "in.ipynb")
        render_notebook(tmp_path / "in.ipynb", tmp_path / "out.html", title, banner)
        return (tmp_path / "out.html").read_text(encoding="utf-8")

    return rendered


def showing(data, kind="display_data"):
    return new_code_cell("shown", outputs=[new_output(kind, data)])


def test_a_page_leads_with_the_verdict_and_hides_code_and_progress(render):
    bar = new_output("stream", name="stderr", text="10%\r50%\r100%\n")
    passed = showing({"text/html": notice("Step passed.", "passed")._repr_html_()}, "execute_result")
    page = parsed(render(new_markdown_cell("# Own title\nA *lesson*"), new_code_cell("a = 1", outputs=[bar]), passed))
    assert [heading.text for heading in page.select("h1")] == ["Title"] and page.select_one("em").text == "lesson"
    assert page.select_one("h1 + .ve").text == "Step passed." and page.select_one("a")["href"] == "index.html"
    assert page.select_one("pre.code").text == "a = 1" and page.select_one("details pre").text.strip() == "100%"
    assert not page.select("body style")


def test_a_failure_is_shown_first_and_keeps_the_plots_before_it(render):
    marker = new_markdown_cell("An Exception was encountered", metadata={"tags": ["papermill-error-cell-tag"]})
    error = new_output("error", ename="StepFailed", evalue="169 against 144", traceback=["\x1b[31mred\x1b[0m"])
    cells = [
        showing({"image/png": "AAAA"}),
        marker,
        new_code_cell("x", outputs=[error]),
        new_markdown_cell("Never ran"),
    ]
    page = parsed(render(*cells))
    assert page.select_one("h1 + .ve").text == "169 against 144" and page.select("img")
    assert "An Exception" not in page.text and "Never ran" not in page.text


def test_text_stays_text_and_holds_no_token(render):
    text = f"inline {HOSTILE} ![i](p.png) [j](javascript:k) hf_{'a' * 30}\n\n<script>\nblock</script>"
    outputs = [
        new_output("stream", name="stdout", text=text),
        new_output("stream", name="stderr", text=text),
        new_output("display_data", {"text/plain": text, "application/javascript": text}),
        new_output("display_data", {"text/markdown": text.replace("\x1b", "").replace("\u202e", "")}),
        new_output("error", ename=HOSTILE, evalue=text, traceback=[text]),
    ]
    html = render(new_code_cell(text, outputs=outputs), title=HOSTILE, banner=HOSTILE)
    assert_inert(html)
    assert "hf_a" not in html and "<script>x</script>" in parsed(html).select_one(".markdown").text


def test_a_page_stays_under_ten_megabytes(render):
    large = base64.b64encode(bytes(900_000)).decode()
    html = render(*(showing({"image/png": large}) for _ in range(10)), showing({"text/plain": "the verdict"}))
    assert len(html) < 10_000_000 and "left out" in html and "the verdict" in html
