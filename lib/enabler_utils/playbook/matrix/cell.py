"""One cell, in a process of its own. Its outcome is kept, and holds while nothing that it depends on changes."""

import contextlib
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import Corrupt, digest, read_sealed, write_sealed
from enabler_utils.errors import BadInput
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.report.matrix_records import Outcome


@dataclass(frozen=True)
class RunCell(Request[Outcome]):
    cell: Cell
    folder: Path

    def perform(self) -> Outcome:
        started = time.monotonic()
        try:
            outcome = self._evaluated() if self.cell.parameters.dataset else self._compared()
        except BadInput as error:
            return Outcome("blocked", str(error), bad_input=True)
        return outcome if outcome.reused else replace(outcome, seconds=time.monotonic() - started)

    def _evaluated(self) -> Outcome:
        from enabler_utils.playbook.matrix.evaluating import evaluate_cell

        return evaluate_cell(self.cell, self.folder)

    def _compared(self) -> Outcome:
        from enabler_utils.playbook.session import Session
        from enabler_utils.playbook.staleness import inputs_of

        started, record = time.monotonic(), self.folder / "outcome.json"
        session = Session(self.cell.parameters)
        with session.bench:
            runners = [runner.fingerprint() for runner in (session.reference, session.candidate)]  # which exports
        key = digest([runners, inputs_of(session, 3), self.cell.survey])
        with contextlib.suppress(Corrupt, KeyError, TypeError):
            stored = read_sealed(record)
            kept = Outcome(**stored["outcome"])
            if stored["key"] == key and all((self.folder / name).is_file() for name in kept.reports.values()):
                return replace(kept, reused=True)
        record.unlink(missing_ok=True)  # its reports are about to be replaced

        from enabler_utils.playbook.matrix.comparing import compare_cell

        outcome = compare_cell(session, self.cell.survey, self.folder)
        outcome = replace(outcome, seconds=time.monotonic() - started)
        # What was blocked may have been bad luck, even if only one probe was.
        if outcome.verdict != "blocked" and not any(found.endswith(": blocked") for found in outcome.findings):
            write_sealed(record, {"key": key, "outcome": asdict(outcome)})
        return outcome
