"""The transformers version that a family needs, from a cached side folder when the installed one does not fit.

A model gets the same minor version whatever else the cache holds, and models that can share one do. Only a type that
came after `LATER_VERSION` takes the newest that has it, since nothing here says which one that is.
"""

import contextlib
import importlib.metadata
import json
import sys
import sysconfig
import tempfile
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
from enabler_utils.models.support import LATER_TYPES, LATER_VERSION, optimum_family, transformers_knows

_MARKER = "environment.json"
_MENDED_IN = {"minicpmv4_6": "5.21"}  # before that version, its code raises on slices of two sizes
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


def environment_for(files: ModelFiles, *, allow_side: bool = True, by_optimum: bool = True) -> Environment:
    """Without `by_optimum`, our own exporter is to be used, and optimum-intel's bounds do not count."""
    saved_by, own_code = files.config.get("transformers_version"), "auto_map" in files.config
    return environment_for_family(
        files.model_type, saved_by, allow_side=allow_side, by_optimum=by_optimum, own_code=own_code
    )


def environment_for_family(
    model_type: str,
    saved_by: str | None = None,
    *,
    allow_side: bool = True,
    by_optimum: bool = True,
    own_code: bool = False,
) -> Environment:
    window, installed = transformers_window(model_type, saved_by, by_optimum, own_code), _installed("transformers")
    if _fits(installed, window):
        return Environment((), installed)
    by_optimum = by_optimum and bool(optimum_family(model_type, saved_by, own_code))
    if by_optimum:
        requirements = _with_optimum(window)
    elif own_code or model_type in LATER_TYPES or transformers_knows(model_type):
        requirements = [_within(window, _up_to(Version(LATER_VERSION)))]
    else:
        requirements = [f"transformers{window}"]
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
    needed = None if by_optimum or own_code else model_type
    if found := _existing(root, requirements, needed):
        return found
    with storage.locked(root):
        found = _existing(root, requirements, needed) or _install(root, requirements, reason)
    if needed and not _has_type(found.python_path[0], needed):
        raise Blocked(
            f"No release of transformers has the model type {needed!r}: {found.transformers_version} is the newest "
            "that pip finds. Install transformers from the branch that adds the type, or wait for its release."
        )
    return found


def transformers_window(
    model_type: str, saved_by: str | None = None, by_optimum: bool = True, own_code: bool = False
) -> SpecifierSet:
    """The versions that can load and export the model. Its bounds, such as 5.2.99, need not be releases."""
    family = optimum_family(model_type, saved_by, own_code) if by_optimum else None
    installed = Version(_installed("transformers"))
    bounds = {">=": family.min_transformers, "<=": family.max_transformers} if family else {}
    bounds[">="] = bounds.get(">=") or _MENDED_IN.get(model_type)
    bounds["<="] = bounds.get("<=") or family_of(model_type).max_transformers
    if not family and not own_code and not transformers_knows(model_type):
        bounds[">="] = _next_minor(installed)
    with contextlib.suppress(InvalidVersion):
        saved = Version(str(saved_by))
        # An older version misreads a newer config without a word: 4.57 ignores `rope_parameters`, for one.
        floor = f"{saved.major}.{0 if family else saved.minor}"
        newer = Version(floor) > installed
        if newer and Version(bounds.get(">=") or "0") < Version(floor) <= Version(bounds.get("<=") or floor):
            bounds[">="] = floor
    return SpecifierSet(",".join(f"{operator}{bound}" for operator, bound in bounds.items() if bound))


def _with_optimum(window: SpecifierSet) -> list[str]:
    """Within what optimum-intel itself asks for."""
    declared = map(Requirement, importlib.metadata.requires("optimum-intel") or [])
    asked = {str(canonicalize_name(item.name)): item.specifier for item in declared if item.marker is None}
    tested = asked.get("transformers", SpecifierSet())
    return [_within(window, tested), f"huggingface-hub{asked.get('huggingface-hub', '')}"]


def _within(window: SpecifierSet, tested: SpecifierSet) -> str:
    """The requirement for pip. A model that needs more than was tested gets the oldest minor version that fits."""
    floor = max((Version(bound.version) for bound in window if bound.operator == ">="), default=None)
    if floor and floor not in tested:
        tested = _up_to(floor)
    return f"transformers{window & tested}"


def _up_to(version: Version) -> SpecifierSet:
    return SpecifierSet(f"<{_next_minor(version)}")


def _next_minor(version: Version) -> str:
    return f"{version.major}.{version.minor + 1}"


def _existing(root: Path, requirements: list[str], model_type: str | None) -> Environment | None:
    """One that meets them in the minor version that pip would choose, and that has the model type."""
    wanted = {one.name: one.specifier for one in map(Requirement, requirements)}
    has_ceiling = any(bound.operator in ("<", "<=") for bound in wanted["transformers"])
    fitting = []
    for marker in sorted(root.glob(f"[!.]*/{_MARKER}")):
        with contextlib.suppress(storage.Corrupt, KeyError):
            record, folder = storage.read_record(marker), marker.parent
            pins = (pin.partition("==") for pin in record.get("packages", ()))
            held = {str(canonicalize_name(name)): version for name, _, version in pins}
            held["transformers"] = version = record["transformers"]
            meets = all(_fits(held[name], window) for name, window in wanted.items() if name in held)
            pip_takes_later = has_ceiling and _next_minor(Version(version)) in wanted["transformers"]
            is_whole = (folder / "transformers" / "__init__.py").is_file()
            if meets and not pip_takes_later and is_whole and (not model_type or _has_type(folder, model_type)):
                fitting.append(Environment((folder,), version))
    return max(fitting, key=lambda found: Version(found.transformers_version), default=None)


def _has_type(folder: Path, model_type: str) -> bool:
    """Read from the tables of its automatic classes, which saves an import of seconds."""
    tables = (folder / "transformers" / "models" / "auto").glob("*.py")
    return any(f'"{model_type}"' in table.read_text(encoding="utf-8") for table in tables)


def _install(root: Path, requirements: list[str], reason: str) -> Environment:
    log = root / f"{storage.digest(requirements)}.log"

    def pip(label: str, *arguments: object) -> None:
        if run_logged(module_command("pip", "install", "--no-input", *arguments), log, label, timeout=1800):
            raise Blocked(f"{reason}, and pip could not set up a side environment. From {log}:\n{log_tail(log, 5)}")

    with tempfile.TemporaryDirectory(prefix="enabler-") as scratch:
        # Resolved against the user's environment, so that numpy and the like are not shadowed by other versions.
        report, label = Path(scratch, "report.json"), f"{reason}. Preparing a side environment; yours is not changed"
        pip(label, "--dry-run", "--report", report, *requirements)
        items = json.loads(report.read_bytes())["install"]
    chosen = {item["metadata"]["name"]: item["metadata"]["version"] for item in items}
    pins = sorted(f"{name}=={version}" for name, version in chosen.items())
    folder = root / storage.digest(pins)
    if not (folder / "transformers" / "__init__.py").is_file() or not (folder / _MARKER).is_file():
        with storage.staged_folder(folder) as staging:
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
