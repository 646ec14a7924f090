"""What is to be checked. `compare`, the steps, `evaluate` and the cells of a matrix differ in this alone."""

from dataclasses import dataclass, fields
from enum import Enum, auto

from enabler_utils.playbook.session import Session
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.dataset import Dataset
from enabler_utils.quality.gate import Thresholds
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.policy import Policy
from enabler_utils.verdict.tolerance import Tolerance


class Also(Enum):
    """What a plan asks for, besides the reference against the candidate on its probes."""

    EXPORT = auto()  # the export against PyTorch, given a checkpoint
    OTHER_BACK_END = auto()
    ADDED_TOKENS = auto()  # each through both tokenizers
    SAME_ANSWERS = auto()  # no token of an answer may change
    MEANING = auto()  # an answer that changes must keep its meaning
    FULL_SUITE = auto()  # with the size sweep


@dataclass(frozen=True)
class Plan:
    session: Session  # the model, and the parameters
    probes: tuple[Probe, ...] = ()
    also: frozenset[Also] = frozenset()
    dataset: Dataset | None = None  # which runs as it would be deployed, for the quality gate
    conditions: tuple[str, ...] = ()  # of serving, by their names. The full suite has its own
    only: str | None = None  # the one role of comparison to report, for a notebook that shows them in turn
    runners: tuple[Runner, Runner] | None = None  # in place of the session's reference and candidate

    @property
    def policy(self) -> Policy:
        parameters = self.session.parameters
        return Policy(Tolerance(parameters.tolerance), parameters.accepted_differences, Also.SAME_ANSWERS in self.also)

    @property
    def limits(self) -> Thresholds:
        return Thresholds(**{one.name: getattr(self.session.parameters, one.name) for one in fields(Thresholds)})


def also(*always: Also, **when: object) -> frozenset[Also]:
    """Such as `also(Also.EXPORT, FULL_SUITE=parameters.probes == "full")`."""
    return frozenset([*always, *(Also[name] for name, is_wanted in when.items() if is_wanted)])
