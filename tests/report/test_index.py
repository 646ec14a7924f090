import json
from dataclasses import replace

import mistune
import pytest

from enabler_utils.report.display import view
from enabler_utils.report.index import write_index
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import Descent, Diagnosis
from enabler_utils.verdict.checks import Check, Verdict
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Coverage
from enabler_utils.verdict.tolerance import Tolerance
from support.reports import HOSTILE, assert_inert, parsed


def written(folder, comparison, text="plain", fact="plain", times=1):
    step = {
        "number": 3,
        "title": "Image and text",
        "state": "failed",
        "remark": text,
        "logs": ["logs/a b.log"],
        "reasons": [text],
        "warnings": [text],
        "seconds": 75.0,
        "finished": "2026-03-04T05:06:07.000+00:00",
        "report": "03 image.html",
        "comparisons": [{"label": text, **json.loads(json.dumps(comparison.as_dict()))}] * times,
        "facts": {text: {"fact": fact}},
    }
    named = {"model": text, "model_type": text, "reason": text, "notices": [text], "versions": {text: text}}
    named |= {"next_action": text, "not_run": {text: text}}
    write_index(folder, named | {"status": "diverged", "steps": [step], "links": {text: "javascript:x"}})
    return [(folder / name).read_text(encoding="utf-8") for name in ("index.html", "summary.md")]


def test_both_lead_with_the_status_and_give_the_first_divergence(tmp_path, qwen):
    html, markdown = written(tmp_path, qwen)
    assert parsed(html).select_one(".ve-headline").text == "Diverged" and markdown.splitlines()[0].endswith("diverged")
    assert parsed(html).select_one("a")["href"] == "03%20image.html#processor"
    for content in (html, markdown):
        assert "169" in content and "1 min 15 s" in content


def test_text_stays_text(tmp_path, hostile):
    html, markdown = written(tmp_path, hostile, HOSTILE, HOSTILE)
    assert_inert(html)
    rendered = mistune.create_markdown(escape=False, plugins=["table", "math"])(markdown)
    assert_inert(rendered)
    page = parsed(rendered)
    assert not page.select("a, .math") and "bold" not in [strong.text for strong in page.select("strong")]
    assert len(page.select("table")) == 2 and "<script>x</script>" in page.select("td")[3].text


@pytest.mark.parametrize(
    "path",
    [
        "/home/secret/a.log",
        "--log=/home/my secret/é/a.log",
        "'/home/secret/a.log'",
        "PATH=x:/home/secret/a.log",
        "C:\\Users\\a secret name\\a.log",
        "\\\\secret\\share\\a.log",
        "file:///home/secret/a.log",
    ],
)
def test_the_summary_names_no_local_path(tmp_path, qwen, path):
    markdown = written(tmp_path, qwen, fact=f"see {path} and {tmp_path / 'b.log'}, of org/model at 1/255")[1]
    assert "secret" not in markdown and tmp_path.name not in markdown
    assert "a.log" in markdown and "b.log, of org/model at 1/255" in markdown


def test_every_report_says_all_that_goes_with_a_verdict(tmp_path, qwen):
    also = (Diagnosis("resize_filter", "another filter", fix="the second fix"),)
    found = Diagnosis(
        "unknown",
        "Here",
        None,
        "",
        also,
        ("tile_order",),
        (("pad_value", "no tiles"),),
        Descent("Fed.", "layers.7.mlp"),
    )
    tie = qwen["tie"].with_diagnoses({Stage.PROCESSOR: found})
    noisy = [replace(s, checks=tuple(replace(check, noise=3.3e-5) for check in s.checks)) for s in tie.stages]
    coverage = Coverage(("this export",), ("its weights",))
    comparison = replace(qwen, probes=(replace(tie, stages=noisy),), tolerance=Tolerance(0.02), coverage=coverage)
    html, markdown = written(tmp_path, comparison)
    pages = [parsed(page) for page in (html, view(comparison).html, mistune.html(markdown))]
    for text in (view(comparison).text, *(page.text for page in pages)):
        for words in ("this export", "its weights", "0.02", "3.3e-5", "layers.7.mlp", "the second fix"):
            assert words in text
        assert "no tiles: pad_value" in text
    for page in pages:
        assert "tile_order" in page.text
        for fold in page.select("details"):
            fold.extract()
        assert "tile_order" not in page.text


def test_a_match_under_the_users_tolerance_says_so_in_its_headline(tiled):
    headlines = [view(one).text.splitlines()[0] for one in (tiled, replace(tiled, tolerance=Tolerance(0.1)))]
    assert [(line.startswith("Match"), "tolerance" in line) for line in headlines] == [(True, False), (True, True)]


def test_each_error_has_its_limit_beside_it(tmp_path, tiled):
    alone = replace(tiled, probes=tiled.probes[:1])
    for comparison in (tiled, alone):
        html, markdown = written(tmp_path, comparison)
        assert all("1.0e-4" in text for text in (parsed(html).select_one("h3 ~ .ve-scroll").text, markdown))
        assert "1.0e-4" in next(row for row in view(comparison).text.splitlines() if row.startswith("  logits"))


def test_the_banner_and_the_reasons_name_every_cause(qwen):
    found = Diagnosis("size_rounding", "Here", also=(Diagnosis("resize_filter", "There"),))
    comparison = replace(qwen, probes=(qwen["tie"].with_diagnoses({Stage.PROCESSOR: found}),))
    for said in (parsed(view(comparison).html).select_one(".ve-headline").text, *Judgement((comparison,)).reasons):
        assert "size_rounding" in said and "resize_filter" in said


def test_a_count_of_equal_ids_is_that_of_the_whole_prompt(tiled):
    image = tiled["image"]
    assert int(image["tokens"].summary.split()[0]) == len(image.reference.turns[0].tensors["tokens/ids"])


def test_a_warning_of_several_comparisons_stands_once(tmp_path, tiled):
    html, _ = written(tmp_path, tiled.with_warnings("Give it a `video`."), times=2)
    assert [code.text for code in parsed(html).select(".ve-box code")] == ["video"]


def test_conditions_of_serving_are_listed_with_their_verdicts(tiled):
    served = replace(tiled, conditions=(Check("prefix-cache", Verdict.NOT_APPLICABLE, "it has no cache"),))
    assert all("prefix-cache" in text for text in (view(served).text, view(served).html))
