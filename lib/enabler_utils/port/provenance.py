"""Proof that the `openvino_genai` under test was built from the checkout as it stands now."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.processes import heartbeat, log_tail
from enabler_utils.core.progress import announce
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.in_build import ImportGenAI
from enabler_utils.port.outcome import Outcome
from enabler_utils.runners.genai_build import GenAIBuild

_SOURCE_SUFFIXES = {".c", ".cc", ".cpp", ".h", ".hpp", ".inl"}
_LOADING_ERRORS = {
    r"undefined symbol: \S*(InputsEmbedder|VisionEncoder)": (
        "A family's classes.cpp was not compiled. GenAI lists its sources when CMake configures, "
        "so configure again after adding files, then build."
    ),
    r"GLIBC|CXXABI": "The build needs a newer C or C++ runtime than this interpreter loads, as often under conda.",
    r"undefined symbol|Symbol not found|procedure could not be found": (
        "This is an ABI mismatch: GenAI was built against another OpenVINO, or with another _GLIBCXX_USE_CXX11_ABI, "
        "than this interpreter loads. Build against the OpenVINO that it imports."
    ),
    r"cannot open shared object|Library not loaded|DLL load failed": (
        "A library that the build was linked to is not found. Install the OpenVINO version that it was built against, "
        "or run that version's setupvars script first."
    ),
    r"No module named 'openvino_genai\.py_openvino_genai'|Python version mismatch": (
        "The Python extension is missing, or was built for another version of Python. "
        "Finish the build, or set genai_build to the interpreter that it was built for."
    ),
    r"No module named 'openvino'": "The interpreter lacks the openvino package. Install the one that the build used.",
}


@dataclass(frozen=True, kw_only=True)
class Provenance(Outcome):
    title = "Provenance of openvino_genai"
    commit: str
    module: Path
    version: str = ""
    evidence: str = ""

    def facts(self) -> dict[str, str]:
        rows = {"Commit": self.commit, "Module": str(self.module), "Version": self.version, "Evidence": self.evidence}
        return {name: text for name, text in rows.items() if text}


def check_provenance(checkout: Checkout, build: GenAIBuild, folder: Path) -> Provenance:
    """Import the module in a child, as the runners do, and judge what that child loaded."""
    log = folder / "logs" / "provenance.log"
    announce("Checking where openvino_genai comes from")
    try:
        with Connection(log, build.environment() | {"PYTHONDONTWRITEBYTECODE": "1"}, build.python) as child:
            package, version, binaries = child.call(ImportGenAI(), heartbeat(log, "Importing GenAI"), timeout=300)
    except NoReply as error:
        reason = str(error) if error.kind == "raised" else f"the interpreter {error}. {log_tail(log, 5)}"
        problem = f"openvino_genai does not load: {reason}\n{explain_loading_error(reason)}"
        return Provenance(commit=checkout.commit, module=build.module_folder, problems=(problem,))
    evidence = _origin(checkout, package, binaries, version)
    if evidence:
        problems = [*_foreign_binaries(checkout, package, binaries), *_stale(checkout, package, binaries)]
    else:
        kind = "is an installed wheel" if _installation(package) else "shows no sign of this checkout"
        problems = [
            f"The imported openvino_genai, {package}, {kind}, so it is not a build of {checkout.root}. "
            "Build the checkout, and set genai_build to the build folder."
        ]
    return Provenance(
        commit=checkout.commit, module=package, version=version, evidence=evidence, problems=tuple(problems)
    )


def explain_loading_error(error: str) -> str:
    fallback = "Check that it was built for this interpreter, against the OpenVINO that this interpreter imports."
    return next((advice for pattern, advice in _LOADING_ERRORS.items() if re.search(pattern, error)), fallback)


def _installation(package: Path) -> Path | None:
    """The record that an installer leaves beside a package. A build folder has none."""
    return next(package.parent.glob("openvino_genai-*.dist-info"), None)


def _origin(checkout: Checkout, package: Path, binaries: list[Path], version: str) -> str:
    """Why this package is known to come from the checkout, or nothing."""
    if installation := _installation(package):
        record = installation / "direct_url.json"
        url = urlparse(json.loads(record.read_bytes()).get("url", "") if record.is_file() else "")
        from_checkout = url.scheme == "file" and Path(url2pathname(url.path)).resolve() == checkout.root
        return f"pip built it from the checkout, says {record}" if from_checkout else ""
    for cache in (parent / "CMakeCache.txt" for parent in package.parents):
        if cache.is_file():
            text = cache.read_text(encoding="utf-8", errors="replace")
            sources = re.findall(r"^(?:CMAKE_HOME_DIRECTORY|OpenVINOGenAI_SOURCE_DIR):\w+=(.+)$", text, re.MULTILINE)
            if checkout.root in (Path(source).resolve() for source in sources):
                return f"{cache} names the checkout as its source"
            if sources:
                return ""
    source_folder = (checkout.root / "src" / "cpp").as_posix().encode()
    if binary := next((binary for binary in binaries if source_folder in binary.read_bytes()), None):
        return f"{binary.name} holds the paths of the checkout's sources"
    built_commit = re.search(r"-\d+-([0-9a-f]{7,40})\b", version)
    if package.is_relative_to(checkout.root) and (not built_commit or checkout.commit.startswith(built_commit[1])):
        return "it lies inside the checkout, and no installer put it there"
    return ""


def _foreign_binaries(checkout: Checkout, package: Path, binaries: list[Path]) -> Iterator[str]:
    for binary in binaries:
        if binary.parent != package and not _origin(checkout, binary.parent, [binary], ""):
            yield (
                f"The module is this build's, but it loaded {binary}, which is not. "
                "Take that folder out of LD_LIBRARY_PATH."
            )


def _stale(checkout: Checkout, package: Path, binaries: list[Path]) -> Iterator[str]:
    """The library must be newer than src/cpp, and the extension than src/python. Either may be relinked alone."""
    extensions = [binary for binary in binaries if binary.name.startswith("py_")]
    libraries = [binary for binary in binaries if binary not in extensions]
    for sources, products in (("src/cpp", libraries), ("src/python", extensions)):
        product = min(products or binaries or [package / "__init__.py"], key=_modified)
        files = (path for path in (checkout.root / sources).rglob("*") if path.suffix in _SOURCE_SUFFIXES)
        newer = sorted(path for path in files if path.is_file() and _modified(path) > _modified(product))
        if newer:
            names = ", ".join(path.relative_to(checkout.root).as_posix() for path in newer[:3])
            more = f" and {len(newer) - 3} more" if len(newer) > 3 else ""
            yield (
                f"The build is stale: {product} is older than {names}{more}. Build again. "
                "If the build finds nothing to do, delete that file, so that it is linked anew."
            )


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns
