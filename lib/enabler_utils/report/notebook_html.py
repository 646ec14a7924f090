"""An executed notebook as a page that opens offline, with its code hidden. nbconvert renders the cells."""

import base64
import re
from pathlib import Path

import nbformat
from click import unstyle
from markupsafe import Markup, escape
from nbconvert import TemplateExporter
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from nbformat import NotebookNode
from traitlets.config import Config

from enabler_utils import errors as our_errors
from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.storage import write_atomically
from enabler_utils.report import markup
from enabler_utils.report.html import image, join, page, sheet, tag
from enabler_utils.report.navigation import way_back, with_contents, with_file_links
from enabler_utils.report.prose import nested_prose, prose
from enabler_utils.report.wording import plain

MAX_OUTPUT_BYTES = 9_000_000  # of all outputs together, which keeps a page under 10 MB
_SHOWN = ["text/html", "text/markdown", "image/png", "image/jpeg", "text/plain"]
_HIDDEN = {"papermill-error-cell-tag", "for-editors"}  # a page's reader has no cell to run
_ENDINGS = ("error", "execute_result")
_CODE_SWITCH = Markup('<label><input type="checkbox" id="show-code"> Show code</label>')


def render_notebook(ipynb: Path, html: Path, title: str, banner: str | None = None) -> None:
    """`banner` is a warning for the top of the page, such as that gates were ignored."""
    notebook = nbformat.reads(ipynb.read_text(encoding="utf-8"), as_version=4)
    cells = [cell for cell in notebook.cells if not _HIDDEN & set(cell.metadata.get("tags", []))]
    errors = [(at, o) for at, cell in enumerate(cells) for o in cell.get("outputs", []) if o.output_type == "error"]
    # What follows the last cell that ran would describe results that are not there.
    if errors and not any(cell.get("outputs") for cell in cells[errors[-1][0] + 1 :]):
        cells = cells[: errors[-1][0] + 1]
    _keep_within_budget([output for cell in cells for output in cell.get("outputs", [])])
    lead = _as_error(errors[0][1]) if errors else _conclusion(cells)
    is_last = all(at == len(cells) - 1 and hasattr(our_errors, error.ename) for at, error in errors)
    if lead and is_last:  # it is said once, and needs no traceback
        cells[-1].outputs = [one for one in cells[-1].get("outputs", []) if one.output_type not in _ENDINGS]
    notebook.cells = cells
    body, _ = _exporter().from_notebook_node(notebook)
    top = [way_back(_CODE_SWITCH), tag("h1", title), lead, markup.notice(banner, "warning").html if banner else None]
    # The page has its own title, and holds the style sheet of our outputs once.
    content = str(join(top) + with_contents(Markup(re.sub(r"\A\s*<h1>.*?</h1>", "", body))))
    content = content.replace(str(sheet("fragment")), "")
    write_atomically(html, redact(page(title, with_file_links(Markup(content), html.parent))))


def _conclusion(cells: list[NotebookNode]) -> Markup | None:
    """A step ends on its verdict, and its page leads with it."""
    outputs = cells[-1].get("outputs", []) if cells else []
    result: dict[str, str] = next((output.data for output in outputs if output.output_type == "execute_result"), {})
    return Markup(result["text/html"]) if len(cells) > 1 and 0 < len(result.get("text/html", "")) < 20_000 else None


def _keep_within_budget(outputs: list[NotebookNode]) -> None:
    """Leave out the largest outputs first: verdicts are small."""
    sizes = [len(str(output).encode("utf-8", "replace")) for output in outputs]
    total = 0
    for size, output in sorted(zip(sizes, outputs, strict=True), key=lambda item: item[0]):
        if (total := total + size) > MAX_OUTPUT_BYTES and output.output_type != "error":
            left_out = markup.notice("This output is left out to keep the page small. The notebook has it.")
            output.clear()
            output.update(nbformat.v4.new_output("display_data", {"text/html": str(left_out.html)}))


def _as_error(output: NotebookNode) -> Markup:
    name = "" if hasattr(our_errors, output.ename) else f"{output.ename}: "  # our own messages need no class name
    return markup.notice(name + plain(unstyle(output.evalue), 8000), "failed").html


def _as_plot(data: NotebookNode, media_type: str) -> Markup:
    picture = image(base64.b64decode(data[media_type]), media_type, data.get("text/plain", ""))
    return tag("div", picture, class_="ve-plot")


def _as_text(text: str) -> Markup:
    return escape(plain(unstyle(text), 50_000))


def _aside(text: str, summary: str) -> Markup:
    return markup.folded(summary, tag("pre", _as_text(text)), class_="aside").content


def _exporter() -> TemplateExporter:
    filters = (prose, nested_prose, _as_error, _as_plot, _as_text, _aside)
    return TemplateExporter(
        config=Config(NbConvertBase={"display_data_priority": _SHOWN}),
        raw_template=Path(__file__).with_name("notebook.html.j2").read_text(encoding="utf-8"),
        filters={function.__name__.lstrip("_"): function for function in filters},
        preprocessors=[CoalesceStreamsPreprocessor(enabled=True)],
        optimistic_validation=True,
    )
