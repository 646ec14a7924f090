"""Loads a built-in family or a user's own file, and writes the file that a user starts from."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from enabler_utils.errors import BadInput, Blocked, EnablerError
from enabler_utils.families.registry import families_with, family_of
from enabler_utils.model.files import ModelFiles
from enabler_utils.storage import digest, write_atomically

if TYPE_CHECKING:
    from enabler_utils.prototype.inputs_embedder import InputsEmbedder

_STARTER_HEADER = '''"""A family for the prototype, started as a copy of `{family}`.

Pass this file as `family_file`, then change what the first diverging stage points to:
  tokens     apply_chat_template, expand_image, tokenize
  processor  preprocess, target_size, resize, normalize
  vision     embed
  placement  expand_image
  lm_inputs  merge, get_language_model_inputs
"""'''


def load_family(model_type: str, family_file: Path | None = None) -> type["InputsEmbedder"]:
    """The inputs embedder in `family_file`, or else ours for `model_type`."""
    if family_file:
        return _embedder_in(_run_file(family_file))
    if not family_of(model_type).has("prototype"):
        raise Blocked(
            f"The prototype has no family for model type {model_type!r}, only {', '.join(families_with('prototype'))}. "
            "Write one with `enabler new-family MODEL FILE`, and pass that file as family_file."
        )
    return _embedder_in(family_of(model_type).load("prototype"))


def closest_family(files: ModelFiles) -> str:
    """The family with the largest share of its traits among the keys of the model's configuration."""
    sections = (files.config, files.text_config, files.vision_config, files.processor_config, files.preprocessor_config)
    keys = {key for section in sections for key in section}
    # A relative that only subclasses another declares no traits, and is no file to start from.
    traits = {name: vars(load_family(name)).get("traits") for name in families_with("prototype")}
    scores = {name: (len(own & keys) / len(own), len(own)) for name, own in traits.items() if own}
    return files.model_type if files.model_type in scores else max(scores, key=lambda name: scores[name])


def write_starter(files: ModelFiles, target: Path) -> Path:
    """Write a copy of the closest family for the user to edit."""
    if target.exists():
        raise BadInput(f"{target} exists already. Choose another name, or remove it.")
    family = closest_family(files)
    _, _, code = (family_of(family).folder / "prototype.py").read_text(encoding="utf-8").split('"""', 2)
    write_atomically(target, _STARTER_HEADER.format(family=family) + code)
    return target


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


def _run_file(path: Path) -> ModuleType:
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
