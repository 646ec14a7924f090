"""The script of a reproduction: writing it, and running it as its reader will."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pprint import pformat
from typing import Any, NamedTuple

import jinja2

from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.report.reproduction.witness import Witness
from enabler_utils.runners.properties import BACK_END
from enabler_utils.runners.runner import Runner
from enabler_utils.verdict.results import Comparison

SCRIPT = "reproduce.py"
_SEEN = "DIFFERENT"  # the script's last word. Status 1 alone may come from a library that gives up
_TITLES = {"transformers": "transformers", "optimum": "optimum-intel", "genai": "GenAI"}


class Script(NamedTuple):
    claim: str  # what it shows
    text: str
    prints_answers: bool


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
    properties: dict[str, Any] | None  # None in PyTorch


def _block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def render(template: str, **values: Any) -> str:
    """What users or models wrote passes through a filter that keeps it text."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    jinja = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    jinja.filters.update(literal=repr, block=_block, pretty=partial(pformat, width=100, sort_dicts=False, compact=True))
    return jinja.get_template(f"{template}.jinja").render(values, seen_word=_SEEN)


def properties_of(runner: Runner) -> dict[str, Any]:
    """Without the cache's folder, which is a path of this machine."""
    properties = {name: value for name, value in runner.properties.items() if name != "CACHE_DIR"}
    return properties | ({BACK_END: "SDPA"} if runner.kind.uses_genai_build and not runner.kind.paged else {})


def sides_of(comparison: Comparison, included: bool) -> list[Side]:
    sides: list[Side] = []
    for runner in (comparison.reference, comparison.candidate):
        kind = runner.kind
        library = "genai" if kind.uses_genai_build else "optimum" if kind.uses_optimum else "transformers"
        title = _TITLES[library] + (f" ({'paged attention' if kind.paged else 'SDPA'})" if library == "genai" else "")
        name, words = ("export", "OpenVINO export") if kind.runs_ir else ("checkpoint", "checkpoint")
        if sides and sides[0].model.name == name and sides[0].model.folder != runner.folder:
            name, words, title = f"other_{name}", f"other {words}", f"{title} on the other {name}"
        model = Model(name, f"the folder of the {words}", runner.folder, included)
        sides.append(Side(runner, library, title, model, properties_of(runner) if kind.runs_ir else None))
    return sides


def models_of(sides: list[Side]) -> list[Model]:
    return list(dict.fromkeys(side.model for side in sides))


def picture_files(probe: Probe, suffix: str = "png") -> dict[str, Picture]:
    """Each different picture once, under a name that tells nothing."""
    different = {picture.digest: picture for picture in probe.pictures}
    return {f"picture-{number}.{suffix}": picture for number, picture in enumerate(different.values(), 1)}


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
        sides=sides,
        models=models_of(sides),
        pictures=names.values(),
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


def run_script(
    folder: Path, runners: list[Runner], models: list[Model], log: Path, timeout: float
) -> tuple[bool | None, str]:
    """Whether it saw the difference, or None if it failed; and what it printed."""
    runners = sorted(runners, key=lambda runner: runner.kind.uses_genai_build)
    variables = [runner.environment() for runner in runners]
    search = os.pathsep.join(filter(None, (each.get("PYTHONPATH") for each in variables)))
    paths = [str(model.folder.absolute()) for model in models if not model.included]
    with log.open("wb") as errors:
        try:
            done = subprocess.run(
                [runners[-1].python, str(folder / SCRIPT), *paths],
                env={**variables[0], **variables[-1], "PYTHONPATH": search, "PYTHONIOENCODING": "utf-8"},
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
