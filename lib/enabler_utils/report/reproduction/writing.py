"""Puts a reproduction together from a probe that diverges, and runs it before it is handed over."""

import os
import platform
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from enabler_utils.core.progress import announce, in_notebook
from enabler_utils.errors import Blocked
from enabler_utils.port.analysis.markdown import code
from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.report.reproduction import script, shrinking
from enabler_utils.report.reproduction.folder import copy_model, publish
from enabler_utils.report.reproduction.script import SCRIPT, Model, Script
from enabler_utils.report.reproduction.witness import witnesses
from enabler_utils.report.wording import without_paths
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.results import Comparison, ProbeComparison

_SWITCHES = ("VISION_PREPROCESS",)  # environment variables that change what GenAI computes


@dataclass(frozen=True)
class Draft:
    """A difference between two libraries."""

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
        return shrinking.up_to_the_fault(self.compared)

    @property
    def runners(self) -> list[Runner]:
        return [self.comparison.reference, self.comparison.candidate]

    @property
    def holds_models(self) -> bool:
        return self.random_weights or self.include_my_files

    @property
    def models(self) -> list[Model]:
        return script.models_of(script.sides_of(self.comparison, self.holds_models))

    @property
    def pictures(self) -> dict[str, Picture]:
        return script.picture_files(self.probe)

    def is_private(self, part: str | Picture) -> bool:
        return shrinking.is_private(part)

    @property
    def withheld(self) -> list[str]:
        return [name for name, one in self.pictures.items() if self.is_private(one) and not self.include_my_files]

    def messages(self) -> list[str]:
        probe, names = self.probe, {picture.digest: name for name, picture in self.pictures.items()}
        lines = [
            f"{'Chat turn' if probe.chat else 'Request'} {number}: "
            + " ".join(repr(part) if isinstance(part, str) else names[part.digest] for part in turn.parts)
            + f" (max_new_tokens={turn.max_new_tokens})"
            for number, turn in enumerate(probe.turns, 1)
        ]
        return [*lines, f"Beam search with {probe.num_beams} beams" if probe.has_beams else "Greedy search"]

    def scripts(self) -> list[Script]:
        """To be tried in turn."""
        sides = script.sides_of(self.comparison, self.holds_models)
        claim = f"{sides[1].title} differs from {sides[0].title} in"
        return [
            Script(f"{claim} {one.words}", script.script_text(sides, self.probe, one), one.kind == "answer")
            for one in witnesses(self.comparison, self.compared)
        ]


