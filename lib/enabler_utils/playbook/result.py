"""The one result, which Python, notebooks, JSON, HTML and JUnit all show."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.core.storage import digest
from enabler_utils.diagnosis.defaults import DeploymentFindings
from enabler_utils.errors import BadInput
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.repair.outcome import GenAIPatch, Repair
from enabler_utils.playbook.workbench import Arrays, arrays
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.loss import Loss
from enabler_utils.quality.records import evaluation_record, loss_record, remedy_record
from enabler_utils.quality.remedy import Remedy
from enabler_utils.report.markup import Fragment, account, stack
from enabler_utils.report.pages import result_view, write_page
from enabler_utils.verdict.judgement import Judgement
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.sweep import Sweep
from enabler_utils.verdict.token_audit import AuditedToken


@dataclass(frozen=True, repr=False)
class Result:
    plan: Plan
    judgement: Judgement
    evaluation: Evaluation | None = None  # of the plan's dataset
    sweep: Sweep | None = None
    tokens: tuple[AuditedToken, ...] = ()
    # What was looked into afterwards. It has no part in the verdict.
    defaults: DeploymentFindings | None = None
    loss: Loss | None = None
    remedy: Remedy | None = None
    repair: Repair | None = None
    patch: GenAIPatch | None = None

    @property
    def folder(self) -> Path:
        return self.plan.session.folder

    @property
    def verdict(self) -> str:
        """`match`, `close`, `diverged` or `blocked`. With a dataset: `accepted`, `rejected` or `blocked`."""
        return self.evaluation.verdict if self.evaluation else self.judgement.verdict.value

    @property
    def comparison(self) -> Comparison:
        """The one that diverges first, or else the candidate's."""
        if (main := self.judgement.main) is None:
            raise BadInput("This result compared no stages, since both sides are one runner on the same files.")
        return main

    def record(self) -> dict[str, Any]:
        record = self.judgement.as_dict() | {"twin": self.plan.session.is_twin}
        if self.evaluation:
            record |= evaluation_record(self.evaluation)
            record |= {
                "loss": self.loss and loss_record(self.loss),
                "remedy": self.remedy and remedy_record(self.remedy),
            }
        else:
            record |= {"repair": self.repair and self.repair.record(), "patch": self.patch and self.patch.record()}
        return record | ({"deployment": self.defaults.as_dict()} if self.defaults else {})

    def as_dict(self) -> dict[str, Any]:
        """What `--json` prints. That names the report, so it is written too."""
        return self.record() | {"report": str(self.write_report())}

    def arrays(self, name: str, *, probe: str | None = None, turn: int = 0, isolated: bool = False) -> Arrays:
        """Both sides' arrays as they were compared: of a stage, of one of its tensors, or of a layer."""
        return arrays(self, name, probe=probe, turn=turn, isolated=isolated)

    def write_reproduction(self, folder: str | Path, include_my_files: bool = False) -> Path:
        """A small folder with which the makers of a library see the divergence."""
        from enabler_utils.playbook.reproducing import write_reproduction  # which runs further plans

        return write_reproduction(self.plan.session, self.comparison, folder, include_my_files)

    def write_report(self) -> Path:
        """An HTML page with the plots. One that shows these very results is not drawn again."""
        path = self.folder / ("evaluations" if self.evaluation else "comparisons") / f"{digest(self.record())}.html"
        if not path.is_file():
            session = self.plan.session
            subject = "is this deployment good enough?" if self.evaluation else self.comparison.title
            write_page(path, f"{session.original.name}: {subject}", self._view(with_plots=True))
        return path

    def _view(self, with_plots: bool) -> Fragment:
        parts = (self.evaluation, self.loss, self.remedy, self.sweep, self.defaults)
        mended = [
            (self.repair, self.repair and self.repair.repaired),
            (self.patch, self.patch and self.patch.after in ("match", "close")),
        ]
        said = [account(str(one), "info" if ok else "warning") for one, ok in mended if one]
        return result_view(self.judgement, parts, with_plots, stack(*said))

    def __repr__(self) -> str:
        return self._view(with_plots=False).text

    def _repr_html_(self) -> str:
        return self._view(with_plots=True)._repr_html_()
