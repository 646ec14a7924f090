"""Tiny checkpoints with random weights, built from a recipe with no download: `example:qwen2_vl`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.errors import BadInput, suggestion
from enabler_utils.models.environment import Environment, environment_for_family
from enabler_utils.models.example.recipe import Recipe
from enabler_utils.models.registry import families_with

EXAMPLE_PREFIX = "example:"


@dataclass(frozen=True)
class BuildExample(Request[None]):
    preloads = WITH_TRANSFORMERS

    recipe: Recipe
    target: Path

    def perform(self) -> None:
        from enabler_utils.models.example.child import build

        build(self.recipe, self.target)


def example_checkpoint(name: str) -> Path:
    if name not in (examples := families_with("example")):
        raise BadInput(f"There is no example model {name!r}. {suggestion(name, examples)}")
    target = storage.cache_dir() / "examples" / f"example-{name}"
    build_checkpoints({target: examples[name].load("example").recipe()}, environment_for_family(name))
    return target


def build_checkpoints(recipes: Mapping[Path, Recipe], environment: Environment) -> None:
    """Build, in one child, each folder that is not current."""
    key = {"versions": environment.versions()}
    jobs = [
        FolderJob(target, {**key, "recipe": storage.digest(asdict(recipe))}, partial(BuildExample, recipe))
        for target, recipe in recipes.items()
    ]
    first = next(iter(recipes))
    label = f"Building {', '.join(target.name for target in recipes)} with random weights"
    # The marker is hidden, so that the same bytes keep their fingerprint when only the builder has changed.
    make_folders(jobs, ".example.json", environment.variables(), first.with_name(f"{first.name}.log"), label)
