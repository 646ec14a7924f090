"""Puts a reproduction together from a probe that diverges, and runs it before it is handed over."""

import os
import platform
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from enabler_utils.core.progress import announce, in_notebook
from enabler_utils.errors import Blocked
from enabler_utils.probes.probe import Probe
from enabler_utils.report.reproduction.folder import copy_model, publish, without_paths
from enabler_utils.report.reproduction.rendering import code, render
from enabler_utils.report.reproduction.script import (
    SCRIPT,
    Side,
    models_of,
    picture_files,
    run_script,
    script_text,
    sides_of,
)
from enabler_utils.report.reproduction.shrinking import failing_turn, is_private
from enabler_utils.report.reproduction.witness import Witness, witnesses
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.results import Comparison, ProbeComparison

REPORT = "report.md"
_SWITCHES = ("VISION_PREPROCESS",)  # environment variables that change what GenAI computes


@dataclass(frozen=True)
class Draft:
    comparison: Comparison  # of the smallest probe alone
    random_weights: bool
    include_my_files: bool
    hub_id: str
    known_folders: Sequence[Path]  # of this machine, to be kept out of the report

    @property
    def compared(self) -> ProbeComparison:
        return self.comparison.probes[0]

    @property
    def probe(self) -> Probe:
        return replace(self.compared.probe, turns=self.compared.probe.turns[: failing_turn(self.compared) + 1])

    @property
    def sides(self) -> list[Side]:
        return sides_of(self.comparison, included=self.random_weights or self.include_my_files)

    @property
    def private_pictures(self) -> list[str]:
        return [name for name, picture in picture_files(self.probe).items() if is_private(picture)]

    @property
    def withheld(self) -> list[str]:
        return [] if self.include_my_files else self.private_pictures


