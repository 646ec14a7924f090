"""Tiny checkpoints of each family and their exports, built once and shared by all tests and processes.

The folders are read-only by agreement: copy one before changing it. An option is `dtype`, an argument of the family's
recipe, or else a setting of its image processor: `checkpoint("idefics3", do_image_splitting=False)`.
"""

import inspect
from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.models.environment import environment_for_family
from enabler_utils.models.example import MARKER
from enabler_utils.models.export import export_job, run_exports
from enabler_utils.models.source import resolve_model

from .gemma import gemma3, gemma3n, gemma4, gemma4_unified
from .got_ocr2 import got_ocr2
from .idefics import idefics3, smolvlm
from .llama4 import llama4
from .llava import llava, llava_next, llava_next_video, mistral3
from .mllama import mllama
from .muse_glimmer import muse_glimmer
from .phi import phi4_multimodal
from .qwen import qwen2_5_vl, qwen2_vl, qwen3_5, qwen3_5_moe, qwen3_omni_moe, qwen3_vl
from .recipe import Build

_FAMILIES = (llava, idefics3, qwen2_vl, mllama, gemma3, qwen2_5_vl, qwen3_vl, llava_next, smolvlm, mistral3, got_ocr2)
# Not exported by a default run: most need a transformers of their own, and Gemma 3n has a large tower of fixed depth.
_SLOW = (gemma3n, llava_next_video, qwen3_5, qwen3_5_moe, qwen3_omni_moe, gemma4_unified, muse_glimmer, phi4_multimodal)
RECIPES = {recipe.__name__: recipe for recipe in (*_FAMILIES, gemma4, llama4, *_SLOW)}
SLOW = tuple(recipe.__name__ for recipe in _SLOW)
ROOT = storage.cache_dir() / "tiny"


def checkpoint(name, **options):
    return _checkpoints([name], options)[name]


def export(name, weight_format="fp32", **options):
    return exports([name], weight_format, **options)[name]


def exports(names, weight_format="fp32", **options):
    """The IR folder of each family. Those that share an environment share a child, and so its imports."""
    checkpoints = _checkpoints(names, options)
    targets = {name: folder.with_name(f"{folder.name}-{weight_format}") for name, folder in checkpoints.items()}
    for environment, group in _by_environment(names).items():
        sources = {name: resolve_model(str(checkpoints[name])) for name in group}
        jobs = [export_job(sources[name], targets[name], weight_format, environment) for name in group]
        run_exports(jobs, environment, ROOT / f"{targets[group[0]].name}.log", f"Exporting tiny {', '.join(group)}")
    return targets


def _checkpoints(names, options):
    variant = f"-{storage.digest(options)[:8]}" if options else ""
    folders = {name: ROOT / f"tiny-{name}{variant}" for name in names}
    for environment, group in _by_environment(names).items():
        jobs = [_job(folders[name], _recipe(name, **options), environment) for name in group]
        with_tests = replace(environment, python_path=(*environment.python_path, Path(__file__).parents[2]))
        log, label = ROOT / f"{folders[group[0]].name}.log", f"Building tiny {', '.join(group)}"
        make_folders(jobs, MARKER, with_tests.variables(), log, label)
    return folders


def _job(folder, recipe, environment):
    key = {"versions": environment.versions(), "recipe": storage.digest(asdict(recipe))}
    return FolderJob(folder, key, partial(Build, recipe))


def _recipe(name, dtype="float32", **options):
    own = {key: options.pop(key) for key in inspect.signature(RECIPES[name]).parameters if key in options}
    recipe = RECIPES[name](**own)
    class_name, settings = recipe.image_processor
    return replace(recipe, dtype=dtype, image_processor=(class_name, {**settings, **options}))


def _by_environment(names):
    groups = defaultdict(list)
    for name in names:
        groups[environment_for_family(name)].append(name)
    return groups
