"""The notebooks through papermill on real exports, and their reports as a reviewer reads them in Chromium."""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import pytest

from enabler_utils.playbook.overview import write_overview
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import standing
from support import tiny
from support.browser import DESKTOP, PHONE, chromium, layout_faults, least_contrast, opened
from support.command import QUICK, ROOT, checkpoint, enabler, idefics3, workspace, write_family
from support.reports import parsed

HOSTILE = "<script>alert(1)</script> $x^{$ {{7*7}} '\"\\ `id` 你好 مرحبا"
SECRET = "hf_" + "s3cret" * 6


def page(output_dir, name):
    return (workspace(output_dir) / name).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """All five steps on a checkpoint, with spaces, accents and braces in every path."""
    folder = tmp_path_factory.mktemp("run") / "mon dossier é {x}"
    model = shutil.copytree(tiny.checkpoint("idefics3"), folder / "mon modèle")
    shutil.copy(ROOT / "params" / "card-350x350.png", folder / "une image é.png")
    values = {"model_id": str(model), "output_dir": str(folder / "out"), "max_new_tokens": 3, "text_prompts": [HOSTILE]}
    values |= {"images": [str(folder / "une image é.png")], "image_prompts": [HOSTILE]}
    (folder / "p.json").write_text(json.dumps(values))
    before = sorted(model.iterdir())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_TOKEN", SECRET)
        done = enabler("run", "--params", folder / "p.json")
    assert done.returncode == 0, done.stderr
    assert sorted(model.iterdir()) == before
    return folder, values, done


def test_all_five_steps_pass_on_the_prototype(finished):
    folder, values, done = finished
    out = folder / "out"
    assert done.stdout.startswith("prototype verified, GenAI port pending")
    overview = write_overview(Session(parse_parameters(values)))
    assert "random" in overview["notices"][0] and "genai_checkout" in overview["next_action"]
    assert {"The full suite", "Deployment settings"} < set(overview["not_run"]) and "Steps" not in overview["not_run"]
    assert all(text in parsed(page(out, "index.html")).text for text in (overview["next_action"], *overview["not_run"]))
    assert workspace(out).parent.name == "idefics3"
    assert [checkpoint(out, step)["status"] for step in range(1, 6)] == ["passed"] * 5
    pairs = {(c["reference"], c["candidate"]): c for c in checkpoint(out, 3)["comparisons"]}
    assert set(pairs) == {("transformers", "optimum"), ("optimum", "prototype")}
    for comparison in pairs.values():
        assert [stage["verdict"] for stage in comparison["stages"]] == ["match"] * 7
        assert len(comparison["probes"]) == 3
    assert "## GenAI Enablement Design" in page(out, "analysis.md")


def test_reports_are_offline_and_text_stays_text(finished):
    out = finished[0] / "out"
    reports = list(workspace(out).glob("*.html"))
    assert len(reports) == 7  # five steps, the index and the analysis
    for report in reports:
        content = report.read_text(encoding="utf-8")
        assert "<script>alert" not in content
        assert not re.search(r"""(src|<link[^>]*href)=["']?https?:""", content)
    assert "&lt;script&gt;alert(1)" in page(out, "03_image_text.html")
    assert page(out, "03_image_text.html").count("data:image/") >= 6
    written = [path for path in out.rglob("*") if path.suffix in (".html", ".ipynb", ".log", ".json", ".md", ".py")]
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def test_a_second_run_does_nothing(finished):
    before = [checkpoint(finished[0] / "out", step) for step in range(1, 6)]
    assert enabler("run", "--params", finished[0] / "p.json").returncode == 0
    assert [checkpoint(finished[0] / "out", step) for step in range(1, 6)] == before


def stale_steps(values, **changes):
    session = Session(parse_parameters(values | changes))
    return [step for step in range(1, 6) if standing(session, step).state != "passed"]


def test_a_change_makes_stale_just_the_steps_that_depend_on_it(finished, tmp_path):
    folder, values, _ = finished
    assert stale_steps(values, probe_timeout=5) == []
    assert stale_steps(values, image_prompts=["other"]) == [3, 4, 5]
    assert stale_steps(values, max_new_tokens=4) == [2, 3, 4, 5]
    assert stale_steps(values, family_file=write_family(tmp_path / "f.py")) == [2, 3, 4, 5]
    assert stale_steps(values, weight_format="int8") == [1, 2, 3, 4, 5]
    out = workspace(folder / "out")
    for path, expected in (
        (folder / "une image é.png", [3, 4, 5]),
        (folder / "mon modèle" / "preprocessor_config.json", [1, 2, 3, 4, 5]),
        (out / "export-fp32" / "openvino_language_model.bin", [1, 2, 3, 4, 5]),
        (out / "test_text_only_compare.py", [4, 5]),
    ):
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        try:
            assert stale_steps(values) == expected, path
        finally:
            path.write_bytes(content)


KNOWN = {"stage": "lm_inputs", "cause": "embedding_scale", "reason": "known"}


@pytest.fixture(scope="module")
def wrong(tmp_path_factory):
    """The output folder of a wrong family after each of three runs: gated, with the gates ignored, and mended."""
    folder = tmp_path_factory.mktemp("wrong")
    out, family = folder / "out é", write_family(folder / "family" / "f.py", text="embeds = embeds * 1.001")
    command = ["run", idefics3(), "--output-dir", out, "-p", "family_file", family, "-p", "max_new_tokens", 2]
    accepted = json.dumps({"image-1": KNOWN, "image-2": KNOWN | {"stage": "logits"}, "image-3": "an old entry"})
    ignoring = ["-p", "ignore_gates", "true", "-p", "accepted_differences", accepted]

    def run(name, status, *options):
        done = enabler(*command, *options)
        assert done.returncode == status, done.stderr
        return shutil.copytree(out, folder / name)

    runs = {"gated": run("gated", 1, "--steps", 3), "ignored": run("ignored", 1, "--steps", 3, *ignoring)}
    write_family(family)
    return runs | {"mended": run("mended", 0, "--steps", 2, *ignoring)}


