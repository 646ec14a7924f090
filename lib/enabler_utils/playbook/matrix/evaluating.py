"""A cell with a dataset: `enabler evaluate`, which keeps each answer itself."""

from pathlib import Path

from enabler_utils.core.storage import write_atomically
from enabler_utils.playbook.evaluation import evaluate
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.quality.gate import KL, TOP1
from enabler_utils.report.matrix_records import Outcome


def evaluate_cell(cell: Cell, folder: Path) -> Outcome:
    values = dict(cell.values)
    result = evaluate(values.pop("model_id"), **values)
    decision = result.evaluation.decision
    # A copy, so that the matrix's folder can be published alone.
    write_atomically(folder / "report.html", result.write_report().read_bytes())
    measured = [f"{m.name} {m.shown(m.estimate.value)}." for m in decision.measures if m.name in (KL, TOP1)]
    return Outcome(
        result.verdict,
        " ".join(decision.reasons[:1] or measured),
        details=list(dict.fromkeys([*decision.reasons, *map(str, decision.measures)])),
        warnings=result.as_dict()["warnings"],
        reports={"report": "report.html"},
    )
