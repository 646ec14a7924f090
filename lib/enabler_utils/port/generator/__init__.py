"""Writes a family's whole C++ from its blocks. That runs a family file, and so is done in a child."""

from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.protocol import Request
from enabler_utils.port.family import CppFamily

GEOMETRY = "geometry.hpp"
# A text prompt reaches these too.
_ON_TEXT_PATH = {"apply_chat_template", "normalize_prompt", "tokenize", "embed_tokens", "merge"}


@dataclass(frozen=True)
class Generated:
    sources: dict[str, str]  # by file name
    stubs: tuple[str, ...]  # the methods that the family overrides
    notes: tuple[str, ...] = ()

    @property
    def answers_text(self) -> bool:
        return not set(self.stubs) & {*_ON_TEXT_PATH, "get_language_model_inputs"}


@dataclass(frozen=True)
class GeneratePort(Request[Generated]):
    export: Path
    names: CppFamily
    model_type: str  # whose built-in family is taken, if there is no file
    family_file: Path | None = None

    def perform(self) -> Generated:
        from enabler_utils.port.generator.writing import generate

        return generate(self)
