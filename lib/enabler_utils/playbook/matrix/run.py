"""A whole run: plan, hand out the cells, and keep the page and the JUnit file true at every moment."""

import contextlib
import shutil
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from enabler_utils.core.progress import announce
from enabler_utils.core.storage import Corrupt, locked, read_sealed, safe_name, write_atomically, write_sealed
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.matrix.cluster import check_address, connected, outcomes
from enabler_utils.playbook.matrix.plan import Cell, read_matrix
from enabler_utils.playbook.matrix.task import CellTask, Run
from enabler_utils.playbook.parameter_file import as_meant, read_as_written
from enabler_utils.playbook.users_probes import dataset_prompt, step_probes
from enabler_utils.quality.dataset import load_dataset
from enabler_utils.report.matrix import write_junit, write_matrix_page
from enabler_utils.report.matrix_records import Entry, MatrixResult, Outcome
from enabler_utils.report.wording import plain

_NOT_RUN = Outcome("blocked", "It has not run.")


def run_matrix(
    file: Path, scheduler: str | None = None, junit: Path | None = None, output_dir: Path | None = None
) -> tuple[MatrixResult, Path]:
    """Returns the result and its page."""
    try:
        if scheduler is not None:
            check_address(scheduler)
        cells = read_matrix(file, output_dir)
        parameters = cells[0].parameters
        if parameters.dataset:  # so that a bad file is reported once, and before any export
            load_dataset(parameters.dataset, parameters.max_new_tokens, prompt=dataset_prompt(parameters))
        else:
            step_probes(parameters)
    except BaseException as error:
        _void_last_run(file, junit, output_dir, str(error) or "It was interrupted.")
        raise
    run = Run(parameters.output_dir / "matrix" / safe_name(file.stem), uuid.uuid4().hex)
    page, record = run.folder / "index.html", run.folder / "results.json"
    done: dict[str, Outcome] = {}

    def publish(running: bool) -> MatrixResult:
        entries = [Entry(cell.id, cell.labels, done.get(cell.id, _NOT_RUN)) for cell in cells]
        result = MatrixResult(file.stem, entries, None if running else _last_run(record))
        write_matrix_page(result, page, running)
        write_junit(result, run.folder, junit or run.folder / "junit.xml")
        return result

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(run.folder))
            publish(running=True)  # the last run's green must not outlive a run that is killed
        except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
            raise BadInput(f"{error}. Choose another --output-dir or --junit.") from error
        shutil.rmtree(run.token.parent, ignore_errors=True)  # which stops the cells of a run that was killed
        write_atomically(run.token, "")
        try:
            client = stack.enter_context(connected(scheduler, cells))
            stack.callback(run.token.unlink, missing_ok=True)
            for cell, outcome in outcomes(client, [CellTask(run, cell) for cell in _spread(cells)]):
                done[cell.id] = outcome
                name, kept = Entry(cell.id, cell.labels, outcome).name, " (up to date)" * outcome.reused
                announce(plain(f"[{len(done)}/{len(cells)}] {outcome.verdict}{kept}: {name}: {outcome.summary}"))
                publish(running=True)
        except Blocked as error:
            announce(str(error))
            done = {cell.id: Outcome("blocked", str(error)) for cell in cells} | done
            return publish(running=True), page  # no measure for the next run's changes
        result = publish(running=False)
        write_sealed(record, {"cells": [asdict(entry) for entry in result.entries]})
    return result, page


def _void_last_run(file: Path, junit: Path | None, output_dir: Path | None, reason: str) -> None:
    """CI would show the last run's files, green as they may be, for a run that never began."""
    with contextlib.suppress(BadInput):  # if the file cannot be read, its results are looked for in the usual place
        output_dir = output_dir or as_meant(
            "output_dir", read_as_written(file).get("output_dir"), file.absolute().parent
        )
    folder = Path(output_dir or "outputs") / "matrix" / safe_name(file.stem)
    result = MatrixResult(
        file.stem, [Entry("matrix", {"model_id": file.name}, Outcome("blocked", reason, bad_input=True))]
    )
    with contextlib.suppress(OSError):
        for path in (path for path in (junit, folder / "junit.xml") if path and path.is_file()):
            write_junit(result, folder, path)
        if (folder / "index.html").is_file():
            write_matrix_page(result, folder / "index.html", False)


def _spread(cells: Sequence[Cell]) -> list[Cell]:
    """One cell of each export first. Cells that start together on the same one would only wait for each other."""
    seen: Counter[tuple[str, str | None]] = Counter()

    def turn(cell: Cell) -> int:
        export = cell.labels["model_id"], cell.labels.get("weight_format")
        seen[export] += 1
        return seen[export]

    return sorted(cells, key=turn)


def _last_run(record: Path) -> list[Entry] | None:
    with contextlib.suppress(Corrupt, KeyError, TypeError):
        return [Entry(one["id"], one["labels"], Outcome(**one["outcome"])) for one in read_sealed(record)["cells"]]
    return None
