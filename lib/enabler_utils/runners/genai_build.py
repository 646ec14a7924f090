"""Which `openvino_genai` a runner imports: the installed one, or the user's own build."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.connection import Connection, NoReply
from enabler_utils.core.jobs.packages import FindPackages
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.storage import cache_dir, files_digest
from enabler_utils.errors import BadInput

_PACKAGES = ("openvino_genai", "openvino", "openvino_tokenizers")


def _binaries(folder: Path) -> list[Path]:
    suffixes = {".so", ".dll", ".pyd", ".dylib"}
    return sorted(path for path in folder.glob("*") if suffixes & set(path.suffixes) and path.is_file())


@dataclass(frozen=True)
class GenAIBuild:
    python: str
    module_folder: Path
    openvino_folder: Path | None
    tokenizers_folder: Path | None
    search_path: tuple[Path, ...] = ()

    @classmethod
    def locate(cls, genai_build: Path | None) -> "GenAIBuild":
        """`genai_build` is an interpreter, a folder that holds `openvino_genai/`, or None for the installed one."""
        python = sys.executable
        search_path: tuple[Path, ...] = ()
        if genai_build is None or genai_build.is_dir():
            origins = FindPackages(_PACKAGES).perform()
        else:
            python = str(genai_build.absolute())  # not resolved: a virtual environment's python is a link
            origins = _ask_interpreter(python)
        folders = {name: Path(origin).parent for name, origin in origins.items() if origin}
        if genai_build is not None and genai_build.is_dir():
            folders["openvino_genai"] = _module_in(genai_build.absolute())
            search_path = (folders["openvino_genai"].parent,)
        if "openvino_genai" not in folders:
            raise BadInput(f"{python} has no openvino_genai. Install it there, or set genai_build to a build folder.")
        return cls(
            python, folders["openvino_genai"], folders.get("openvino"), folders.get("openvino_tokenizers"), search_path
        )

    def environment(self) -> dict[str, str]:
        """The environment for a child that imports this build."""
        extra = {}
        if self.search_path and self.tokenizers_folder and not any(self.module_folder.glob("*openvino_tokenizers*")):
            # GenAI looks for the tokenizers library beside itself, and a build may have been made without it.
            for library in (self.tokenizers_folder / "lib").glob("*openvino_tokenizers.*"):
                extra["OPENVINO_TOKENIZERS_PATH_GENAI"] = os.environ.get("OPENVINO_TOKENIZERS_PATH_GENAI", str(library))
        return child_environment(self.search_path, extra)

    def identity(self) -> dict[str, str]:
        """Read from the files on every call, so that a rebuild is noticed. The runner adds the version."""
        packages = filter(None, (self.openvino_folder, self.tokenizers_folder))
        runtime = [path for package in packages for inner in ("", "lib", "libs") for path in _binaries(package / inner)]
        return {
            "module": str(self.module_folder),
            "binary_hash": files_digest([*_binaries(self.module_folder), *self.module_folder.glob("*.py")]),
            "runtime_hash": files_digest(runtime),
        }


def _module_in(folder: Path) -> Path:
    for module in (folder / "openvino_genai", folder / "build" / "openvino_genai", folder):
        if module.name == "openvino_genai" and (module / "__init__.py").is_file():
            return module
    raise BadInput(
        f"genai_build: {folder} holds no openvino_genai package. Build GenAI with its Python bindings, "
        "then name the folder that contains openvino_genai/, or an interpreter that has it installed."
    )


def _ask_interpreter(python: str) -> dict[str, str | None]:
    try:
        with Connection(cache_dir() / "logs" / "genai-build.log", python=python) as child:
            return child.call(FindPackages(_PACKAGES), lambda _: None, timeout=60)
    except (OSError, NoReply) as error:
        raise BadInput(
            f"genai_build: {python} is neither a build folder nor a Python interpreter that runs."
        ) from error