def write(draft: Draft, folder: Path, log: Path, timeout: float) -> list[str]:
    """Returns what the user should know before sending the folder."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=log.parent, prefix=".reproduction-") as scratch:
        staging = Path(scratch).absolute()
        for model in models_of(draft.sides):
            if model.included:
                copy_model(model.folder, staging / model.name)
        for name, picture in picture_files(draft.probe).items():
            Image.fromarray(picture.pixels()).save(staging / name)
        witness, ran, output = _find_script(draft, staging, log, timeout)
        for name in draft.withheld:
            (staging / name).unlink()
        (staging / REPORT).write_bytes(_report(draft, witness, ran, output).encode("utf-8", "backslashreplace"))
        publish(staging, folder)
    return _advice(draft) + ([] if ran else [f"The script failed here, so it is unproven. See {log}."])


def _find_script(draft: Draft, staging: Path, log: Path, timeout: float) -> tuple[Witness, bool, str]:
    """Leaves the first script that sees the difference, or else the first that could not run."""

    def save(witness: Witness) -> None:
        (staging / SCRIPT).write_text(script_text(draft.sides, draft.probe, witness), encoding="utf-8")

    failed = []
    for witness in witnesses(draft.comparison, draft.compared):
        announce(f"Running the script, which compares {witness.words}")
        save(witness)
        seen, output = run_script(staging, draft.sides, log, timeout)
        if seen:
            return witness, True, output
        failed += [witness] if seen is None else []
    if not failed:
        raise Blocked(
            "No reproduction was written: a script that stands alone sees no difference in the prompt, the pixels, "
            "the language model's inputs, the logits or the answer. Send the comparison's report instead."
        )
    save(failed[0])
    return failed[0], False, ""


def _advice(draft: Draft) -> list[str]:
    advice, option = [], "include_my_files=True" if in_notebook() else "--include-my-files"
    if draft.random_weights:
        advice.append("Its model has random weights, and your model's configuration, tokenizer and chat template.")
    elif draft.include_my_files:
        advice.append("It holds YOUR WEIGHTS.")
    else:
        advice.append(f"It holds no model, so the script takes the model's path. {option} adds your weights.")
    if names := ", ".join(draft.private_pictures):
        what = f"{names} is left out. {option} adds it" if draft.withheld else f"it holds YOURS as {names}"
        advice.append(f"The fault does not show on a test card in place of your picture, so {what}.")
    if any(is_private(part) for turn in draft.probe.turns for part in turn.parts if isinstance(part, str)):
        advice.append("It holds some of YOUR PROMPT, since the fault does not show on a neutral one. Read it first.")
    return advice


def _contents(draft: Draft) -> list[str]:
    models = models_of(draft.sides)
    name = code(draft.hub_id) if draft.hub_id else "the reporter's model"
    folders = " and ".join(f"`{model.name}/`" for model in models)
    if draft.random_weights:
        sentences = [f"{folders}: a small model with random weights, and the architecture and processor of {name}."]
    elif draft.include_my_files:
        sentences = [f"{folders}: {name}, with its real weights."]
    else:
        needed = ", and ".join(f"{model.name.upper()} is {model.words}" for model in models)
        sentences = [f"No model is included, since the difference was seen only on {name}. {needed}."]
    for file, picture in picture_files(draft.probe).items():
        what = "the reporter's picture" if file in draft.private_pictures else "a test picture"
        missing = " It is not included: save it beside the script, in RGB." * (file in draft.withheld)
        sentences.append("`{}`: {}, {}x{}.{}".format(file, what, *picture.size, missing))
    return sentences


def _messages(probe: Probe) -> list[str]:
    names = {picture.digest: name for name, picture in picture_files(probe).items()}
    lines = [
        f"{'Chat turn' if probe.chat else 'Request'} {number}: "
        + " ".join(repr(part) if isinstance(part, str) else names[part.digest] for part in turn.parts)
        + f" (max_new_tokens={turn.max_new_tokens})"
        for number, turn in enumerate(probe.turns, 1)
    ]
    return [*lines, "Greedy search" if probe.num_beams == 1 else f"Beam search with {probe.num_beams} beams"]


def _versions(draft: Draft) -> list[str]:
    versions: dict[str, str] = {}
    for side, trace in zip(draft.sides, (draft.compared.reference, draft.compared.candidate), strict=True):
        versions |= side.runner.software()["libraries"]
        versions |= {name: trace.info[name] for name in ("openvino", "openvino-genai") if name in trace.info}
    devices = sorted({side.runner.device for side in draft.sides if side.runner.kind.runs_ir} or {"CPU"})
    machine = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {', '.join(devices)}"
    return [*(f"{name} {version}" for name, version in sorted(versions.items()) if version != "absent"), machine]


def _report(draft: Draft, witness: Witness, ran: bool, output: str) -> str:
    first = draft.compared.describe_divergence()
    assert first
    findings = [first["observed"]]
    for cause in (first, *first["also"]):
        findings += [f"{cause['cause']}: {cause['evidence']}", *filter(None, [cause["fix"]])]
    if draft.withheld and first["stage"] == Stage.GENERATION:  # an answer describes the picture
        findings = []
    if draft.withheld and witness.kind == "answer":
        output = ""
    folders = [*draft.known_folders, *(model.folder for model in models_of(draft.sides))]
    switches = [f"{name}={shlex.quote(os.environ[name])}" for name in _SWITCHES if name in os.environ]
    arguments = [model.name.upper() for model in models_of(draft.sides) if not model.included]
    return render(
        "report.md",
        model_type=draft.comparison.reference.files.model_type,
        sides=draft.sides,
        witness=witness,
        stage=first["stage"],
        cause=first["cause"],
        findings=[without_paths(text, folders) for text in dict.fromkeys(findings)],
        command=" ".join([*switches, "python", SCRIPT, *arguments]),
        ran=ran,
        output=without_paths(output, folders),
        messages=_messages(draft.probe),
        contents=_contents(draft),
        versions=_versions(draft),
    )
