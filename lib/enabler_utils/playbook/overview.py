"""The status of a model's enablement, from its checkpoints as they stand."""

from importlib.metadata import version

from enabler_utils.playbook.checkpoints import STEPS, Checkpoint
from enabler_utils.playbook.guidance import ENABLED, PROTOTYPE_VERIFIED, next_action, not_run
from enabler_utils.playbook.session import Session
from enabler_utils.playbook.staleness import Standing, standing
from enabler_utils.report.index import Overview, StepOverview, write_index
from enabler_utils.runners.kinds import GENAI, KINDS, PROTOTYPE
from enabler_utils.verdict.audit.coverage import lacking_essentials

_DELIVERABLES = {
    "Analysis and design": "analysis.md",
    "Text-only test": "test_text_only_compare.py",
    "Image test": "test_image_text_compare.py",
    "Video test": "test_video_compare.py",
    "Port patch": "genai-port.patch",
    "Test suite patch": "genai-tests.patch",
    "Engine patch": "genai-engine.patch",
    "Pull request text": "genai-pull-request.md",
    "Pull request diff": "genai-pull-request.patch",
}
_REMARKS = {4: "Its tests run on a tiny model with random weights, and not on your model's."}
_LOGS = {1: ("export", "analysis"), 2: ("build",), 4: ("twin", "pytest", "genai-pytest")}  # besides the runners'
_PROTOTYPE = "The prototype is our pipeline in Python, which runs the export as a port to GenAI would."


def notices(session: Session) -> list[str]:
    """What every report of this run must say."""
    said = {
        "This ran on a twin, a tiny copy with random weights, not on the real ones.": session.is_twin,
        "The weights are random, so a pass says nothing about a trained model.": (
            session.has_random_weights and not session.is_twin
        ),
        "ignore_gates is on: a step runs even if an earlier one has failed.": session.parameters.ignore_gates,
    }
    return [text for text, applies in said.items() if applies]


def status_of(steps: list[Standing], twin: bool, random_weights: bool = False) -> tuple[str, str]:
    """The status, and the reason for it."""
    for step in steps:
        if step.state == "failed" and step.checkpoint and step.step in (2, 3):
            return "diverged", str(step)
    for step in steps:
        # Tests and review that are out of date take nothing from what steps 2 and 3 have just shown.
        if step.state in ("failed", "blocked") or (step.state == "stale" and step.step <= 3):
            return "blocked", str(step)
    if missing := next((step for step in steps[:3] if step.state != "passed"), None):
        return "incomplete", str(missing)
    if twin:
        return "incomplete", "The twin passed. Run without `twin` to verify the real weights."
    compared = [one for step in steps[1:3] for one in step.comparisons]
    ports = [one for one in compared if one["role"] == "port"]
    open_steps = " and ".join(str(step.step) for step in steps[3:] if step.state != "passed")
    rest = f" Still to run: step{'s' * (' ' in open_steps)} {open_steps}." if open_steps else ""
    if accepted := sum(step.checkpoint.accepted for step in steps[1:3] if step.checkpoint):
        rest = f" Accepted differences: {accepted}.{rest}"
    if all(KINDS[c["reference"]].runs_ir for c in compared):
        rest = f" The export was not checked against PyTorch.{rest}"
    references = " and ".join(sorted({port["reference"] for port in ports}))
    if any(KINDS[port["reference"]].port for port in ports):
        return "incomplete", f"The candidate agrees with {references}, which is no independent reference."
    if all(KINDS[port["candidate"]].port == GENAI.port for port in ports):
        if random_weights:
            return "incomplete", "GenAI passed, but the weights are random. Run on a trained model of this family."
        in_genai = [c for c in compared if KINDS[c["candidate"]].port == GENAI.port]
        if lacking := lacking_essentials(in_genai):
            return "incomplete", f"GenAI passed, but no probe had {' or '.join(lacking)}. Set probes to full.{rest}"
        backends = " and ".join(sorted({port["provenance"]["candidate"]["backend"] for port in ports}))
        return ENABLED, f"The real VLMPipeline ({backends} attention) agrees with {references}.{rest}"
    if all(KINDS[port["candidate"]].port == PROTOTYPE.port for port in ports):
        return PROTOTYPE_VERIFIED, f"The prototype agrees with {references}. GenAI itself has not run it.{rest}"
    return "incomplete", "Neither GenAI nor the prototype was the candidate."


def write_overview(session: Session) -> Overview:
    """Write index.html and summary.md, and return what they show."""
    steps = [standing(session, step) for step in STEPS]
    status, reason = status_of(steps, session.parameters.twin, session.has_random_weights)
    overview: Overview = {
        "model": session.hub_id or session.original.name,
        "model_type": session.original.files.model_type,
        "status": status,
        "reason": reason,
        "next_action": next_action(session, steps, status),
        "not_run": not_run(session, steps),
        "notices": notices(session),
        "steps": [_describe(session, step) for step in steps],
        "versions": session.environment.versions() | {"openvino-genai": version("openvino-genai")},
        "links": {label: name for label, name in _DELIVERABLES.items() if (session.folder / name).is_file()},
    }
    write_index(session.folder, overview)
    return overview


def _describe(session: Session, step: Standing) -> StepOverview:
    current, on_prototype = step.current, any(KINDS[one["candidate"]].uses_family_file for one in step.comparisons)
    return {
        "number": step.step,
        "title": STEPS[step.step][1],
        "state": step.state,
        "remark": _PROTOTYPE if on_prototype and step.step == 2 else _REMARKS.get(step.step, "") * bool(current),
        "reasons": step.reasons,
        "warnings": current.warnings if current else [],
        "seconds": current.seconds if current else None,
        "finished": current.finished if current else "",
        "report": current.report if current else None,
        "logs": _logs(session, current) if current and current.status != "passed" else [],
        "comparisons": step.comparisons,
        "facts": current.facts if current else {},
    }


def _logs(session: Session, checkpoint: Checkpoint) -> list[str]:
    runners = [one[side] for one in checkpoint.comparisons for side in ("reference", "candidate")]
    paths = map(session.log, dict.fromkeys([STEPS[checkpoint.step][0], *_LOGS.get(checkpoint.step, ()), *runners]))
    written = (path for path in paths if path.is_relative_to(session.folder) and path.is_file() and path.stat().st_size)
    return [path.relative_to(session.folder).as_posix() for path in written]
