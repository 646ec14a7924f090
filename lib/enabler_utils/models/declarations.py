"""What an OpenVINO IR declares, read from its XML alone."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from enabler_utils.core.ir.graph import Graph, Node, unreadable
from enabler_utils.core.storage import file_digest
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles

# Element types that hold weights, from the most compressed to the least.
_WEIGHT_FORMATS = {
    "u4": "int4",
    "i4": "int4",
    "nf4": "nf4",
    "f4e2m1": "mxfp4",
    "u8": "int8",
    "i8": "int8",
    "f8e4m3": "fp8",
    "f8e5m2": "fp8",
    "bf16": "bf16",
    "f16": "fp16",
    "f32": "fp32",
}
_PORT_TYPES = {"FP64": "f64", "FP32": "f32", "FP16": "f16", "BOOL": "boolean"}
_SMALLEST_WEIGHT = 256  # elements; smaller constants are scalars and shapes
_CONSTANTS = ".//layer[@type='Const']/data"


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str  # an OpenVINO element type: f32, i64, boolean
    shape: tuple[int, ...]  # -1 where dynamic


@dataclass(frozen=True)
class Declaration:
    path: Path
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constant_bytes: dict[str, int]  # by element type, a shared constant counted once
    weight_format: str
    conversions: dict[str, int]  # the number of Convert operations, by "f16->f32"
    stateful: bool
    runtime_options: dict[str, str]
    bin_bytes: int  # the least size of its .bin file


def inspect_ir(files: ModelFiles) -> dict[str, Declaration]:
    return {part: read_declaration(path) for part, path in files.ir_parts.items()}


def weight_format_of(files: ModelFiles) -> str:
    """The most compressed format that any sub-model really stores weights in, so "fp32" means all of them."""
    formats = {sub_model.weight_format for sub_model in inspect_ir(files).values()}
    return next((name for name in _WEIGHT_FORMATS.values() if name in formats), "fp32")


def compression_of(files: ModelFiles) -> str | None:
    """The format to which its weights were rounded. None for fp32, and for 16 bits that are the checkpoint's own."""
    stored = weight_format_of(files)
    with contextlib.suppress(BadInput):  # another tool's file of that name
        if stored in ("bf16", "fp16") and files.json("export.json").get("weight_format") == "original":
            return None
    return None if stored == "fp32" else stored


def _format_of(weight_elements: Counter[str]) -> str:
    weights = {dtype: weight_elements[dtype] for dtype in _WEIGHT_FORMATS}
    # A few small tables of another type, such as a mask, do not make a format.
    return next((_WEIGHT_FORMATS[dtype] for dtype, n in weights.items() if n > sum(weights.values()) / 100), "fp32")


def read_declaration(path: Path) -> Declaration:
    try:
        return _declaration(path, file_digest(path))
    except OSError as error:
        raise unreadable(path, error) from error


@lru_cache(maxsize=32)
def _declaration(path: Path, _content: str) -> Declaration:
    """Every comparison asks several times, and a real model's XML takes a second to parse."""
    try:
        return _read(Graph(path))
    except (KeyError, ValueError, IndexError, StopIteration) as error:
        raise unreadable(path, error) from error


def _read(graph: Graph) -> Declaration:
    def result_port(result: Node) -> Port:
        port = graph.edges_into[result][0].port
        return _port(port, result.element.get("output_names") or port.get("names") or result.name)

    net = graph.net  # searched whole, since a loop's body has constants and casts too
    constants = {
        (int(data.attrib["offset"]), int(data.attrib["size"])): data.attrib for data in net.findall(_CONSTANTS)
    }
    constant_bytes, weight_elements = Counter[str](), Counter[str]()
    for (_, size), data in constants.items():
        constant_bytes[data["element_type"]] += size
        if (elements := math.prod(int(n) for n in data["shape"].split(",") if n.strip())) >= _SMALLEST_WEIGHT:
            weight_elements[data["element_type"]] += elements
    conversions = Counter(
        f"{_dtype(layer.findall('input/port')[0])}->{_dtype(layer.findall('output/port')[0])}"
        for layer in net.findall(".//layer[@type='Convert']")
    )
    options = [*net.findall("rt_info/runtime_options/*"), *net.findall("rt_info/info[@name='runtime_options']/*")]
    return Declaration(
        path=graph.path,
        inputs=tuple(_parameter_port(layer) for layer in graph.of_kind("Parameter")),
        outputs=tuple(result_port(layer) for layer in graph.of_kind("Result")),
        constant_bytes=dict(constant_bytes),
        weight_format=_format_of(weight_elements),
        conversions=dict(conversions),
        stateful=bool(graph.of_kind("ReadValue")),
        runtime_options={entry.get("name", entry.tag): entry.get("value", "") for entry in options},
        bin_bytes=max((offset + size for offset, size in constants), default=0),
    )


def _parameter_port(layer: Node) -> Port:
    port, name = layer.ports[0], layer.name
    names = port.get("names", name)
    return _port(port, name if name in names.split(",") else names)


def _port(port: ElementTree.Element, names: str) -> Port:
    name = min(names.split(","), key=str.isdigit)  # tracing leaves numbers as aliases
    return Port(name, _dtype(port), tuple(int(dim.text or -1) for dim in port.findall("dim")))


def _dtype(port: ElementTree.Element) -> str:
    precision = port.get("precision", "")
    return _PORT_TYPES.get(precision, precision.lower())
