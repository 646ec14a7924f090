"""Loads a built-in family or a user's own file."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from enabler_utils.core.storage import digest
from enabler_utils.errors import BadInput, Blocked, EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import families_with, family_of

if TYPE_CHECKING:
    from enabler_utils.prototype.inputs_embedder import InputsEmbedder


def load_family(model_type: str, family_file: Path | None = None) -> type["InputsEmbedder"]:
    """The inputs embedder in `family_file`, or else ours for `model_type`."""
    if family_file:
        return _embedder_in(run_file(family_file))
    if not family_of(model_type).has("prototype"):
        raise Blocked(
            f"The prototype has no family for model type {model_type!r}, only {', '.join(families_with('prototype'))}. "
            "Write one with `enabler new-family MODEL FILE`, and pass that file as family_file."
        )
    return _embedder_in(family_of(model_type).load("prototype"))


def relative_of(files: ModelFiles) -> str | None:
    """A family that blocks cannot say, and whose traits are all among the keys of the model's configuration."""
    sections = (files.config, files.text_config, files.vision_config, files.processor_config, files.preprocessor_config)
    keys = {key for section in sections for key in section}
    traits = {name: load_family(name).traits for name in families_with("prototype")}
    return next((name for name, own in traits.items() if own and own <= keys), None)


def starter_code(family: str) -> str:
    """A built-in family's source, without its docstring."""
    return (family_of(family).folder / "prototype.py").read_text(encoding="utf-8").split('"""', 2)[2].lstrip()


@contextmanager
def blaming(family_file: Path | None) -> Iterator[None]:
    """Turn an exception that passed through the user's file into a message with its line."""
    try:
        yield
    except (EnablerError, MemoryError):
        raise
    except Exception as error:
        if family_file is None:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(family_file)]
        if isinstance(error, SyntaxError) and error.filename == str(family_file):
            lines.append(error.lineno)
        if not lines and not Path(frames[-1].filename).is_relative_to(Path(__file__).parent):
            raise  # from the caller's streamer or tap
        # Without a line of its own, the file left out or returned something that the base classes stumbled on.
        place = f"at line {lines[-1]}" if lines else f"in {frames[-1].name}"
        raise BadInput(f"The family file {family_file} failed {place}: {type(error).__name__}: {error}") from error


def run_file(path: Path) -> ModuleType:
    """Run from source: cached bytecode could hide an edit made within the same second."""
    if not path.is_file():
        raise BadInput(f"The family file {path} does not exist. `enabler new-family MODEL FILE` writes one.")
    module = ModuleType(f"enabler_family_{digest(path.resolve())}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    with blaming(path):
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _embedder_in(module: ModuleType) -> type["InputsEmbedder"]:
    from enabler_utils.prototype.inputs_embedder import InputsEmbedder  # with numpy, Pillow and Jinja

    classes = {value for value in vars(module).values() if isinstance(value, type)}
    own = {found for found in classes if found.__module__ == module.__name__ and issubclass(found, InputsEmbedder)}
    leaves = own - {base for found in own for base in found.__mro__[1:]}
    if len(leaves) != 1:
        names = ", ".join(sorted(leaf.__name__ for leaf in leaves)) or "none"
        raise BadInput(
            f"The family file {module.__file__} must define one subclass of InputsEmbedder. It has: {names}."
        )
    return leaves.pop()
