"""Finds mends that remove a result's causes. Each try is a plan for the engine, so its judge has the only word."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from enabler_utils.core.progress import announce
from enabler_utils.core.store.values import DERIVED
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Repair as Restoration
from enabler_utils.diagnosis.mend import Files, callers_lines, overlay, with_variables
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.plan import Also, Plan
from enabler_utils.playbook.repair.choice import RESTORATIONS, Chosen, mends_for, restoration
from enabler_utils.playbook.repair.outcome import Change, Repair
from enabler_utils.playbook.repair.probes import fresh_probes
from enabler_utils.playbook.repair.target import write_copy
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.serving.options import check_serving
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.users_probes import for_model
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.kinds import TRANSFORMERS
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.scratch import scratch_folder
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN
from enabler_utils.verdict.checks import StageResult, Verdict
from enabler_utils.verdict.results import EXPORT, PORT, Comparison, ProbeComparison

_MOST_TRIES, _MOST_ROUNDS = 24, 4
_AS_MANY_AS_UNKNOWN = 4  # causes. An error that none explains is further from its repair than one that several do


class _CallersBench(Bench):
    """Asks the candidate as a caller does who follows the mends. The reference gets each request as it is."""

    def __init__(self, session: Session, mends: Sequence[Chosen]) -> None:
        super().__init__(session.folder, session.bench.timeout)
        self._reference, self._mends = session.reference_name, [mend for _, mend in mends]

    def trace(self, runner: Runner, probe: Probe, *arguments: Any, **options: Any) -> Trace:
        mends = self._mends if runner.kind.port and runner.name != self._reference else ()
        for mend in mends:
            probe = mend.request(probe) if mend.request else probe
        with with_variables({name: value for mend in mends for name, value in mend.variables.items()}):
            return super().trace(runner, probe, *arguments, **options)


@dataclass(frozen=True)
class _Fault:
    comparison: Comparison
    compared: ProbeComparison
    result: StageResult

    @property
    def causes(self) -> list[str]:
        return [cause for stage, cause in self.compared.differences if stage is self.result.stage]


@dataclass(frozen=True)
class _State:
    """The mends so far, each with its cause, and the engine's result with them."""

    mends: tuple[Chosen, ...]
    result: Result

    @property
    def faults(self) -> list[_Fault]:
        """The first stage that fails, for each probe that has one."""
        found = []
        for comparison in (one for one in self.result.judgement.comparisons if one.role != EXPORT):
            for compared in (one for one in comparison.probes if not one.accepted):
                blocked = next((one for one in compared.stages if one.verdict is Verdict.BLOCKED), None)
                if first := compared.first_divergence or blocked:
                    found.append(_Fault(comparison, compared, first))
        return found

    @property
    def distance(self) -> tuple[int, ...]:
        """From a pass: by the stages, turns and causes left to go. A sequence runs only once its members pass."""
        asked = {probe.name for probe in self.result.plan.probes}
        alone = [one for one in self.faults if one.compared.probe.name in asked]
        return (
            sum(
                len(Stage) - list(Stage).index(one.result.stage) + (not one.result.diverged) * len(Stage)
                for one in alone
            ),
            sum(len(one.compared.probe.turns) - one.result.decisive.turn for one in alone),
            sum(_AS_MANY_AS_UNKNOWN if cause == UNKNOWN else 1 for one in alone for cause in one.causes),
            len(self.faults),
        )

    def case(self, fault: _Fault | None = None) -> Case:
        """Without a fault, it serves only to read both sides' files."""
        comparison = fault.comparison if fault else next(c for c in self.result.judgement.comparisons if c.role == PORT)
        compared = fault.compared if fault else comparison.probes[0]
        sides, result = (comparison.reference, comparison.candidate), fault.result if fault else compared.stages[0]
        return Case(self.result.plan.session.bench, *sides, compared, result.alone, comparison.tolerance)

    @property
    def seen(self) -> list[str]:
        return [one.result.summary for one in self.faults]


