"""The edits that make GenAI's shared files know a family. Each is skipped where it is already there."""

import re

from enabler_utils.port.checkout import TYPE_NAME_ENTRY, TYPE_NAMES, VLM_SOURCES, missing_anchor
from enabler_utils.port.family import CppFamily, registered_enum
from enabler_utils.port.patch import Draft
from enabler_utils.port.translate.text import cpp_string

ENUM = f"{VLM_SOURCES}/vlm_config.hpp"
FRIENDS = f"{VLM_SOURCES}/inputs_embedder.hpp"
FACTORIES = {
    "InputsEmbedder": f"{VLM_SOURCES}/inputs_embedder.cpp",
    "VisionEncoder": f"{VLM_SOURCES}/vision_encoder.cpp",
}
SHARED_FILES = (ENUM, TYPE_NAMES, FRIENDS, *FACTORIES.values())

_CHAINS_PER_FACTORY = 2  # one loads from a folder, the other from memory


def wire(draft: Draft, family: CppFamily) -> None:
    _add_enumerator(draft, family)
    for model_type in family.model_types:
        if not registered_enum(draft.checkout, model_type):
            entry = f"{{{cpp_string(model_type)}, VLMModelType::{family.enum}}},"
            _add_item(draft, TYPE_NAMES, list(TYPE_NAME_ENTRY.finditer(draft[TYPE_NAMES]))[-1], entry)

    befriend(draft, f"InputsEmbedder{family.class_suffix}")
    include = f'#include "visual_language/{family.name}/classes.hpp"'
    for base, path in FACTORIES.items():
        anchor = 'an `#include "visual_language/<family>/classes.hpp"` line'
        _add_line(draft, path, r'#include\s+"visual_language/\w+/classes\.hpp"', include, anchor)
        _add_branches(draft, path, base, family)


def befriend(draft: Draft, name: str) -> None:
    anchor = "a `friend class InputsEmbedder...;` line"
    _add_line(draft, FRIENDS, r"friend\s+class\s+InputsEmbedder\w+;", f"friend class {name};", anchor)


def _add_below(draft: Draft, path: str, previous: re.Match[str], line: str) -> None:
    """Put `line` below the line on which `previous` ends, with the indentation that `previous` begins with."""
    indent = previous[0].removesuffix(previous[0].lstrip(" \t"))
    draft.insert(path, (draft[path] + "\n").index("\n", previous.end()), f"\n{indent}{line}")


def _add_item(draft: Draft, path: str, last: re.Match[str], item: str) -> None:
    """Append to a list in braces, whose last item may lack its comma."""
    rest_of_line = draft[path][last.end() :].partition("\n")[0].partition("//")[0].strip()
    if rest_of_line not in ("", ","):
        raise missing_anchor(path, f"a line that holds only `{last[0].strip()}`, the last item of its list")
    _add_below(draft, path, last, item)
    if not rest_of_line:
        draft.insert(path, last.end(), ",")


def _add_line(draft: Draft, path: str, siblings: str, line: str, anchor: str) -> None:
    found = draft.find(path, rf"^[ \t]*{siblings}", anchor)
    if line not in (match[0].strip() for match in found):
        _add_below(draft, path, found[-1], line)


def _add_enumerator(draft: Draft, family: CppFamily) -> None:
    enum = re.search(r"enum\s+class\s+VLMModelType\b[^{;]*\{([^}]*)\}", draft[ENUM])
    enumerator = re.compile(r"^[ \t]*([A-Za-z_]\w*)(?:[ \t]*=[ \t]*\w+)?", re.MULTILINE)
    found = list(enumerator.finditer(draft[ENUM], *enum.span(1))) if enum else []
    if not found:
        raise missing_anchor(ENUM, "`enum class VLMModelType` with one value on each line")
    if family.enum not in (match[1] for match in found):
        _add_item(draft, ENUM, found[-1], f"{family.enum},")


def _add_branches(draft: Draft, path: str, base: str, family: CppFamily) -> None:
    """Each chain gains a branch before its final `else`, with the arguments of the branch above."""
    last_branch = re.compile(
        rf"if \((?P<subject>[\w.]+) == VLMModelType::[^{{}};]*\{{\s*?\n"
        rf"(?P<head>[^\n{{}};]*std::make_shared<{base})\w+(?P<arguments>>\([^;]*\);)\s*?\n"
        r"(?=(?P<indent>[ \t]*)\} else \{)"
    )
    chains = list(last_branch.finditer(draft[path]))
    if len(chains) != _CHAINS_PER_FACTORY:
        anchor = (
            f"its {_CHAINS_PER_FACTORY} dispatch chains, `if (model_type == VLMModelType::...)` branches that call "
            f"`std::make_shared<{base}...>` and end in `}} else {{` (found {len(chains)})"
        )
        raise missing_anchor(path, anchor)
    starts = [0, *(chain.end() for chain in chains[:-1])]
    for start, chain in reversed(list(zip(starts, chains, strict=True))):
        if not re.search(rf"VLMModelType::{family.enum}\b", draft[path][start : chain.end()]):
            condition = f"{chain['indent']}}} else if ({chain['subject']} == VLMModelType::{family.enum}) {{\n"
            draft.insert(path, chain.end(), f"{condition}{chain['head']}{family.class_suffix}{chain['arguments']}\n")
