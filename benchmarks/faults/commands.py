"""Runs cases through the commands as a user gives them: for `--repair`, and to hold their verdicts together."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.faults.run import Planted, planted
from benchmarks.faults.trial import Trial
from PIL import Image

from enabler_utils import BadInput, compare, evaluate
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.matrix.outcome import run_cell
from enabler_utils.playbook.matrix.plan import Cell
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Plan
from enabler_utils.playbook.repair.outcome import Repair
from enabler_utils.playbook.repair.search import repair
from enabler_utils.playbook.result import Result
from enabler_utils.playbook.session import Session
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import STRICT
from support.command import enabler

_AS_VERDICT = {"match": "passes", "close": "passes", "accepted": "passes", "diverged": "fails", "rejected": "fails"}
_FURTHER_PROMPTS = (  # with fewer short answers, `evaluate` cannot decide on a sound model
    *("Describe it.", "Name its colours.", "Count the corners.", "Is it a photograph?"),
    *(f"What is {where}?" for where in ("on top", "below", "on the left", "on the right", "in the middle", "behind")),
)


def _parameters(bench: Bench, case: Planted) -> dict[str, Any]:
    bench.close()
    trial, folder = case.trial, case.candidate.folder
    model = folder if trial.on_both_sides else case.reference.folder
    return {
        "model_id": str(model),
        "reference": trial.reference,
        "candidate": trial.runner,
        "candidate_model": folder if folder != model else None,
        "family_file": case.candidate.family_file,
        "output_dir": case.folder / "outputs" if trial.on_both_sides else bench.folder / "commands",
    }


@dataclass(frozen=True)
class Repaired:
    trial: Trial
    before: str
    repair: Repair | None
    confirmed: str | None  # a new comparison of the written folder, where the repair needs no lines of the caller's

    @property
    def is_claimed(self) -> bool:
        return bool(self.repair and self.repair.repaired)

    @property
    def is_false(self) -> bool:
        return self.is_claimed and self.confirmed not in (None, "match", "close")

    def __str__(self) -> str:
        if not self.repair:
            return f"NO FAULT {self.trial} -> {self.before}"
        word = "FALSE" if self.is_false else "ok   " if self.is_claimed else "LEFT "
        said = [*map(str, self.repair.changes), *(f"left: {reason:.400}" for reason in self.repair.left)]
        return "\n        ".join([f"{word} {self.trial} -> {self.repair.verdict}", *said])


def _compared(parameters: dict[str, Any], *probes: Probe | None) -> Result:
    with (session := Session(parse_parameters(parameters))).bench:
        return run(Plan(session, tuple(filter(None, probes))))


def run_repairs(bench: Bench, trials: Sequence[Trial], seed: int) -> Iterator[Repaired]:
    for case in planted(bench, trials, seed):
        trial, parameters, confirmed = case.trial, _parameters(bench, case), None
        found = repair(before := _compared(parameters, trial.probe), case.folder / "repaired")
        if found and found.repaired and not found.python:
            # Where the reference had the fault too, the sound export takes its place.
            parameters |= {"model_id": str(case.reference.folder)} if found.reference_files else {}
            with suppress(BadInput):  # a copy that is the model itself again
                confirmed = _compared(parameters | {"candidate_model": found.folder}, trial.probe, trial.hidden).verdict
        yield Repaired(trial, before.verdict, found, confirmed)


def is_one_picture(trial: Trial) -> bool:
    """What all four commands can ask."""
    probe = trial.probe
    return len(probe.turns) == len(probe.pictures) == probe.num_beams == 1 and not probe.stop_ids and not probe.videos


def _by_the_steps(values: dict[str, Any], file: Path) -> str:
    file.write_text(json.dumps({name: value for name, value in values.items() if value}, default=str), encoding="utf-8")
    done = enabler("run", "--params", file, "--steps", "1-3")
    return {0: "match", 1: "diverged", 3: "blocked"}.get(done.returncode, done.stderr[-300:])


def verdicts_of_commands(bench: Bench, case: Planted) -> dict[str, str]:
    (turn,), folder, picture = case.trial.probe.turns, case.folder, case.folder / "picture.png"
    Image.fromarray(turn.pictures[0].pixels()).save(picture)
    prompts = [str(turn.parts[-1]), *_FURTHER_PROMPTS]
    samples = ({"messages": [{"role": "user", "content": f"<image>{p}"}], "images": [picture.name]} for p in prompts)
    (folder / "samples.jsonl").write_text("\n".join(map(json.dumps, samples)), encoding="utf-8")
    values = _parameters(bench, case) | {"max_new_tokens": turn.max_new_tokens}
    asked = values | {"images": [picture], "image_prompts": prompts[:3], "text_prompts": prompts[:3]}  # as steps need
    options = {name: value for name, value in values.items() if name != "model_id"}
    strict = {"ov_config": STRICT}  # as the others run. A CPU's default of bf16 flips near ties of a random model
    verdicts = {
        "compare": compare(values["model_id"], prompt=prompts[0], images=[picture], **options).verdict,
        "run": _by_the_steps(asked, folder / "parameters.json"),
        "evaluate": evaluate(values["model_id"], dataset=folder / "samples.jsonl", **options, **strict).verdict,
        "matrix": run_cell(Cell({"model_id": case.trial.family}, asked, survey=False), folder / "cell").verdict,
    }
    return {command: _AS_VERDICT.get(verdict, verdict) for command, verdict in verdicts.items()}