def _files_of(mends: Sequence[Chosen], side: str = "files") -> Files:
    return {name: content for _, mend in mends for name, content in getattr(mend, side).items()}


class _Search:
    def __init__(self, original: Result, scratch: Path) -> None:
        self.plan, self.scratch, self.tries, self.views = original.plan, scratch, 0, 0
        session, comparisons = self.plan.session, original.judgement.comparisons
        port = next(one for one in comparisons if one.role == PORT)
        self.folder = port.candidate.folder
        failed = (one.name for each in comparisons for one in each.conditions if one.verdict is Verdict.DIVERGED)
        self.conditions = tuple(dict.fromkeys([*self.plan.conditions, *failed]))  # those of the full suite too
        self.parameters: dict[str, Any] = {"candidate": port.candidate.name, "repair": None}
        if any(one.role == EXPORT and not one.verdict.passes for one in comparisons):
            self.parameters["reference"] = TRANSFORMERS.name  # the export is no measure for its own copy
        elif port.candidate.name == session.reference_name and not session.parameters.moves_candidate:
            # A sound copy would be compared with itself.
            self.parameters["reference"] = TRANSFORMERS.name if session.has_checkpoint else "auto"

    def _view(self, source: Path, files: Files) -> Path:
        self.views += 1
        return overlay(source, files, self.scratch / f"{self.scratch.name}-{self.views}")

    def state(self, mends: Sequence[Chosen], probes: Sequence[Probe], written: Path | None = None) -> _State:
        """On a view of the candidate's folder, or with the whole plan on the `written` one."""
        changes = self.parameters | {name: value for _, mend in mends for name, value in mend.parameters.items()}
        changes["candidate_model"] = written or self._view(self.folder, _files_of(mends))
        parameters = self.plan.session.parameters.model_copy(update=changes)
        check_serving(parameters)  # a mend may not drop what the user asked for, such as a scheduler
        session = Session(parameters)
        session.bench = bench = _CallersBench(session, mends)
        further = self.plan.also - (set() if written else {Also.FULL_SUITE})
        plan = Plan(session, tuple(probes), further, conditions=self.conditions)
        # The last word is that of the reference as the user has it, unless its folder is the one that is repaired.
        if (files := _files_of(mends, "reference_files")) and (not written or session.reference.folder == self.folder):
            reference = replace(session.reference, folder=self._view(session.reference.folder, files))
            plan = replace(plan, runners=(reference, session.candidate), also=plan.also - {Also.EXPORT})
        try:
            with bench:
                return _State(tuple(mends), run(plan))
        finally:  # for compressed weights, each view gets a copy with the originals put back
            for restored in (session.folder / DERIVED).glob(f"{self.scratch.name}-*"):
                shutil.rmtree(restored, ignore_errors=True)

    def _with(self, state: _State, chosen: Chosen) -> _State | None:
        state.result.plan.session.bench.close()
        self.tries += 1
        announce(f"Trying for {chosen[0] or 'a difference in the files'}: {chosen[1].what:.120}")
        try:
            return self.state([*state.mends, chosen], state.result.plan.probes)
        except (BadInput, Blocked) as error:
            announce(f"That cannot run: {error}")
            return None

    def restored(self, state: _State, repairs: Sequence[Restoration] = RESTORATIONS) -> _State:
        """With the reference's files wherever they differ, unless that does harm. No request shows every fault."""
        start, harmful = state, []
        for restore in repairs:
            causes = [cause for fault in state.faults for _, cause in fault.compared.differences]
            if chosen := restoration(state.case(), restore, causes):
                if (tried := self._with(state, chosen)) and tried.distance[0] <= state.distance[0]:
                    state = tried
                else:
                    harmful.append(restore)
        return state if state is start else self.restored(state, harmful)  # a template may need its tokenizer

    def _tries(self, state: _State) -> Iterator[_State]:
        tried = [mend for _, mend in state.mends if not mend.files]
        for fault in {(one.result.stage, *one.causes): one for one in reversed(state.faults)}.values():
            for chosen in mends_for(state.case(fault), fault.causes):
                if chosen[1] not in tried and self.tries < _MOST_TRIES:
                    tried.append(chosen[1])
                    yield from filter(None, [self._with(state, chosen)])

    def improved(self, state: _State) -> _State:
        """A mend stays if it leads nearer to a pass, at once or after a further one."""
        changed = []
        for tried in self._tries(state) if self.tries < _MOST_TRIES else ():
            if tried.distance < state.distance:
                return self.improved(tried)
            if tried.distance[0] == state.distance[0] and tried.seen != state.seen:
                changed.append(tried)
        deeper = (self.improved(one) for one in changed)
        return next((one for one in deeper if one.distance < state.distance), state)

    def proof(self, found: _State, round_: int) -> tuple[_State, list[Probe]]:
        """With new probes beside those that the search saw. One on which the reference raises can show nothing."""
        session, known = found.result.plan.session, list(found.result.plan.probes)
        reaches_chats = any(re.search("(?<!de)token|template", name) for name in _files_of(found.mends))
        fresh = for_model(fresh_probes(known, round_, reaches_chats), session.parameters, session.original.files)
        state = self.state(found.mends, [*known, *fresh])
        raised = [one.compared.probe for one in state.faults if _has_raised(one.compared)]
        if (usable := [probe for probe in fresh if probe not in raised]) == fresh:
            return state, fresh
        return self.state(found.mends, [*known, *usable]), usable


