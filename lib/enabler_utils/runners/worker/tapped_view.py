"""A view of an export with a Tap on each tensor that a trace needs. Only the XML is rewritten; weights are linked."""

import copy
import itertools
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from enabler_utils.core.ir.graph import Edge, Graph, Node, find_head
from enabler_utils.core.ir.parts import BEAM_INDEX, HIDDEN, LOGITS, is_recorded
from enabler_utils.core.links import link
from enabler_utils.models.files import ModelFiles

End = tuple[Node, Element]  # a node, and one of its output ports


class _Editor:
    def __init__(self, graph: Graph) -> None:
        self._layers, self._edges = graph.net.findall("layers")[0], graph.net.findall("edges")[0]
        self._ids = itertools.count(max(int(node.element.attrib["id"]) for node in graph.nodes) + 1)

    def add(self, kind: str, version: str, name: str, source: End) -> Element:
        """A new layer with one input, fed from `source`."""
        layer = SubElement(self._layers, "layer", id=str(next(self._ids)), name=name, type=kind, version=version)
        SubElement(layer, "input").append(_port_like(source[1], "0"))
        SubElement(self._edges, "edge", {**_starting_at(source), "to-layer": layer.attrib["id"], "to-port": "0"})
        return layer

    def tap(self, label: str, source: End, consumers: list[Edge]) -> End:
        # The CPU plugin narrows all integers to 32 bits, and fails at some consumers of a 64-bit extension.
        is_wide = source[1].get("precision") == "I64"
        end = self._convert(label, source, "i32") if is_wide else source
        end = self._pass_through("Tap", "extension", f"tap/{label}", end, label=label)
        end = self._convert(label, end, "i64") if is_wide else end
        for edge in consumers:
            edge.element.attrib |= _starting_at(end)
        return end

    def _convert(self, label: str, source: End, to: str) -> End:
        end = self._pass_through("Convert", "opset1", f"tap/{label}/{to}", source, destination_type=to)
        end[1].set("precision", to.upper())
        return end

    def _pass_through(self, kind: str, version: str, name: str, source: End, **attributes: str) -> End:
        layer, port = self.add(kind, version, name, source), _port_like(source[1], "1")
        SubElement(layer, "data", attributes)
        SubElement(layer, "output").append(port)
        return Node(layer), port


def _starting_at(end: End) -> dict[str, str]:
    return {"from-layer": end[0].element.attrib["id"], "from-port": end[1].attrib["id"]}


def _port_like(original: Element, port_id: str) -> Element:
    port = Element("port", id=port_id, precision=original.attrib["precision"])
    port.extend(copy.deepcopy(original.findall("dim")))
    return port


def _name(port: Element) -> str:
    return min(port.get("names", "").split(","))  # what OpenVINO's `any_name` gives


def _tap_all(graph: Graph, part: str, wanted: Callable[[str], bool]) -> None:
    editor = _Editor(graph)
    results = [(edge, edge.port) for result in graph.of_kind("Result") for edge in graph.edges_into[result]]
    for node in graph.of_kind("Parameter"):
        if wanted(label := f"{part}.in.{_name(node.ports[0]) or node.name}"):
            editor.tap(label, (node, node.ports[0]), graph.edges_from[node])
    for edge, port in results:
        if part == "language" and "logits" in port.get("names", "").split(","):
            # On a branch, not in line: GenAI then still finds the last MatMul, and computes one position's logits.
            branch = editor.tap(LOGITS, (edge.source, port), [])
            branch[1].set("names", "tapped_logits")
            editor.add("Result", "opset1", "tapped_logits", branch)
            if wanted(HIDDEN) and (head := find_head(edge.source, lambda node: node.kind, graph.inputs)):
                hidden = graph.edges_into[head][0]
                editor.tap(HIDDEN, (hidden.source, hidden.port), [hidden])
        elif part != "language" and wanted(label := f"{part}.out.{_name(port)}"):
            _, tapped = editor.tap(label, (edge.source, port), [edge])
            tapped.set("names", port.attrib.pop("names", ""))  # GenAI finds outputs by name


def write_tapped_view(export: Path, view: Path, paged: bool, only: Collection[str] = ()) -> Path:
    """With `only`, the logits and these labels are tapped, and no others."""

    def wanted(label: str) -> bool:
        if only:
            return label in only
        # The conversion to paged attention removes beam_idx, and fails if something else reads it.
        return is_recorded(label) and not (paged and label == BEAM_INDEX)

    shutil.rmtree(view, ignore_errors=True)
    view.mkdir(parents=True)
    parts = {path.name: part for part, path in ModelFiles(export).ir_parts.items()}
    for entry in export.iterdir():
        if part := parts.get(entry.name):
            graph = Graph(entry)
            _tap_all(graph, part, wanted)
            ElementTree(graph.net).write(view / entry.name, encoding="utf-8", xml_declaration=True)
        elif entry.is_file():
            link(entry, view / entry.name)
    return view
