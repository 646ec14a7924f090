"""Fills the templates of a port with the C++ forms of a family's blocks."""

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2

from enabler_utils import blocks
from enabler_utils.blocks.composition import blocks_in
from enabler_utils.blocks.framing import Tiles
from enabler_utils.blocks.settings import Rounding, Settings
from enabler_utils.core.ir.parts import Role, role_of
from enabler_utils.errors import BadInput
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.traits import STANDARD_INPUTS
from enabler_utils.port.family import FILES, CppFamily, cpp_comment, cpp_string
from enabler_utils.port.generator.chat import chat_needs
from enabler_utils.port.generator.config import ConfigStruct, identifier
from enabler_utils.port.stubs import MARK

EXTRA_INPUTS = "get_lm_extra_inputs"
# Text prompts reach these too. So their stubs keep the usual statements, and do not throw.
_ON_TEXT_PATH = {
    *("apply_chat_template", "normalize_prompt", "tokenize", "embed_tokens", "merge"),
    *("inputs_embeds", "position_ids", "token_type_ids", "__init__"),
}
_CUTTING = {"cut", "target_size", "tile_grid", "resize", "normalize"}
_ROUNDED: dict[Rounding, str] = {
    "down": "std::floor({})",
    "up": "std::ceil({})",
    "half_even": "std::nearbyint({})",
    "half_up": "std::floor({} + 0.5)",
    "towards_zero": "{}",
}
_HEADERS = {
    "algorithm": r"std::(min|max|clamp|copy|fill|find|count|transform)",
    "array": "std::array",
    "chrono": "std::chrono",
    "cmath": r"std::(floor|ceil|sqrt|pow|abs|nearbyint|lround)|INFINITY",
    "cstdint": r"int\d+_t",
    "cstring": "std::memcpy",
    "fstream": "std::ifstream",
    "map": "std::map",
    "numeric": "std::iota",
    "regex": "std::regex",
    "stdexcept": r"std::\w+_(error|argument)",
    "string": "std::string",
    "vector": "std::vector",
}
_HEADERS_MARK = "#include <...>"


@dataclass(frozen=True)
class Port:
    """All that the templates are told of a family."""

    read: Settings
    image: blocks.ImageBlocks
    prompt: blocks.PromptBlocks
    placeholder: str
    stubs: dict[str, list[str]]  # by method or language input: what is to be done, and then lines of detail
    called: frozenset[str] = frozenset()  # the encoder's methods that its overrides rely on; `cut` is the framing
    defaults: dict[str, Any] = field(default_factory=dict)
    default_chat_template: str | None = None
    recovers_tokens: bool = False

    @property
    def needed(self) -> set[str]:
        """The encoder's functions to write. The others may need settings that the model does not have."""
        needed = set(self.called) | (set() if "encode" in self.stubs else {"preprocess", "embed"})
        cuts = needed & {"cut", "split"} or "preprocess" in needed - self.stubs.keys()
        return needed | _CUTTING if cuts else needed


def language_inputs(files: ModelFiles) -> dict[str, tuple[int, ...]]:
    """The shape of each."""
    if "language" not in (parts := inspect_ir(files)):
        raise BadInput(f"{files.folder} has no openvino_language_model.xml. Export the model before porting it.")
    return {port.name: port.shape for port in parts["language"].inputs}


def extra_inputs(names: Iterable[str]) -> list[str]:
    """Those for which GenAI has no function of their own."""
    return sorted(set(names) - {*STANDARD_INPUTS, "token_type_ids"})


def write_sources(names: CppFamily, port: Port) -> tuple[dict[str, str], set[str]]:
    """By file name, and the stubs that they hold."""
    writer = _Writer(names, port)
    writer.render()  # which finds the settings that the code reads, and that its start must declare
    return writer.render(), writer.stubbed


def _base_class_obstacle(files: ModelFiles) -> str | None:
    """Why the constructors of GenAI's VisionEncoder would throw on this model, and take text prompts with them."""
    if "vision_embeddings" not in files.ir_parts:
        return "The base class compiles openvino_vision_embeddings_model.xml, which this model lacks."
    for key in ("patch_size", "image_size"):
        if isinstance(files.preprocessor_config.get(key), dict):
            return f"The base class reads {key} as one number, and this model gives two."
    return None


