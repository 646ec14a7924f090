"""The grid and the JUnit file."""

from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

from enabler_utils.report.matrix import write_junit, write_matrix_page
from enabler_utils.report.matrix_records import Entry, MatrixResult, Outcome

HOSTILE = '<script>alert(1)</script> "]]>\x00\x1b[2J'


def entry(model, candidate, verdict, *findings, **fields):
    outcome = Outcome(verdict, findings=list(findings), **fields)
    return Entry(f"{model}-{candidate}", {"model_id": model, "candidate": candidate}, outcome)


def shown(result, folder):
    write_matrix_page(result, folder / "index.html")
    return BeautifulSoup((folder / "index.html").read_text(encoding="utf-8"), "html.parser")


def test_the_grid_marks_another_verdict_another_cause_and_a_new_cell(tmp_path):
    before = [entry("a", "x", "match"), entry("a", "y", "match", seconds=3), entry("b", "x", "diverged", "bos_token")]
    now = [entry("a", "x", "diverged"), entry("a", "y", "match"), entry("b", "x", "diverged", "whitespace")]
    page = shown(MatrixResult("m", [*now, entry("b", "y", "close")], [*before, entry("gone", "x", "match")]), tmp_path)
    grid, changes = page.select("table")
    assert [[cell.get_text(" ", strip=True) for cell in row] for row in grid.select("tr")] == [
        ["model_id", "candidate: x", "candidate: y"],
        ["a", "diverged was match", "match"],
        ["b", "diverged changed", "close new"],
    ]
    assert [row.td.text.split()[0] for row in changes.select("tr")[1:]] == ["a", "b", "b", "gone"]
    assert not shown(MatrixResult("m", now), tmp_path).select("td .ve-badge")


def test_text_stays_text(tmp_path):
    cell = entry(HOSTILE, HOSTILE, "diverged", HOSTILE, summary=HOSTILE, warnings=[HOSTILE], reports={"r": "a b#.html"})
    result = MatrixResult(HOSTILE, [cell], [])
    page = shown(result, tmp_path)
    assert (page.select("script"), page.select_one("td a")["href"]) == ([], "a%20b%23.html")
    write_junit(result, tmp_path, tmp_path / "junit.xml")
    assert "<script>" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get("message")


@pytest.mark.parametrize(
    ("verdicts", "status", "failures", "errors"),
    [
        (["match", "close", "accepted"], 0, 0, 0),
        (["match", "blocked"], 3, 0, 1),
        (["blocked", "diverged"], 1, 1, 1),
        (["accepted", "rejected"], 1, 1, 0),
    ],
)
def test_the_exit_status_and_the_junit_file_agree(tmp_path, verdicts, status, failures, errors):
    result = MatrixResult("m", [entry("a", verdict, verdict) for verdict in verdicts])
    write_junit(result, tmp_path, tmp_path / "junit.xml")
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    counted = [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/error")]
    assert counted == [int(suite.get(name)) for name in ("tests", "failures", "errors")]
    assert (result.exit_status, counted) == (status, [len(verdicts), failures, errors])
