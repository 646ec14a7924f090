"""The shipped notebooks in a real kernel, with their cells run in the order in which a person might."""

import os
import re
from dataclasses import dataclass

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from PIL import Image

from enabler_utils.probes.images import card
from support.command import ROOT, checkpoint, idefics3, workspace
from support.reports import parsed


@dataclass
class Output:
    text: str = ""
    error: str = ""
    stderr: str = ""


class Notebook:
    def __init__(self, client, name, folder):
        cells = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4).cells
        self.client, self.out = client, folder / "outputs"
        code = [cell for cell in cells if cell.cell_type == "code"]
        self.tries = [cell.source for cell in code if "skip-execution" in cell.metadata.get("tags", [])]
        self.imports, self.parameters, self.begin, *self.rest = (c.source for c in code if c.source not in self.tries)

    def run(self, source):
        seen = Output()

        def note(message):
            kind, content = message["msg_type"], message["content"]
            data = content.get("data", {})
            seen.text += data.get("text/html") or data.get("text/plain", "")
            seen.error += f"{content['ename']}: {content['evalue']}" if kind == "error" else ""
            seen.stderr += content["text"] if kind == "stream" and content["name"] == "stderr" else ""

        self.client.execute_interactive(source, output_hook=note, timeout=900)
        return seen

    def set(self, **changes):
        values = {"model_id": str(idefics3()), "reference": "prototype-paged", "candidate": "prototype"}
        values |= {"max_new_tokens": 2} | changes
        return self.run(self.parameters + "".join(f"\n{name} = {value!r}" for name, value in values.items()))

    def start(self, **changes):
        self.run("%reset -f")
        self.run(self.imports)
        self.set(**changes)
        assert not self.run(self.begin).error
        return self


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    manager, client = start_new_kernel(startup_timeout=300, cwd=folder, env=dict(os.environ))
    yield lambda name, **changes: Notebook(client, name, folder).start(**changes)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_step_names_the_index_which_links_its_page(notebook):
    lab = notebook("01_design")
    outputs = [lab.run(cell) for cell in lab.rest]
    assert not [output for output in outputs if output.error or output.stderr]
    index = lab.out.parent / parsed(outputs[-1].text).select_one("a")["href"]
    assert index == workspace(lab.out) / "index.html"
    name = parsed(index.read_text(encoding="utf-8")).find("a", string="1. Design")["href"]
    page = parsed((index.parent / name).read_text(encoding="utf-8"))
    assert page.select_one("nav a")["href"] == "index.html" and page.select(".markdown table")


def test_a_download_draws_no_red_box(notebook):
    cell = """
from enabler_utils.core.progress import announce, track
from tqdm.auto import tqdm
for name in track(["weights"], "Downloading"):
    list(tqdm(range(3), desc=name))
announce("Inspecting")
"""
    seen = notebook("01_design").run(cell)
    assert "weights: 100%" in seen.text and re.search(r"0:\d\d  Inspecting", seen.text) and not seen.stderr


@pytest.mark.parametrize(
    "edit", [{"max_new_tokens": 3}, {"model_id": "no/such/folder/here"}, {"device": 5}, {"max_tokens": 3}]
)
def test_cells_say_when_the_parameters_have_changed_under_them(notebook, edit):
    lab, (name,) = notebook("01_design"), edit
    lab.run("analysis = step.analyse()")
    lab.run("parts = list(analysis.sub_models)")
    assert "earlier run" not in lab.run("parts").text
    assert not lab.set(**edit).text
    refused = lab.run("step.export()")
    assert f"{name} changed" in refused.error and not refused.text
    assert f"{name} changed" in lab.run("parts").text

    began = lab.run(lab.begin)
    assert bool(began.error) == (name != "max_new_tokens") == bool(lab.run("step.export()").error)
    assert "earlier run" in lab.run("parts").text and "earlier run" not in lab.run("1 + 1").text

    lab.set(max_new_tokens=4)
    for cell in (lab.begin, "analysis = step.analyse()", "analysis.model_type"):
        seen = lab.run(cell)
        assert not seen.error and "earlier run" not in seen.text


def test_a_failed_begin_retires_the_step_though_the_parameters_are_put_back(notebook):
    lab = notebook("01_design")
    lab.set(model_id="qwen2_vl")
    assert "example:qwen2_vl" in lab.run(lab.begin).error
    lab.set()
    assert "begin() failed" in lab.run("step.finish()").error


def test_a_list_that_grows_is_an_edit_and_a_borrowed_name_is_none(notebook):
    lab = notebook("01_design", text_prompts=[])
    lab.run("import numpy\nreference, candidate, probes = numpy.zeros(3), 'an answer', [1]")
    assert not lab.run("step.export()").error
    lab.run("text_prompts.append('Hello')")
    assert "text_prompts changed" in lab.run("step.export()").error

    lab.run(re.search("`(del .*?)`", lab.run(lab.begin).error)[1])
    lab.set()
    assert not lab.run(lab.begin).error and not lab.run("step.export()").error


def test_cells_out_of_order_name_the_cell_to_run(notebook):
    lab = notebook("03_image_text")
    for call in ("agreement", "score_answers", "audit_precision", "try_deployment_defaults"):
        assert re.match(r"Blocked: .* step\.compare_", lab.run(f"step.{call}()").error)
    assert "ve-box" in lab.run("plots.pixels(step.main_comparison)").text
    assert_tries_leave_the_record(lab)

    page = parsed((workspace(lab.out) / checkpoint(lab.out, 3)["report"]).read_text(encoding="utf-8"))
    assert page.select_one("nav a")["href"] == "index.html" and page.select("#processor + .ve-plot img")
    assert not lab.run("plots.layers(comparison, probe='image-2')").error
    assert "'image-" in lab.run("plots.layers(comparison, probe='image2')").error
    lab.run("step.compare_port(image_probes)")
    assert "Agreement" not in lab.run("list(step.findings)").text


def test_the_notebook_of_a_deployment_refuses_changed_parameters_too(notebook):
    lab = notebook("06_deployment")
    lab.set(min_samples=3)
    assert "min_samples changed" in lab.run("deployment.evaluate()").error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["02_text_only", "06_deployment"])
def test_the_tries_of_the_other_notebooks_run_too(notebook, name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(2):
        Image.fromarray(card(40, 30, number).pixels()).save(folder / f"{number}.png")
    own = {"dataset": str(folder), "image_prompts": ["what"], "min_semantic_score": 0} if name.startswith("06") else {}
    assert_tries_leave_the_record(notebook(name, **own))


def assert_tries_leave_the_record(lab):
    """And that they run under the notebook's parameters."""
    assert not [seen for seen in map(lab.run, lab.rest[:-1]) if seen.error or seen.stderr]
    ending = lab.run(lab.rest[-1])
    record = {path: path.read_bytes() for path in workspace(lab.out).glob("checkpoints/*")}

    outputs = [lab.run(cell) for cell in lab.tries]
    assert not [seen.error or seen.stderr for seen in outputs if seen.error or seen.stderr]
    assert all("ve-headline" in outputs[at].text and "ve-plot" in outputs[at].text for at in (0, -1))
    assert lab.run("tried.comparison.reference.name, tried.comparison.candidate.name").text == str(
        ("prototype-paged", "prototype")
    )
    assert record == {path: path.read_bytes() for path in record}
    assert lab.run(lab.rest[-1]).error == ending.error