class _Writer:
    def __init__(self, names: CppFamily, port: Port) -> None:
        files, image, prompt, stubs, needed = port.read.files, port.image, port.prompt, port.stubs, port.needed
        if "token_type_ids" in stubs:
            prompt = replace(prompt, token_types=blocks.ImageTokenTypes())
        self._image, self._prompt, self._stubs = image, prompt, stubs
        self._config = ConfigStruct(port.read, port.defaults)
        self.stubbed: set[str] = set()
        self._environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(
                [Path(__file__).with_name("templates"), Path(blocks.__file__).with_name("cpp")]
            ),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        self._environment.filters.update(cpp_string=cpp_string, cpp_lines=_cpp_lines)
        positions = language_inputs(files).get("position_ids", ())
        chained = [link.part for link in image.chain if isinstance(link, blocks.Run)]
        # A method that is written by hand may run any part.
        unchained = [part for part in files.ir_parts if role_of(part) is Role.VISION and part not in chained]
        self._environment.globals.update(
            name=names.name,
            suffix=names.class_suffix,
            utils=f"{names.name}_utils",
            encoder=f"VisionEncoder{names.class_suffix}",
            embedder=f"InputsEmbedder{names.class_suffix}",
            image=image,
            prompt=prompt,
            placeholder=port.placeholder,
            image_token_field=self._image_token_field(files),
            template=chat_needs(files, port.default_chat_template, prompt.expansion, port.placeholder),
            recovers_tokens=port.recovers_tokens,
            base_class_obstacle=_base_class_obstacle(files),
            has_first_part="embed" in needed or chained[0] in files.ir_parts,
            further_parts=chained[1:] + (unchained if stubs.keys() & {"embed", "encode"} else []),
            has_tiles=isinstance(image.framing, Tiles),
            has_patches="cut" in needed and isinstance(image.layout, blocks.Patches),
            has_token_side="target_size" in needed and isinstance(image.size, blocks.WholeTokens | blocks.AreaLimits),
            needs_window="cut" in needed and (image.padding or not isinstance(image.framing, blocks.Whole)),
            keeps_original_size=any(isinstance(link, blocks.Unpad) for link in image.chain),
            corners=self._corners() if "cut" in needed else {},
            position_axes=len(positions) == 3 and (positions[0] if positions[0] > 0 else 3),
            needed=needed,
            stubs=stubs,
            STANDARD_HEADERS=_HEADERS_MARK,
            **{"setting": self._config.setting, "sides": self._config.sides, "identifier": identifier},
            **{"form": self._form, "each_form": self._each_form, "macros": self._macros, "body": self._body},
            **{"whole": _whole, "numbered": _numbered, "summary": _summary, "kind": lambda block: type(block).__name__},
        )

    def render(self) -> dict[str, str]:
        fields = self._config.fields
        return {
            name: _with_headers(self._environment.get_template(f"{name}.jinja").render(fields=fields)) for name in FILES
        }

    def _image_token_field(self, files: ModelFiles) -> str | None:
        if files.image_token_id is None or files.image_token_id < 0:
            return None
        key = next((key for key in ("image_token_id", "image_token_index") if key in files.config), None)
        default = None if key else files.image_token_id
        setting = self._config.setting(f"config.{key or 'image_token_id'}", optional=True, default=default)
        return setting.removeprefix("config.")

    def _corners(self) -> dict[str, Rounding]:
        image, found = self._image, {}
        if image.padding or getattr(image.framing, "at", "") == "centre":
            found["centred_corner"] = "towards_zero"
        if isinstance(crop := image.framing, blocks.CentreCrop):
            found["centred_corner" if crop.rounding == "towards_zero" else "crop_corner"] = crop.rounding
        return found  # type: ignore[return-value]

    def _macros(self, module: str) -> Any:
        return self._environment.get_template(f"{module}.jinja").module

    def _macro(self, block: Any, suffix: str = "") -> Callable[..., str] | None:
        package, _, module = type(block).__module__.rpartition(".")
        if package != blocks.__name__:
            raise BadInput(
                f"{type(block).__name__} is a block of your own, and has no C++. Override the method that it drives "
                "instead, which becomes a stub."
            )
        return None if module == "composition" else getattr(self._macros(module), type(block).__name__ + suffix, None)

    def _form(self, block: Any, *arguments: Any) -> str:
        return str(macro(block, *arguments)) if (macro := self._macro(block)) else ""

    def _each_form(self, suffix: str) -> list[str]:
        """The distinct pieces of this kind that the family's blocks have."""
        found = ((block, self._macro(block, suffix)) for block in blocks_in((self._image, self._prompt)))
        return [code for code in dict.fromkeys(str(macro(block)) for block, macro in found if macro) if code]

    def _body(self, name: str, indent: int = 4, *, caller: Callable[[], str]) -> str:
        """The generated statements, or a stub."""
        if name not in self._stubs:
            return caller()
        self.stubbed.add(name)
        task, *details = self._stubs[name]
        lines = [f"// {MARK}: {task}"]
        for detail in details:
            wrapped = textwrap.wrap(cpp_comment(detail), 104)
            lines += [f"//   {'  ' * bool(at)}{cpp_comment(line)}" for at, line in enumerate(wrapped)]
        throws = name not in _ON_TEXT_PATH
        lines += [f'throw std::logic_error("{name} is not implemented");'] * throws
        return "".join(f"{' ' * indent}{line}\n" for line in lines) + ("" if throws else caller())


def _whole(rounding: Rounding, value: str, kind: str = "size_t") -> str:
    exact = "towards_zero" if rounding == "down" and kind == "size_t" else rounding
    return f"static_cast<{kind}>({_ROUNDED[exact].format(f'({value})' if exact == 'half_up' else value)})"


def _numbered(cell: str, first: int) -> list[str]:
    """C++ expressions for the pieces of a marker, each up to the number of its row or column."""
    pieces = re.findall(r"(?s)(.*?)(?:\{(row|column)\}|\Z)", cell)
    offset = f" + {int(first)}" if first else ""
    return [
        cpp_string(text) + (f" + std::to_string({name}{offset})" if name else "")
        for text, name in pieces
        if text or name
    ]


def _summary(block: Any) -> str:
    return (block.__doc__ or "").splitlines()[0].replace("picture", "image").replace("`PaddedTiles`", "tile_grid")


def _cpp_lines(text: str) -> str:
    """Adjacent literals, each on a line of its own."""
    pieces = (
        piece for line in text.splitlines(keepends=True) for piece in re.findall(r"(?s).{1,100}(?:\s|$)|.{1,100}", line)
    )
    return "".join(f"\n    {cpp_string(piece)}" for piece in pieces)


def _with_headers(source: str) -> str:
    code = re.sub(r"//.*", "", source)
    used = (f"#include <{header}>" for header, names in _HEADERS.items() if re.search(names, code))
    return source.replace(_HEADERS_MARK, "\n".join(used), 1)
