"""Fills the templates of a port with the C++ forms of a family's blocks."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from enabler_utils import blocks
from enabler_utils.blocks.composition import blocks_in
from enabler_utils.blocks.framing import Tiles
from enabler_utils.blocks.settings import Rounding
from enabler_utils.errors import BadInput
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.family import base_class_obstacle, cpp_comment, cpp_string
from enabler_utils.port.generator import GEOMETRY, Generated, GeneratePort
from enabler_utils.port.generator.chat import chat_needs
from enabler_utils.port.generator.config import ConfigStruct, identifier
from enabler_utils.port.generator.overrides import examples_of, overridden_methods, with_parts
from enabler_utils.prototype.family_files import blaming, load_family
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.tokenizer import Tokenizer
from enabler_utils.prototype.vision_encoder import ASSUMED_SETTINGS, VisionEncoder

FILES = ("classes.hpp", "classes.cpp", GEOMETRY)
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


def generate(request: GeneratePort) -> Generated:
    files, family = ModelFiles(request.export), load_family(request.model_type, request.family_file)
    notes = []
    if request.family_file and not _has_blocks(family) and family_of(request.model_type).port:
        family = load_family(request.model_type)
        notes.append("The family file has no blocks, so this is the port of the family that ships for this model.")
    if family.vision_encoder_class.preprocess_frames is not VisionEncoder.preprocess_frames:
        notes.append("The family's code for video has no C++ form. The port refuses video.")
    overridden = overridden_methods(family)
    with blaming(request.family_file):
        embedder = with_parts(family, files) if overridden else family(files, {}, Tokenizer(files))
        stubs = examples_of(embedder, overridden)
    writer = _Writer(request, embedder, stubs)
    writer.render()  # which finds the settings that the code reads, and that its start must declare
    sources = writer.render()
    return Generated(sources, tuple(name for name in stubs if name in {*writer.stubbed, "__init__"}), tuple(notes))


def _has_blocks(family: type[InputsEmbedder]) -> bool:
    return family.blocks is not InputsEmbedder.blocks or family.vision_encoder_class.blocks is not VisionEncoder.blocks


class _Writer:
    def __init__(self, request: GeneratePort, embedder: InputsEmbedder, stubs: dict[str, list[str]]) -> None:
        files, names, encoder, family = embedder.files, request.names, embedder.vision_encoder, type(embedder)
        self._image, self._prompt, self._stubs = encoder.blocks, family.blocks, stubs
        self._config = ConfigStruct(encoder.read, ASSUMED_SETTINGS | encoder.defaults)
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
        image, expansion = self._image, embedder.expansion
        chained = [link.part for link in image.chain if isinstance(link, blocks.Run)]
        # A method that is written by hand may run any part.
        unchained = [part for part in files.ir_parts if part not in ("language", "text_embeddings", *chained)]
        self._environment.globals.update(
            name=names.name,
            suffix=names.class_suffix,
            utils=f"{names.name}_utils",
            encoder=f"VisionEncoder{names.class_suffix}",
            embedder=f"InputsEmbedder{names.class_suffix}",
            image=image,
            prompt=self._prompt,
            expansion=expansion,
            placeholder=embedder.image_token,
            image_token_field=self._image_token_id(files).removeprefix("config."),
            template=chat_needs(files, family.default_chat_template, expansion, embedder.image_token),
            recovers_tokens=bool(embedder.tokenizer.lost_tokens()),
            base_class_obstacle=base_class_obstacle(files, inspect_ir(files)),
            further_parts=chained[1:] + (unchained if stubs.keys() & {"embed", "encode"} else []),
            has_tiles=isinstance(image.framing, Tiles),
            has_patches=isinstance(image.layout, blocks.Patches),
            has_token_side=isinstance(image.size, blocks.WholeTokens | blocks.AreaLimits),
            needs_window=bool(image.padding) or not isinstance(image.framing, blocks.Whole),
            keeps_original_size=any(isinstance(link, blocks.Unpad) for link in image.chain),
            corners=self._corners(),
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

    def _image_token_id(self, files: ModelFiles) -> str:
        key = next((key for key in ("image_token_id", "image_token_index") if key in files.config), None)
        default = None if key else files.image_token_id
        return self._config.setting(f"config.{key or 'image_token_id'}", optional=True, default=default)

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

    def _body(self, method: str, indent: int = 4, *, caller: Callable[[], str]) -> str:
        """The generated statements, or a stub where the family overrides the method."""
        if method not in self._stubs:
            return caller()
        self.stubbed.add(method)
        lines = [f"// TODO(port): translate `{method}` of the family file. On the prototype:"]
        for example in self._stubs[method] or ["It was not called."]:
            wrapped = textwrap.wrap(ascii(example)[1:-1].replace("\\\\", "\\").replace("\\'", "'"), 104)
            lines += [f"//   {'  ' * bool(at)}{cpp_comment(line)}" for at, line in enumerate(wrapped)]
        lines.append(f'throw std::logic_error("{method} is not implemented");')
        return "".join(f"{' ' * indent}{line}\n" for line in lines)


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