def write(draft: Draft, folder: Path, log: Path, timeout: float) -> list[str]:
    """Returns what the user should know before sending the folder."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=log.parent, prefix=".reproduction-") as scratch:
        staging = Path(scratch).absolute()
        for model in draft.models if draft.holds_models else ():
            copy_model(model.folder, staging / model.name)
        for name, picture in draft.pictures.items():
            if name.endswith(".npy"):
                np.save(staging / name, picture.pixels())
            else:
                Image.fromarray(picture.pixels()).save(staging / name)
        chosen, output = _find_script(draft, staging, log, timeout)
        for name in draft.withheld:
            (staging / name).unlink()
        (staging / "report.md").write_bytes(_report(draft, chosen, output).encode("utf-8", "backslashreplace"))
        publish(staging, folder)
    return _advice(draft) + ([] if output else [f"The script failed here, so it is unproven. See {log}."])


def _find_script(draft: Draft, staging: Path, log: Path, timeout: float) -> tuple[Script, str]:
    """Leaves the first that sees the difference, with its output, or else the first that could not run, with none."""
    failed = []
    for one in draft.scripts():
        announce(f"Running the script, to see whether {one.claim}")
        (staging / SCRIPT).write_text(one.text, encoding="utf-8")
        seen, output = script.run_script(staging, draft.runners, draft.models, log, timeout)
        if seen:
            return one, output
        failed += [one] if seen is None else []
    if not failed:
        raise Blocked(
            "No reproduction was written: a script that stands alone does not see the difference. "
            "Send the comparison's report instead."
        )
    (staging / SCRIPT).write_text(failed[0].text, encoding="utf-8")
    return failed[0], ""


def _advice(draft: Draft) -> list[str]:
    advice, option = [], "include_my_files=True" if in_notebook() else "--include-my-files"
    if draft.random_weights:
        advice.append("Its model has random weights, and your model's configuration, tokenizer and chat template.")
    elif draft.include_my_files:
        advice.append("It holds YOUR WEIGHTS.")
    else:
        advice.append(f"It holds no model, so the script takes the model's path. {option} adds your weights.")
    if names := ", ".join(name for name, picture in draft.pictures.items() if draft.is_private(picture)):
        left_out = f"The fault does not show on a test card, and your own {names} is left out. {option} adds it."
        advice.append(left_out if draft.withheld else f"It holds YOUR PICTURE as {names}.")
    if any(draft.is_private(part) for turn in draft.probe.turns for part in turn.parts if isinstance(part, str)):
        advice.append("It holds some of YOUR PROMPT. Read it before you send it.")
    return advice


def _contents(draft: Draft) -> list[str]:
    models, name = draft.models, code(draft.hub_id) if draft.hub_id else "the reporter's model"
    folders = " and ".join(f"`{model.name}/`" for model in models)
    if draft.random_weights:
        sentences = [f"{folders}: a small model with random weights, and the architecture and processor of {name}."]
    elif draft.include_my_files:
        sentences = [f"{folders}: {name}, with its real weights."]
    else:
        needed = ", and ".join(f"{model.name.upper()} is {model.words}" for model in models)
        sentences = [f"No model is included. The difference was seen on {name}. {needed}."]
    for file, picture in draft.pictures.items():
        what = "the reporter's picture" if draft.is_private(picture) else "a test picture"
        missing = " It is not included: save it beside the script, in RGB." * (file in draft.withheld)
        sentences.append("`{}`: {}, {}x{}.{}".format(file, what, *picture.size, missing))
    return sentences


def _versions(draft: Draft) -> list[str]:
    versions: dict[str, str] = {}
    for runner in draft.runners:
        versions |= runner.software()["libraries"]
    for trace in (draft.compared.reference, draft.compared.candidate):
        versions |= {name: trace.info[name] for name in ("openvino", "openvino-genai") if name in trace.info}
    devices = sorted({runner.device for runner in draft.runners if runner.kind.runs_ir} or {"CPU"})
    machine = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {', '.join(devices)}"
    return [*(f"{name} {version}" for name, version in sorted(versions.items()) if version != "absent"), machine]


def _report(draft: Draft, chosen: Script, output: str) -> str:
    first = draft.compared.describe_divergence()
    assert first
    findings = [first["observed"]]
    for cause in (first, *first["also"]):
        findings += [f"{cause['cause']}: {cause['evidence']}", *filter(None, [cause["fix"]])]
    if draft.withheld and first["stage"] == Stage.GENERATION:  # an answer describes the picture
        findings = []
    folders = [*draft.known_folders, *(model.folder for model in draft.models)]
    switches = [f"{name}={shlex.quote(os.environ[name])}" for name in _SWITCHES if name in os.environ]
    arguments = [model.name.upper() for model in draft.models if not model.included]
    return script.render(
        "report.md",
        model_type=code(draft.comparison.reference.files.model_type),
        claim=chosen.claim,
        stage=first["stage"],
        cause=first["cause"],
        findings=[without_paths(text, folders) for text in dict.fromkeys(findings)],
        command=" ".join([*switches, "python", SCRIPT, *arguments]),
        ran=bool(output),
        output="" if draft.withheld and chosen.prints_answers else without_paths(output, folders),
        messages=draft.messages(),
        contents=_contents(draft),
        versions=_versions(draft),
    )
