"""The transformers version that a family needs, from a cached side folder when the installed one does not fit."""

import contextlib
import importlib.metadata
import json
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from enabler_utils.core import storage
from enabler_utils.core.jobs.processes import child_environment, log_tail, module_command, run_logged
from enabler_utils.errors import Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.libraries import ABSENT, library_state
from enabler_utils.models.registry import family_of
from enabler_utils.models.support import optimum_families

_MARKER = "environment.json"
_LIBRARIES = (
    "vlm-enabler",
    "torch",
    "tokenizers",
    "optimum",
    "optimum-intel",
    "nncf",
    "openvino",
    "openvino-tokenizers",
)


@dataclass(frozen=True)
class Environment:
    python_path: tuple[Path, ...]  # searched first by children; empty for the user's own environment
    transformers_version: str

    def variables(self, trust_remote_code: bool = False) -> dict[str, str]:
        """For a child that works on local files. Only a model's own code has a reason to fetch anything more."""
        return child_environment(self.python_path, {} if trust_remote_code else {"HF_HUB_OFFLINE": "1"})

    def versions(self) -> dict[str, str]:
        """The libraries that make and export models, as a child in this environment imports them."""
        states = {name: library_state(name, self.python_path) for name in ("transformers", *_LIBRARIES)}
        edits = states["transformers"].partition("+")[1:]
        return states | {"transformers": "".join([self.transformers_version, *edits])}


def environment_for(files: ModelFiles, *, allow_side: bool = True) -> Environment:
    return environment_for_family(files.model_type, files.config.get("transformers_version"), allow_side=allow_side)


def environment_for_family(model_type: str, saved_by: str | None = None, *, allow_side: bool = True) -> Environment:
    window, installed = transformers_window(model_type, saved_by), _installed("transformers")
    if _fits(installed, window):
        return Environment((), installed)
    requirements = _requirements(window)
    reason = f"{model_type!r} needs transformers{window}, and {installed} is installed"
    if not allow_side:
        quoted = " ".join(f'"{requirement}"' for requirement in requirements)
        raise Blocked(
            f"{reason}. Side environments are turned off: turn them on, or run\n"
            f'  "{sys.executable}" -m pip install {quoted}'
        )
    # A side folder holds only what differs from the user's environment, so it belongs to that environment.
    base = [sys.implementation.cache_tag, sysconfig.get_platform(), sys.prefix, installed, _installed("optimum-intel")]
    root = storage.cache_dir() / "environments" / storage.digest(base)
    # Narrower than the window: a family without an upper bound may break on a version that another has brought.
    wanted = Requirement(requirements[0]).specifier
    if found := _existing(root, wanted):
        return found
    folder = root / storage.digest(requirements)
    with storage.locked(root):
        return _existing(root, wanted) or _install(folder, requirements, reason)


def transformers_window(model_type: str, saved_by: str | None = None) -> SpecifierSet:
    """The versions that can load and export the model. Its bounds, such as 5.2.99, need not be releases."""
    family = optimum_families().get(model_type)
    bounds = {">=": family.min_transformers, "<=": family.max_transformers} if family else {}
    bounds["<="] = bounds.get("<=") or family_of(model_type).max_transformers
    with contextlib.suppress(InvalidVersion):
        saved = Version(str(saved_by))
        # An older major version misreads the config without a word: it ignores `rope_parameters`, for one.
        floor = f"{saved.major}.{0 if family else saved.minor}"
        newer = saved.major > Version(_installed("transformers")).major
        if newer and Version(bounds.get(">=") or "0") < Version(floor) <= Version(bounds.get("<=") or floor):
            bounds[">="] = floor
    return SpecifierSet(",".join(f"{operator}{bound}" for operator, bound in bounds.items() if bound))


def _requirements(window: SpecifierSet) -> list[str]:
    """Stay within what optimum-intel itself asks for where possible, else at the oldest minor version that fits."""
    declared = map(Requirement, importlib.metadata.requires("optimum-intel") or [])
    asked = {canonicalize_name(item.name): item.specifier for item in declared if item.marker is None}
    tested = asked.get(canonicalize_name("transformers"), SpecifierSet())
    floor = max((Version(bound.version) for bound in window if bound.operator == ">="), default=None)
    if floor and floor not in tested:
        return [f"transformers{window & f'<{floor.major}.{floor.minor + 1}'}"]
    return [f"transformers{window & tested}", f"huggingface-hub{asked.get(canonicalize_name('huggingface-hub'), '')}"]


def _existing(root: Path, window: SpecifierSet) -> Environment | None:
    """The newest that fits, as pip would choose."""
    fitting = []
    for marker in sorted(root.glob(f"[!.]*/{_MARKER}")):
        with contextlib.suppress(storage.Corrupt, KeyError):
            version = storage.read_record(marker)["transformers"]
            if _fits(version, window) and (marker.parent / "transformers" / "__init__.py").is_file():
                fitting.append(Environment((marker.parent,), version))
    return max(fitting, key=lambda found: Version(found.transformers_version), default=None)


def _install(folder: Path, requirements: list[str], reason: str) -> Environment:
    log = folder.with_suffix(".log")

    def pip(label: str, *arguments: object) -> None:
        if run_logged(module_command("pip", "install", "--no-input", *arguments), log, label, timeout=1800):
            raise Blocked(f"{reason}, and pip could not set up a side environment. From {log}:\n{log_tail(log, 5)}")

    with storage.staged_folder(folder) as staging:
        # Resolved against the user's environment, so that numpy and the like are not shadowed by other versions.
        report = staging / "pip-report.json"
        pip(
            f"{reason}. Preparing a side environment; yours is not changed",
            "--dry-run",
            "--report",
            report,
            *requirements,
        )
        chosen = {
            item["metadata"]["name"]: item["metadata"]["version"] for item in json.loads(report.read_bytes())["install"]
        }
        report.unlink()
        pins = [f"{name}=={version}" for name, version in chosen.items()]
        pip(f"Installing {', '.join(pins)} into {folder}", "--no-deps", "--no-compile", "--target", staging, *pins)
        storage.write_record(staging / _MARKER, {"transformers": chosen["transformers"], "packages": pins})
    return Environment((folder,), chosen["transformers"])


def _fits(version: str, window: SpecifierSet) -> bool:
    return Version(version).base_version in window


def _installed(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ABSENT
