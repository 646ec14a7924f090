"""Tiny checkpoints with random weights, built with no download: `example:<model type>`."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.errors import BadInput, suggestion
from enabler_utils.models.environment import environment_for_family
from enabler_utils.models.support import LATER_TYPES, LATER_VERSION, image_text_types, transformers_knows

EXAMPLE_PREFIX = "example:"
MARKER = ".example.json"  # hidden, so that the same bytes keep their fingerprint when only the builder has changed


@dataclass(frozen=True)
class DeriveExample(Request[None]):
    preloads = WITH_TRANSFORMERS

    model_type: str
    target: Path

    def perform(self) -> None:
        from enabler_utils.models.example.derived import build

        build(self.model_type, self.target)


def example_names() -> list[str]:
    return sorted({*image_text_types(), *LATER_TYPES})


def example_checkpoint(name: str, allow_side: bool = True) -> Path:
    """`name` is a model type, and may add the transformers that has it: `new_vl@5.30`."""
    model_type, _, version = name.partition("@")
    if version and not (re.fullmatch(r"\d+\.\d+(\.\d+)?", version) and re.fullmatch(r"\w[\w.-]*", model_type)):
        raise BadInput(f"There is no example model {name!r}. Write a model type and a version, such as llava@5.15.")
    if not version and name not in example_names():
        named = [EXAMPLE_PREFIX + one for one in example_names()]
        raise BadInput(
            f"There is no example model {name!r}. {suggestion(EXAMPLE_PREFIX + name, named)} "
            f"For a type that came after transformers {LATER_VERSION}, add the version that has it: TYPE@VERSION."
        )
    is_later = model_type in LATER_TYPES and not transformers_knows(model_type)
    saved_by = version or (LATER_VERSION if is_later else None)
    environment = environment_for_family(model_type, saved_by, allow_side=allow_side)
    target = storage.cache_dir() / "examples" / f"example-{name.replace('@', '-')}"
    job = FolderJob(target, {"versions": environment.versions()}, partial(DeriveExample, model_type))
    log, label = target.with_name(f"{target.name}.log"), f"Building {target.name} with random weights"
    make_folders([job], MARKER, environment.variables(), log, label)
    return target
