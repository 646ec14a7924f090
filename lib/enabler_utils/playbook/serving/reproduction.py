"""For a fault in serving: a folder with a script that needs only GenAI, and holds a request against itself alone."""

import pprint
import tempfile
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfile
from typing import Any

import jinja2
import numpy as np

from enabler_utils.core.jobs.processes import run_logged
from enabler_utils.core.progress import announce
from enabler_utils.diagnosis.serving.settings import UNDOINGS
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.example import EXAMPLE_PREFIX
from enabler_utils.playbook.session import Session
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.report.reproduction.folder import copy_model, publish, without_paths
from enabler_utils.report.reproduction.rendering import code
from enabler_utils.runners.properties import BACK_END
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.serving import ADAPTER_WEIGHTS
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.verdict.results import ProbeComparison
from enabler_utils.verdict.serving.conditions import CONDITIONS

_SCRIPT, _SEEN = "reproduce.py", "They differ."
_OF_THE_SCHEDULER = [one.cause.name for one in UNDOINGS if one.scheduler]


def _shows_against_itself(compared: ProbeComparison) -> bool:
    first = compared.describe_divergence()
    return bool(compared.probe.condition or (first and first["cause"] in _OF_THE_SCHEDULER))


def is_of_serving(candidate: Runner, compared: ProbeComparison) -> bool:
    """Whether the usual script, which runs two libraries plainly, would run something else than was compared."""
    kind, is_late = candidate.kind, compared.first_divergence and compared.first_divergence.stage == "generation"
    is_special = kind.remote or kind.imitates or candidate.serving.adapter or (compared.probe.decoding and is_late)
    return bool(is_special or (kind.uses_genai_build and _shows_against_itself(compared)))


def write_serving_script(
    session: Session, candidate: Runner, compared: ProbeComparison, folder: Path, include_my_files: bool
) -> Path:
    probe, runner = compared.probe, candidate.moved("CPU", {})
    if not _shows_against_itself(compared) or runner.kind.imitates or probe.chat or probe.videos:
        raise BadInput(
            "No reproduction was written: no script shows a server, an adapter against PEFT, a request's own settings, "
            "or a chat or a video under a scheduler. Send the comparison's report instead."
        )
    is_built_in = probe.condition in CONDITIONS
    if not (is_built_in or include_my_files):
        raise BadInput(
            "No reproduction was written, since it would hold your prompts and pictures. Ask to include your files, or "
            "set conditions to all, whose requests are built in."
        )
    is_ours = session.parameters.twin or session.original.given.startswith(EXAMPLE_PREFIX)
    has_model = include_my_files or (is_ours and runner.folder == session.export_folder)
    adapter, log = runner.serving.adapter and runner.serving.adapter / ADAPTER_WEIGHTS, session.log("reproduction")
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=log.parent, prefix=".reproduction-") as scratch:
        staging = Path(scratch).absolute()
        if has_model:
            copy_model(runner.folder, staging / "model")
        if adapter and include_my_files:
            copyfile(adapter, staging / ADAPTER_WEIGHTS)
        files = {picture.digest: picture for picture in probe.pictures}
        for number, picture in enumerate(files.values(), 1):
            np.save(staging / f"picture-{number}.npy", picture.pixels())
        (staging / _SCRIPT).write_text(_script(runner, probe, list(files)), encoding="utf-8")
        command = [runner.python, staging / _SCRIPT, runner.folder.absolute(), *filter(None, [adapter])]
        run_logged(
            list(map(str, command)),
            log,
            "Running the script",
            runner.environment(),
            timeout=2 * session.parameters.probe_timeout,
        )
        if _SEEN not in (output := log.read_text(encoding="utf-8", errors="replace")):
            raise Blocked(
                f"No reproduction was written: a script without taps does not show the difference. See {log}."
            )
        arguments = ["MODEL"] * (not has_model or bool(adapter and not include_my_files)) + ["ADAPTER_FILE"] * bool(
            adapter and not include_my_files
        )
        report = "\n".join(_report(runner, compared, arguments, output))
        (staging / "report.md").write_text(
            without_paths(report, [runner.folder, session.parameters.output_dir]), encoding="utf-8"
        )
        publish(staging, folder)
    held = (
        "It holds YOUR FILES."
        if include_my_files
        else "Its model has random weights."
        if has_model
        else "It holds no model, so the script takes the model's path."
    )
    announce(f"Wrote a reproduction to {folder}. {held}")
    return folder


def _script(runner: Runner, probe: Probe, pictures: list[str]) -> str:
    def described(turn: Turn) -> dict[str, Any]:
        question = Question(probe, list(turn.messages), turn.max_new_tokens, len(turn.messages), manner=turn.manner)
        history = question.tagged_history()
        return {
            "prompt": history[0]["content"] if question.is_plain else history,
            "images": [f"picture-{pictures.index(picture.digest) + 1}.npy" for picture in question.new_pictures()],
            "max_new_tokens": turn.max_new_tokens,
            **{
                name: list(v) if name == "says" else v
                for name, v in turn.manner.content().items()
                if name not in ("crowded", "streamed", "numbered")
            },
        }

    changes, properties = (
        probe.pipeline.get("scheduler"),
        {**runner.properties, **({} if runner.kind.paged else {BACK_END: "SDPA"})},
    )
    has_scheduler = changes is not None or runner.scheduler is not None
    values = {
        "properties": pprint.pformat(properties, width=100, sort_dicts=False),
        "scheduler": has_scheduler
        and pprint.pformat(runner.scheduler_with(changes or {}), width=100, sort_dicts=False),
        "requests": pprint.pformat(list(map(described, probe.turns)), width=100, sort_dicts=False, compact=True),
        "adapter": runner.serving.adapter and ADAPTER_WEIGHTS,
        "alpha": runner.serving.alpha,
        "streamed": probe.turns[0].manner.streamed,
        "batching": probe.pipeline.get("batching"),
        "lookup": probe.pipeline.get("lookup"),
    }
    template = Path(__file__).with_name(f"{_SCRIPT}.jinja").read_text(encoding="utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(values, seen=_SEEN)


def _report(runner: Runner, compared: ProbeComparison, arguments: list[str], output: str) -> Iterator[str]:
    first = compared.describe_divergence()
    assert first
    yield f"# {code(runner.files.model_type)} answers otherwise as it is served ({first['cause']})\n"
    yield f"{code(first['evidence'])}\n\n{code(first['fix'])}\n"
    yield f"Run `{' '.join(['python', _SCRIPT, *arguments])}`, which needs only `openvino-genai`. Here it printed:\n"
    yield from (f"    {line}" for line in output.splitlines())
    yield ""
