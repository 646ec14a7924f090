"""A view of an export with a Tap on each tensor that a stage needs. Only the XML is rewritten; weights are linked."""

import copy
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

from enabler_utils.links import link
from enabler_utils.model.files import ModelFiles
from enabler_utils.traces.rows import HIDDEN, LOGITS, rule_for

Port = tuple[str, str]  # layer id, port id


class _Graph:
    def __init__(self, path: Path) -> None:
        self.tree = ET.parse(path)
        self._layers, self._edges = self.tree.findall("layers")[0], self.tree.findall("edges")[0]
        self.layers = {layer.attrib["id"]: layer for layer in self._layers}

    def of_type(self, kind: str) -> list[ET.Element]:
        return [layer for layer in self._layers if layer.get("type") == kind]

    def port(self, source: Port) -> ET.Element:
        return next(port for port in self.layers[source[0]].findall("output/port") if port.get("id") == source[1])

    def edge_into(self, layer: ET.Element) -> ET.Element | None:
        """The edge to its first input."""
        return next((e for e in self._edges if (e.get("to-layer"), e.get("to-port")) == (layer.get("id"), "0")), None)

    def edges_from(self, source: Port) -> list[ET.Element]:
        return [edge for edge in self._edges if _source(edge) == source]

    def add(self, kind: str, version: str, name: str, source: Port) -> ET.Element:
        """A new layer with one input, fed from `source`."""
        layer_id = str(max(map(int, self.layers)) + 1)
        layer = self.layers[layer_id] = ET.SubElement(
            self._layers, "layer", id=layer_id, name=name, type=kind, version=version
        )
        ET.SubElement(layer, "input").append(self._port_like(source, "0"))
        ends = {"from-layer": source[0], "from-port": source[1], "to-layer": layer_id, "to-port": "0"}
        ET.SubElement(self._edges, "edge", ends)
        return layer

    def tap(self, label: str, source: Port, consumers: list[ET.Element]) -> Port:
        # The CPU plugin narrows all integers to 32 bits, and fails at some consumers of a 64-bit extension.
        is_wide = self.port(source).get("precision") == "I64"
        end = self._convert(label, source, "i32") if is_wide else source
        end = self._pass_through("Tap", "extension", f"tap/{label}", end, label=label)
        end = self._convert(label, end, "i64") if is_wide else end
        for edge in consumers:
            edge.attrib |= {"from-layer": end[0], "from-port": end[1]}
        return end

    def _convert(self, label: str, source: Port, to: str) -> Port:
        end = self._pass_through("Convert", "opset1", f"tap/{label}/{to}", source, destination_type=to)
        self.port(end).set("precision", to.upper())
        return end

    def _pass_through(self, kind: str, version: str, name: str, source: Port, **attributes: str) -> Port:
        layer = self.add(kind, version, name, source)
        ET.SubElement(layer, "data", attributes)
        ET.SubElement(layer, "output").append(self._port_like(source, "1"))
        return layer.attrib["id"], "1"

    def _port_like(self, source: Port, port_id: str) -> ET.Element:
        original = self.port(source)
        port = ET.Element("port", id=port_id, precision=original.attrib["precision"])
        port.extend(copy.deepcopy(original.findall("dim")))
        return port


def _source(edge: ET.Element) -> Port:
    return edge.attrib["from-layer"], edge.attrib["from-port"]


def _name(port: ET.Element) -> str:
    return min(port.get("names", "").split(","))  # what OpenVINO's `any_name` gives


def _tap_inputs(graph: _Graph, part: str, paged: bool) -> None:
    for layer in graph.of_type("Parameter"):
        source = (layer.attrib["id"], layer.findall("output/port")[0].attrib["id"])
        label = f"{part}.in.{_name(graph.port(source)) or layer.get('name')}"
        # The conversion to paged attention removes beam_idx, and fails if something else reads it.
        if not (paged and label == "language.in.beam_idx"):
            graph.tap(label, source, graph.edges_from(source))


def _tap_outputs(graph: _Graph, part: str) -> None:
    for result in graph.of_type("Result"):
        edge = graph.edge_into(result)
        assert edge is not None
        port = graph.port(_source(edge))
        if part == "language" and "logits" in port.get("names", "").split(","):
            _tap_logits(graph, edge)
        elif part != "language" and rule_for(label := f"{part}.out.{_name(port)}"):
            tapped = graph.port(graph.tap(label, _source(edge), [edge]))
            tapped.set("names", port.attrib.pop("names", ""))  # GenAI finds outputs by name


def _tap_logits(graph: _Graph, edge: ET.Element) -> None:
    # On a branch, not in line: GenAI then still finds the last MatMul, and computes logits for one position only.
    tap = graph.tap(LOGITS, _source(edge), [])
    graph.port(tap).set("names", "tapped_logits")
    graph.add("Result", "opset1", "tapped_logits", tap)
    for _ in range(6):  # past a bias, a scale or a soft cap
        layer = graph.layers[_source(edge)[0]]
        if (earlier := graph.edge_into(layer)) is None:
            return
        edge = earlier
        if layer.get("type") == "MatMul":
            graph.tap(HIDDEN, _source(edge), [edge])
            return


def write_tapped_view(export: Path, view: Path, paged: bool) -> Path:
    shutil.rmtree(view, ignore_errors=True)
    view.mkdir(parents=True)
    parts = {path.name: part for part, path in ModelFiles(export).ir_parts.items()}
    for entry in export.iterdir():
        if part := parts.get(entry.name):
            graph = _Graph(entry)
            _tap_inputs(graph, part, paged)
            _tap_outputs(graph, part)
            graph.tree.write(view / entry.name, encoding="utf-8", xml_declaration=True)
        elif entry.is_file():
            link(entry, view / entry.name)
    return view