def test_a_wrong_candidate_fails_its_gate_and_blocks_the_next_step(wrong):
    assert (checkpoint(wrong["gated"], 2)["status"], checkpoint(wrong["gated"], 3)) == ("failed", None)
    assert parsed(page(wrong["gated"], "index.html")).select_one(".ve-headline").text == "Diverged"


def test_once_the_family_is_mended_only_the_candidate_runs_again(wrong):
    before, after = ({one.name for one in workspace(wrong[run]).glob("traces/[!.]*")} for run in ("ignored", "mended"))
    assert {name.split("-")[0] for name in after - before} == {"prototype"}
    assert checkpoint(wrong["mended"], 2)["status"] == "passed"


def test_ignored_gates_let_a_step_run_and_its_report_says_so(wrong):
    out, third = wrong["ignored"], checkpoint(wrong["ignored"], 3)
    assert "Step 2" in third["notices"][-1] and third["notices"][-1] in page(out, "03_image_text.html")
    assert "ignore_gates" in page(out, "index.html")
    (port,) = third["comparisons"]
    assert [probe["accepted"] for probe in port["probes"]] == ["known", None, None]
    assert json.loads(port["probes"][2]["to_accept"])["image-3"] | {"reason": "known"} == KNOWN
    assert any(json.dumps({"image-3": KNOWN | {"reason": "an old entry"}}) in text for text in third["warnings"])
    assert any("IR folder" in warning for warning in third["warnings"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def pages(finished, wrong):
    return [*workspace(finished[0] / "out").glob("*.html"), *workspace(wrong["ignored"]).glob("[0i][23n]*.html")]


@pytest.mark.parametrize(("width", "theme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_every_page_fits_and_can_be_read(pages, browser, width, theme):
    assert len(pages) == 10
    for path in pages:
        with opened(browser, path, width, theme) as shown:
            assert layout_faults(shown) == [], path
            ratio, element = least_contrast(shown)
            assert ratio >= 4.5, element
            red = shown.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
            assert (red < 128) == (theme == "dark")


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_a_failing_index_says_it_once_and_leads_to_the_plot(wrong, browser, width):
    out = wrong["gated"]
    first = checkpoint(out, 2)["comparisons"][0]["first_divergence"]
    with opened(browser, workspace(out) / "index.html", width) as shown:
        text = shown.inner_text("main")
        assert text.count(first["evidence"]) == text.count(first["fix"].replace("`", "")) == 1
        assert shown.locator(".ve-facts").first.locator("th").all_inner_texts()[-2:] == ["Cause", "Fix"]
        assert shown.locator(".ve-facts").first.bounding_box()["y"] < 500 and shown.locator(".ve-plot img").count()
        assert shown.get_by_text("02_text_only.log").get_attribute("href") == "logs/02_text_only.log"

        shown.locator("a[href='02_text_only.html#lm_inputs']").click()
        assert abs(shown.locator("#lm_inputs").bounding_box()["y"]) < 50
        shown.locator("nav.contents").get_by_text("tokens", exact=True).click()
        assert abs(shown.locator("#tokens").bounding_box()["y"]) < 50
        assert not shown.locator("pre.code").first.is_visible()
        shown.locator("#show-code").click()
        assert shown.locator("pre.code").first.is_visible()
        shown.locator("nav a").first.click()
        shown.wait_for_url("**/index.html")
    assert page(out, "summary.md").count("Cause:") == 1


def test_every_link_leads_to_a_page_that_a_browser_shows(pages):
    for path in pages:
        for link in parsed(path.read_text(encoding="utf-8")).select("a"):
            name, _, anchor = unquote(link["href"]).partition("#")
            target = path.parent / name if name else path
            assert target.is_file() and target.suffix != ".md", link
            assert not anchor or f'id="{anchor}"' in target.read_text(encoding="utf-8"), link


def test_a_step_page_leaves_out_what_only_a_notebook_can_do(pages):
    for path in pages:
        shown = parsed(path.read_text(encoding="utf-8"))
        assert not [text for text in shown.select("main > p") if re.search(r"\bcells?\b", text.text)], path
        assert not shown.select("#the-arrays, #try-something-else")


def test_papermill_alone_runs_step_3_with_genai_on_a_new_model_from_any_folder(tmp_path):
    command = [sys.executable, "-m", "papermill", ROOT / "notebooks" / "03_image_text.ipynb", "out.ipynb"]
    command += ["-p", "model_id", tiny.export("llava"), "-p", "output_dir", "here", "-p", "max_new_tokens", "2"]
    done = subprocess.run([*command, "-p", "twin", "false"], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    headline = parsed(page(tmp_path / "here", "index.html")).select_one(".ve-headline")
    assert headline.text == "Incomplete" and "probes" in headline.parent.parent.text  # none had a chat
    assert (workspace(tmp_path / "here") / checkpoint(tmp_path / "here", 3)["report"]).is_file()


def test_an_unreadable_image_stops_the_run_before_any_step(tmp_path):
    (tmp_path / "a.jpg").write_text("no image")
    done = enabler("run", idefics3(), *QUICK, "-p", "images", tmp_path / "a.jpg", "--output-dir", tmp_path / "out")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "a.jpg" in done.stderr
