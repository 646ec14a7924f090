"""From a comparison that diverges to a folder for a bug report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from enabler_utils.core.progress import announce
from enabler_utils.errors import BadInput, EnablerError, suggestion
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.playbook.engine import compare_pair
from enabler_utils.playbook.session import Session
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.probe import Probe
from enabler_utils.report.reproduction.folder import check_target
from enabler_utils.report.reproduction.serving import ServingDraft, shows_against_itself
from enabler_utils.report.reproduction.shrinking import Fault, plain, shrink, up_to_the_fault
from enabler_utils.report.reproduction.writing import Draft, write
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.kinds import GENAI, OPTIMUM
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.results import Comparison, ProbeComparison
from enabler_utils.verdict.serving.conditions import CONDITIONS


class NothingToReproduce(BadInput):
    """The comparison has no difference that a script could show to the makers of a library."""


def write_reproduction(
    session: Session,
    comparison: Comparison,
    folder: str | Path,
    include_my_files: bool = False,
    probe: str | None = None,
) -> Path:
    """Of the probe with this name, or else of the one that diverges at the earliest stage."""
    folder, session = Path(folder).expanduser(), session.twin() if comparison.on_twin else session
    comparison = replace(comparison, probes=(_chosen(comparison, probe),))
    models = [session.original.folder, comparison.reference.folder, comparison.candidate.folder]
    check_target(folder, models)
    known = [*models, session.parameters.output_dir, *filter(None, [session.parameters.genai_checkout])]
    if _is_of_serving(candidate := comparison.candidate, comparison.probes[0], include_my_files):
        is_random = session.is_our_own and candidate.folder == session.export_folder and not candidate.serving.adapter
        draft: Draft = ServingDraft(comparison, is_random, include_my_files, session.hub_id, known)
    else:
        with session.bench:
            comparison = _between_libraries(session, _expressible(session, comparison))
        small = _on_random_weights(session, comparison)
        with session.bench:
            smallest = small or _shrunk(comparison, comparison.probes[0], partial(_trial, session, comparison, None))
        draft = Draft(smallest, small is not None, include_my_files, session.hub_id, known)
    advice = write(draft, folder, session.log("reproduction"), 2 * session.parameters.probe_timeout)
    announce(" ".join([f"Wrote a reproduction to {folder}.", *advice]))
    return folder


def _chosen(comparison: Comparison, name: str | None) -> ProbeComparison:
    names = [compared.probe.name for compared in comparison.probes]
    if name is not None and name not in names:
        raise BadInput(f"The comparison has no probe {name!r}. {suggestion(name, names)}")
    compared = comparison.first_diverged if name is None else comparison[name]
    if compared is None or compared.first_divergence is None:
        judged = compared or comparison
        reason = f" {judged.blocker}" if judged.blocker else ""
        raise NothingToReproduce(
            f"There is nothing to reproduce: the verdict of {comparison.title} is {judged.verdict}.{reason}"
        )
    return compared


def _is_of_serving(candidate: Runner, compared: ProbeComparison, include_my_files: bool) -> bool:
    """Whether it takes the script of serving. Raises if that cannot show it either."""
    kind, probe, first = candidate.kind, compared.probe, compared.first_divergence
    is_of_decoding = probe.decoding and first and first.stage == "generation"
    has_script = kind.uses_genai_build and shows_against_itself(compared)
    if not (has_script or kind.remote or kind.imitates or candidate.serving.adapter or is_of_decoding):
        return False
    if not has_script or kind.imitates or probe.chat or probe.videos:
        raise NothingToReproduce(
            "No reproduction was written: no script shows a server, an adapter against PEFT, a request's own settings, "
            "or a chat or a video under a scheduler. Send the comparison's report instead."
        )
    if probe.condition not in CONDITIONS and not include_my_files:
        raise BadInput(
            "No reproduction was written, since it would hold your prompts and pictures. Ask to include your files, or "
            "set conditions to all, whose requests are built in."
        )
    return True


def _again(
    session: Session, comparison: Comparison, reference: Runner, candidate: Runner, probe: Probe
) -> Comparison | None:
    """None unless it has the fault of `comparison`."""
    again = compare_pair(session, reference, candidate, [probe])
    return again if Fault.of(again.probes[0]) == Fault.of(comparison.probes[0]) else None


def _expressible(session: Session, comparison: Comparison) -> Comparison:
    probe, runners = comparison.probes[0].probe, (comparison.reference, comparison.candidate)
    if any(runner.kind.uses_transformers and not runner.files.chat_template for runner in runners):
        raise NothingToReproduce(
            "No reproduction was written: the script builds its prompt with the chat template, and this model has "
            "none. Send the comparison's report instead."
        )
    if plain(probe) == probe:
        return comparison
    is_whole = probe.turns and all(turn.parts for turn in plain(probe).turns)
    if is_whole and (again := _again(session, comparison, *runners, plain(probe))):
        return again
    raise NothingToReproduce(
        "No reproduction was written: the script can send only user messages of text and pictures, and the fault "
        f"of {probe.name} does not show without the rest of it, such as a system message, a given history or a video. "
        "Send the comparison's report instead."
    )


def _between_libraries(session: Session, comparison: Comparison) -> Comparison:
    """The prototype is no library that a report could go to. One that runs its export may have the same fault."""
    runners, compared = (comparison.reference, comparison.candidate), comparison.probes[0]
    ours = [runner for runner in runners if runner.kind.uses_family_file]
    if not ours:
        return comparison
    if len(ours) == 1 and exported_by_optimum(ours[0].files):
        other = runners[runners[0] is ours[0]]
        # Against optimum-intel on the same export, only GenAI can tell whose fault it is.
        library = GENAI if other.kind.uses_optimum and other.folder == ours[0].folder else OPTIMUM
        if library is OPTIMUM or session.genai_refusal(ours[0].folder) is None:
            name = library.name if library.paged == ours[0].kind.paged else library.other_back_end or library.name
            stand_in = session.runner(name, ours[0].folder)
            reference, candidate = (stand_in if runner is ours[0] else runner for runner in runners)
            if again := _again(session, comparison, reference, candidate, compared.probe):
                announce(f"{stand_in.name} has the same fault as {ours[0].name}, and takes its place")
                return again
    first = compared.describe_divergence()
    raise NothingToReproduce(
        "There is nothing to report upstream: the difference was seen only with the prototype, which is part of "
        "vlm-enabler and of no library." + (f" {first['fix'].rstrip('.')}." if first and first["fix"] else "")
    )


def _on_random_weights(session: Session, comparison: Comparison) -> Comparison | None:
    """The smallest probe on the twin, or on a model that we made ourselves. None if the fault does not show there."""
    runners, compared = (comparison.reference, comparison.candidate), comparison.probes[0]
    if session.is_our_own and all(
        runner.folder in (session.checkpoint_folder, session.export_folder) for runner in runners
    ):
        with session.bench, Bench(session.bench.folder, session.bench.timeout) as beside:
            return _shrunk(comparison, compared, partial(_trial, session, comparison, beside))
    if comparison.reference.name == comparison.candidate.name:  # they differ in their files, and a twin has one set
        return None
    try:
        twin = session.twin()
        reference, candidate = (replace(runner, folder=twin.runner(runner.name).folder) for runner in runners)
        pair = replace(comparison, reference=reference, candidate=candidate)
        with twin.bench, Bench(twin.bench.folder, twin.bench.timeout) as beside:
            run = partial(_trial, twin, pair, beside)
            first = run(up_to_the_fault(compared))
            if Fault.of(first) == Fault.of(compared):
                return _shrunk(pair, first, run)
        announce("The fault does not show on a twin with random weights")
    except EnablerError as error:
        announce(f"The fault could not be tried on a twin with random weights: {error}")
    return None


def _trial(session: Session, pair: Comparison, beside: Bench | None, probe: Probe) -> ProbeComparison:
    """A reference takes far longer to start than to run a small model, so it stays alive on the bench `beside`."""
    probe = replace(probe, name="trial")
    if beside:
        beside.trace(pair.reference, probe)
    return compare_pair(session, pair.reference, pair.candidate, [probe]).probes[0]


def _shrunk(pair: Comparison, compared: ProbeComparison, run: Callable[[Probe], ProbeComparison]) -> Comparison:
    return replace(pair, probes=(shrink(compared, run, geometry_of(pair.reference.files)),))
