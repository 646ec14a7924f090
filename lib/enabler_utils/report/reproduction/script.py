"""The script of a reproduction: writing it, and running it as its reader will."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.report.reproduction.rendering import render
from enabler_utils.report.reproduction.witness import Witness
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.results import Comparison

SCRIPT = "reproduce.py"
_SEEN = "DIFFERENT"  # the script's last word. Status 1 alone may come from a library that gives up
_TITLES = {"transformers": "transformers", "optimum": "optimum-intel", "genai": "GenAI"}


@dataclass(frozen=True)
class Model:
    """A folder that the script takes."""

    name: str
    words: str
    folder: Path
    included: bool


@dataclass(frozen=True)
class Side:
    runner: Runner
    library: str
    title: str
    model: Model

    @property
    def properties(self) -> dict[str, Any] | None:
        kind = self.runner.kind
        back_end = {"ATTENTION_BACKEND": "SDPA"} if kind.uses_genai_build and not kind.paged else {}
        return {**self.runner.properties, **back_end} if kind.runs_ir else None


def sides_of(comparison: Comparison, included: bool) -> list[Side]:
    sides: list[Side] = []
    for runner in (comparison.reference, comparison.candidate):
        kind = runner.kind
        library = "genai" if kind.uses_genai_build else "optimum" if kind.uses_optimum else "transformers"
        title = _TITLES[library] + (f" ({'paged attention' if kind.paged else 'SDPA'})" if library == "genai" else "")
        name, words = ("export", "OpenVINO export") if kind.runs_ir else ("checkpoint", "checkpoint")
        if sides and sides[0].model.name == name and sides[0].model.folder != runner.folder:
            name, words, title = f"other_{name}", f"other {words}", f"{title} on the other {name}"
        sides.append(Side(runner, library, title, Model(name, f"the folder of the {words}", runner.folder, included)))
    return sides


def models_of(sides: list[Side]) -> list[Model]:
    return list(dict.fromkeys(side.model for side in sides))


def picture_files(probe: Probe) -> dict[str, Picture]:
    """Each different picture once, under a name that tells nothing."""
    different = {picture.digest: picture for picture in probe.pictures}
    return {f"picture-{number}.png": picture for number, picture in enumerate(different.values(), 1)}


def script_text(sides: list[Side], probe: Probe, witness: Witness) -> str:
    names = {picture.digest: name for name, picture in picture_files(probe).items()}
    libraries = {side.library for side in sides}
    remote = any(side.runner.trust_remote_code for side in sides)
    classes = sides[0].runner.files.config.get("auto_map", {}) if remote else {}
    is_causal = "AutoModelForCausalLM" in classes and "AutoModelForImageTextToText" not in classes
    penalty = {} if probe.repetition_penalty is None else {"repetition_penalty": float(probe.repetition_penalty)}
    is_text = [[isinstance(part, str) for part in turn.parts] for turn in probe.turns]
    turns = [
        {
            "parts": [repr(p) if isinstance(p, str) else f"HERE / {names[p.digest]!r}" for p in turn.parts],
            "max_new_tokens": turn.max_new_tokens,
        }
        for turn in probe.turns
    ]
    return render(
        "reproduce.py",
        seen_word=_SEEN,
        sides=sides,
        models=models_of(sides),
        libraries=libraries,
        hugging_face=bool(libraries - {"genai"}),
        auto_class="AutoModelForCausalLM" if is_causal else "AutoModelForImageTextToText",
        remote=", trust_remote_code=True" * remote,
        probe=probe,
        turns=turns,
        needs_tags=any(order != sorted(order) for order in is_text),  # pictures that lead their message need none
        settings={"do_sample": False, "num_beams": probe.num_beams, "num_return_sequences": 1, **penalty},
        witness=witness,
        tapped_file=witness.tap and f"openvino_{witness.tap[0]}_model.xml",
        watches_optimum="optimum" in libraries and witness.kind in ("inputs_embeds", "position_ids"),
    )


def run_script(folder: Path, sides: list[Side], log: Path, timeout: float) -> tuple[bool | None, str]:
    """Whether it saw the difference, or None if it failed; and what it printed."""
    runners = sorted((side.runner for side in sides), key=lambda runner: runner.kind.uses_genai_build)
    variables = [runner.environment() for runner in runners]
    search = os.pathsep.join(filter(None, (each.get("PYTHONPATH") for each in variables)))
    paths = [str(model.folder.absolute()) for model in models_of(sides) if not model.included]
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as errors:
        try:
            done = subprocess.run(
                [runners[-1].python, str(folder / SCRIPT), *paths],
                env={**variables[0], **variables[1], "PYTHONPATH": search, "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                timeout=timeout,
                encoding="utf-8",
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            return None, ""
    output = done.stdout.strip()
    return {(1, True): True, (0, False): False}.get((done.returncode, output.endswith(_SEEN))), output
