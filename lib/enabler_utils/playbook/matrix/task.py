"""What a Dask worker does with a cell: it starts a child for it, once."""

import contextlib
import platform
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import LOGS_VARIABLE, Corrupt, locked, read_record, write_record
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.report.matrix_records import Outcome

WORKER_DIED = "The worker that ran this cell crashed or was killed. Run the matrix again to retry it."
_LOG = "logs/cell.log"


@dataclass(frozen=True)
class RunCell(Request[Outcome]):
    cell: Cell
    folder: Path

    def perform(self) -> Outcome:
        from enabler_utils.playbook.matrix.outcome import run_cell

        return run_cell(self.cell, self.folder)


class _Ended(Exception):
    """The run that asked for this cell is over."""


@dataclass(frozen=True)
class Run:
    """One run of a matrix. Its token is on disk while it lasts, which also proves that a worker shares the folder."""

    folder: Path
    id: str

    @property
    def token(self) -> Path:
        return self.folder / ".running" / self.id


class CellTask:
    """Not a dataclass, which Dask would take apart in search of other tasks."""

    def __init__(self, run: Run, cell: Cell) -> None:
        self.run, self.cell, self.folder = run, cell, run.folder / "cells" / cell.id

    def __call__(self) -> Outcome:
        if not self.run.token.exists():
            reason = f"The worker on {platform.node()} does not see {self.run.folder}."
            return Outcome("blocked", f"{reason} Give an output folder that all workers share, under the same path.")
        with locked(self.folder):
            outcome = self._once()
        reports = outcome.reports | ({"log": _LOG} if (self.folder / _LOG).is_file() else {})
        return replace(outcome, reports={label: f"cells/{self.cell.id}/{name}" for label, name in reports.items()})

    def _once(self) -> Outcome:
        """Dask hands a dead worker's task to the next one. If the cell caused that death, it would take them all."""
        attempt = self.folder / "attempt.json"
        with contextlib.suppress(Corrupt, KeyError):
            if (earlier := read_record(attempt))["run"] == self.run.id:
                return Outcome(**earlier["outcome"])
        write_record(attempt, {"run": self.run.id, "outcome": asdict(Outcome("blocked", WORKER_DIED))})
        outcome = self._in_child()
        write_record(attempt, {"run": self.run.id, "outcome": asdict(outcome)})
        return outcome

    def _in_child(self) -> Outcome:
        def waiting(_elapsed: float) -> None:
            if not self.run.token.exists():  # Dask cannot stop a task that has begun
                raise _Ended

        # Cells of one model share its folder, and would write over each other's logs.
        variables, started = child_environment(extra={LOGS_VARIABLE: str(self.folder / "logs")}), time.monotonic()
        try:
            with Connection(self.folder / _LOG, variables) as child:
                outcome = child.call(RunCell(self.cell, self.folder), waiting)
                child.finish()
                return outcome
        except NoReply as error:
            reason = str(error) if error.kind == "raised" else f"The process of this cell {error}."
        except _Ended:
            reason = "The run ended before this cell did."
        return Outcome("blocked", reason, seconds=time.monotonic() - started)
