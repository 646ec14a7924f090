"""What a reviewer would reject in the checkout's diff, new files and commits on the branch included."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from enabler_utils.core.jobs.processes import redact
from enabler_utils.core.store.edits import write_editable
from enabler_utils.port.changes import Change, patch_bytes
from enabler_utils.port.checkout import VLM_SOURCES, Checkout
from enabler_utils.port.family import HEADER, family_for, registered_enum
from enabler_utils.port.listings import MODELS_TABLE
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.shipped import without_engine
from enabler_utils.port.stubs import stubs_in, unfinished_port
from enabler_utils.port.suite_file import SUITE
from enabler_utils.port.workflows import WORKFLOWS

_CPP = (".cpp", ".hpp", ".h", ".c", ".inl")
_SUFFIXES_BY_FOLDER = {
    "src/": (*_CPP, ".pyi", ".md", "/CMakeLists.txt", "/__init__.py"),
    "tests/python_tests/": (".py", "/requirements.txt"),
    "tests/cpp/": (*_CPP, "/CMakeLists.txt"),
    "tools/who_what_benchmark/": (".py", ".md"),
    "tools/llm_bench/": (".py", ".md"),
    "site/docs/": (".md", ".mdx", ".ts", ".tsx"),
}
_OTHER_INTENDED = {"README.md", *WORKFLOWS.values()}
_SCRATCH_NAME = re.compile(
    r"(^|[/_.-])(scratch|tmp|temp|debug|dump|old|bak|backup|untitled)\d*([/_. -]|$)", re.IGNORECASE
)
_LARGEST_FILE = 2 << 20

_CPP_PRINT = re.compile(r"\b(cout|cerr|clog)\b|(?<![\w.])(printf|fprintf|puts|print_tensor)\s*\(")
_PYTHON_PRINT = re.compile(r"(?<![\w.])(print|pprint|breakpoint)\(|\.set_trace\(|\bimport i?pdb\b")
_SCRIPT_PRINT = re.compile(r"\bconsole\.(log|debug)\(|\bdebugger;")
_PRINTS = {**dict.fromkeys(_CPP, _CPP_PRINT), ".py": _PYTHON_PRINT, ".ts": _SCRIPT_PRINT, ".tsx": _SCRIPT_PRINT}
_LOCAL_PATH = re.compile(
    r"(?:(?<![\w./:<>})*-])|(?<=file://))/(home|Users|root|tmp|var|mnt|media|opt|srv|data|scratch|work\w*|Volumes)/\w"
    r"|(?<![\w%\\])[A-Za-z]:(\\\\|\\(?![nrt]\b)|/)[\w .-]+[\\/]"
)
_CONFLICT = re.compile(r"^(<{7}|>{7}) ")


@dataclass(frozen=True, kw_only=True)
class DiffCheck(Outcome):
    title = "Diff of the checkout"
    base: str
    files: tuple[str, ...]
    path: Path
    stubs: tuple[str, ...] = ()  # each with its file and line
    other_ports: tuple[str, ...] = ()  # the families that the diff adds, besides the model's

    def facts(self) -> dict[str, str]:
        return {"Against": self.base, "Files": "\n".join(self.files) or "none", "Patch": str(self.path)}


def check_diff(checkout: Checkout, folder: Path, model_type: str) -> DiffCheck:
    """Also writes the diff of the intended files as `folder/genai-pull-request.patch`."""
    base = checkout.branch_point()
    paths = checkout.changed_paths(base)
    problems, changes, stubs = [], [], []
    for path in paths:
        if reason := _why_unintended(checkout, base, path):
            problems.append(f"{path}: {reason}. Remove it from the checkout, or undo the change.")
            continue
        change = checkout.change(path, base)
        changes.append(change)
        problems += _faulty_lines(checkout, change)
        stubs += _added_stubs(change)
        is_new_cpp = change.before is None and path.endswith(_CPP)
        if is_new_cpp and checkout.formatted(path, change.after or "") != change.after:
            problems.append(f"{path} is not in GenAI's style. Run `clang-format -i` on it.")
    target = folder / "genai-pull-request.patch"
    notes = [*checkout.why_unformatted]
    write_editable(target, patch_bytes(without_engine(family_for(checkout, model_type), changes, folder, notes)))
    if not registered_enum(checkout, model_type):
        stubs += unfinished_port(checkout, model_type, folder)
        absent = f"The checkout has no port of {model_type}"
        if listing := sorted({MODELS_TABLE, SUITE} & set(paths)):
            problems.append(f"{absent}, yet changes {' and '.join(listing)}. Apply genai-port.patch too.")
        else:
            notes.append(f"{absent}, so this diff is no pull request yet. Set apply_patch, or apply the patches.")
    if others := _other_ports(checkout, model_type, changes):
        problems.append(
            f"The diff also adds {', '.join(others)} to GenAI, which this run has not checked. "
            f"Give {model_type} a branch or a clone of its own."
        )
    unfinished = tuple(dict.fromkeys(stubs))
    problems += (f"The port is still a stub: {one}. Finish it, then delete the marks." for one in unfinished)
    return DiffCheck(
        base=base,
        files=tuple(paths),
        path=target,
        stubs=unfinished,
        other_ports=others,
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _other_ports(checkout: Checkout, model_type: str, changes: list[Change]) -> tuple[str, ...]:
    """Model types that are new under another enumerator, and new folders of a family, even if it is not wired in."""
    ours, upstream = registered_enum(checkout, model_type), checkout.upstream_families
    types = {name for name, enum in checkout.families.items() if name not in upstream and enum != ours}
    added = [PurePosixPath(change.path) for change in changes if change.before is None]
    folders = {path.parent.name for path in added if path.match(f"{VLM_SOURCES}/*/{HEADER}")}
    own = {family_for(checkout, model_type).name}
    if ours and ours not in upstream.values() and len(folders) == 1:
        own = folders  # which the user may have named otherwise
    return tuple(sorted(types | (folders - own)))


def _added_stubs(change: Change) -> list[str]:
    if not (change.path.startswith(VLM_SOURCES) and change.path.endswith(_CPP)):
        return []
    added = dict(change.added_lines())
    return [f"{change.path}:{number} {meaning}" for number, meaning in stubs_in(change.after or "") if number in added]


def _why_unintended(checkout: Checkout, base: str, path: str) -> str | None:
    file = checkout.root / path
    is_new = checkout.try_git("cat-file", "-e", f"{base}:{path}") is None
    in_place = any(path.startswith(top) and path.endswith(ends) for top, ends in _SUFFIXES_BY_FOLDER.items())
    if is_new and _SCRATCH_NAME.search(path):
        return "looks like a scratch file"
    if not in_place and path not in _OTHER_INTENDED:
        return "is not one of the source, test or docs files that a new model touches"
    if file.is_symlink():
        return "is a link"
    if not file.is_file():
        return "is deleted"
    if file.stat().st_size > _LARGEST_FILE or b"\0" in file.read_bytes():
        return "is binary or very large"
    return None


def _faulty_lines(checkout: Checkout, change: Change) -> Iterator[str]:
    prints = _PRINTS.get(PurePosixPath(change.path).suffix)
    for number, line in change.added_lines():
        # A print that is commented out is still left over, but one in a string is only text.
        code = re.sub(r'"(?:[^"\\]|\\.)*"', '""', line)
        faults = {
            "a debug print": prints and prints.search(code),
            "an absolute local path": _LOCAL_PATH.search(line) or f"{checkout.root.as_posix()}/" in line,
            "a conflict marker": _CONFLICT.match(line),
            "a Hub token": redact(line) != line,
        }
        for fault in (name for name, found in faults.items() if found):
            yield f"{change.path}:{number} has {fault}: {redact(line).strip()[:120]}"
