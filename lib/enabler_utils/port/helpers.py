"""The C++ that all generated ports share. The first port adds it, and a later one only the rules that it lacks."""

import re
from pathlib import Path

from enabler_utils.port.anchors import Edit, blanked
from enabler_utils.port.checkout import SOURCES, VLM_SOURCES, Checkout, missing_anchor
from enabler_utils.port.family import CppFamily
from enabler_utils.port.patch import Draft
from enabler_utils.port.translate import Definition
from enabler_utils.port.translate.text import cpp_comment
from enabler_utils.port.wiring import FRIENDS, befriend

HELPERS = f"{VLM_SOURCES}/views"
RULES = f"{HELPERS}/rules.hpp"
_PIPELINE, _DECODING = f"{VLM_SOURCES}/pipeline.cpp", f"{SOURCES}/lm_encoding.cpp"
HELPER_PATHS = (HELPERS, _PIPELINE, _DECODING)
_ORIGIN = Path(__file__).with_name("cpp")
_CHOICE = re.compile(r"^ *// if (\w+)\n(.*?)^ *// else\n(.*?)^ *// endif\n", re.MULTILINE | re.DOTALL)

# A port with token types resets the cache for each new picture of a chat.
FOR_TOKEN_TYPES = (
    Edit(
        file=_PIPELINE,
        before="utils::trim_kv_cache(",
        text="const std::vector<int64_t> recorded_prompt = cache_state.get_state();",
    ),
    Edit(
        file=_PIPELINE,
        after="if (needs_full_reset) {",
        text="// The reset also forgot the prompt that is about to be fed, which the next turn is aligned with.\n"
        "cache_state.get_state() = recorded_prompt;",
    ),
)
# For positions that have one axis, and do not count tokens from 0.
FOR_AN_OFFSET = Edit(
    file=_DECODING,
    after="update_position_ids(m_llm.get_tensor(...);",
    text='ov::Tensor next_positions = m_llm.get_tensor("position_ids");\n'
    "for (size_t row = 0; row < next_positions.get_size(); ++row) {\n"
    "    next_positions.data<int64_t>()[row] += rope_delta.value_or(0);  // as the prompt left it\n"
    "}",
)


def virtual_functions(header: str) -> set[str]:
    return set(re.findall(r"\bvirtual\b[^;{}]*?(\w+)\s*\((?![^;{}]*\)\s*>)", blanked(header, literals=True)))


def config_fields(checkout: Checkout) -> dict[str, str]:
    """The members of ProcessorConfig by their keys, but for the limits of area, where it has a rule of its own."""
    reading = r'^    (?:[\w:]+::)?read_\w+\(parsed, "([\w.]+)", (?!m.._pixels)(\w+)\);'
    return dict(re.findall(reading, checkout.read(f"{VLM_SOURCES}/processor_config.cpp") or "", re.MULTILINE))


def helper_sources(virtuals: set[str]) -> dict[str, str]:
    """By file name. Of `// if NAME`, `// else` and `// endif`, the part is kept that fits the checkout."""
    texts = {file.name: file.read_text(encoding="utf-8") for file in sorted(_ORIGIN.glob("*.[ch]pp"))}
    return {name: _CHOICE.sub(lambda it: it[2] if it[1] in virtuals else it[3], text) for name, text in texts.items()}


def with_rules(header: str, rules: tuple[Definition, ...]) -> str:
    body, end, rest = header.rpartition("}")  # of its namespace
    missing = (
        one for one in rules if not re.search(rf"^(struct|inline)\b[^;{{}}(=]*\s{one.name}\s*[({{=]", header, re.M)
    )
    return "\n\n".join([body.rstrip(), *(one.code for one in missing), end + rest])


def add_helpers(draft: Draft, rules: tuple[Definition, ...]) -> None:
    """Helpers that the checkout has are kept, since other ports may rely on what was changed in them."""
    virtuals, differing = virtual_functions(draft[FRIENDS]), []
    sources = helper_sources(virtuals)
    if gone := sorted(set(re.findall(r"(\w+)\([^;{}]*\boverride;", sources["embedder.hpp"])) - virtuals):
        raise missing_anchor(FRIENDS, f"the virtual functions {', '.join(gone)}, which the port overrides")
    for name, source in sources.items():
        path = f"{HELPERS}/{name}"
        if (present := draft.get(path)) is None:
            draft[path] = draft.checkout.formatted(path, source)
        elif path != RULES and _tokens(present) != _tokens(source):
            differing.append(name)
    if (extended := with_rules(draft[RULES], rules)) != draft[RULES]:
        draft[RULES] = draft.checkout.formatted(RULES, extended)
    differing += [f"`{one.name}` of rules.hpp" for one in rules if _tokens(one.code) not in _tokens(extended)]
    if differing:
        draft.notes.append(
            f"Your {', '.join(differing)} in {HELPERS} differ from ours, and are kept. To replace one, delete it."
        )
    befriend(draft, "InputsEmbedderViews")


def _tokens(code: str) -> str:
    """Without what formatting changes: spaces, comments, and where a literal is cut."""
    return re.sub(r"//.*|\s", "", code).replace('""', "")


def requiring_sdpa(family: CppFamily, reason: str) -> Edit:
    # The longest line tells whether an edit is there already, so it names the family.
    config = 'utils::from_config_json_if_exists<VLMConfig>(models_dir, "config.json")'
    text = f"// {cpp_comment(reason)}\nif ({config}.model_type == VLMModelType::{family.enum}) {{\n    return true;\n}}"
    return Edit(file=_PIPELINE, after="bool requires_sdpa(const std::filesystem::path& models_dir) {", text=text)
