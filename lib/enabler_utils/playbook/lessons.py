"""What the notebooks show in order to explain a step. None of it takes part in a verdict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook import guidance
from enabler_utils.playbook.staleness import inputs_of, standing
from enabler_utils.playbook.steps.step import Step
from enabler_utils.port.model_tests import IMAGE_TEST
from enabler_utils.port.tiny_model import TinyModel
from enabler_utils.report.markup import Fragment, heading, notice, table, verbatim
from enabler_utils.report.wording import plain

_NOT_ARCHITECTURE = ("_name_or_path", "transformers_version")


def tiny_differences(step: Step, tiny: TinyModel) -> Fragment:
    if tiny.folder is None:
        return notice("There is no tiny model.")
    theirs, ours = (dict(_settings(files.config)) for files in (step.session.original.files, ModelFiles(tiny.folder)))
    rows = [
        {"Setting in config.json": name, "Your model": plain(theirs[name], 60), "Tiny model": plain(value, 60)}
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
    return table(rows) if rows else notice("None: your model is tiny already.")


def _settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        elif key not in _NOT_ARCHITECTURE:
            yield prefix + key, value


def image_test(tests: Sequence[Path]) -> Fragment:
    if (path := next((path for path in tests if path.name == IMAGE_TEST), None)) is None:
        return notice("No test was written.")
    return heading(path.name) + verbatim(path.read_text(encoding="utf-8", errors="replace"))


def not_run(step: Step) -> Fragment:
    return table(guidance.not_run(step.session, [standing(step.session, number) for number in range(1, step.number)]))


def dependencies(step: Step) -> Fragment:
    """Of the steps before this one."""
    steps_of, rows = defaultdict(list), defaultdict(list)
    for number in range(1, step.number):
        for name in inputs_of(step.session, number):
            steps_of[name].append(number)
    for name, steps in steps_of.items():
        rows[tuple(steps)].append(name)
    return table(
        [
            {
                "Steps": steps,
                "Files and software": [name for name in names if not name.startswith("parameter ")],
                "Parameters": [name.removeprefix("parameter ") for name in names if name.startswith("parameter ")],
            }
            for steps, names in rows.items()
        ]
    )