def _has_raised(compared: ProbeComparison) -> bool:
    return compared.reference.failure is not None and compared.reference.failure.kind in ("raised", "refused")


def repair(original: Result, target: Path) -> Repair | None:
    """Writes the corrected copy of the candidate's folder, if any mend helps. None for a result that passes."""
    if original.judgement.verdict.passes:
        return None
    plan = original.plan
    plan.session.bench.close()
    with scratch_folder(plan.session.folder / ".scratch") as scratch:
        search = _Search(original, scratch)
        failed = [one.compared.probe for one in _State((), original).faults]  # those of the full suite too
        failed = [replace(probe, condition="") for probe in failed if probe.condition not in search.conditions]
        probes = tuple({probe.name: probe for probe in (*plan.probes, *failed)}.values())
        is_as_planned = probes == plan.probes and "reference" not in search.parameters
        start = _State((), original) if is_as_planned else search.state((), probes)
        if (state := search.improved(search.restored(start))).distance >= start.distance:
            return Repair(None, original.verdict, left=tuple(original.judgement.reasons))
        fresh: list[Probe] = []
        for round_ in range(_MOST_ROUNDS):
            if state.faults:
                break
            state, fresh = search.proof(state, round_)
            if round_ == _MOST_ROUNDS - 1 or (further := search.improved(state)) is state:
                break
            state, fresh = further, []  # those had a part in it now
        write_copy(search.folder, _files_of(state.mends), target)
        last = search.state(state.mends, state.result.plan.probes, written=target).result
    in_reference, left = sorted(_files_of(state.mends, "reference_files")), tuple(last.judgement.reasons)
    if in_reference and not last.plan.runners:
        folder = last.plan.session.reference.folder
        in_reference, left = [], (f"The reference has a fault too: mend {', '.join(in_reference)} in {folder}.", *left)
    found = Repair(
        target,
        last.verdict,
        tuple(Change(cause, mend.what, tuple(sorted(mend.files))) for cause, mend in state.mends),
        callers_lines([mend for _, mend in state.mends]),
        last.plan.session.reference_name,
        tuple(probe.name for probe in fresh),
        left,
        tuple(in_reference),
    )
    with (target / "REPAIR.md").open("a", encoding="utf-8") as notes:  # the folder may be of no use without its lines
        notes.write(f"{textwrap.indent(str(found), '    ')}\n\n")
    return found
