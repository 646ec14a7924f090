"""Ways to spoil a copy of an export."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from benchmarks.faults.trial import Plant, Site

from enabler_utils.models.files import ModelFiles
from enabler_utils.runners.runner import Runner

Edit = Callable[[Any, Site], Any]


def _in_a_copy(change: Callable[[Path, Site], None]) -> Plant:
    def plant(site: Site) -> Runner:
        folder = Path(shutil.copytree(site.sound.folder, site.folder / "export"))
        change(folder, site)
        return replace(site.sound, folder=folder)

    return plant


def setting(file: str, key: str, edit: Edit) -> Plant:
    def change(folder: Path, site: Site) -> None:
        content = json.loads((folder / file).read_bytes())
        (folder / file).write_text(json.dumps(content | {key: edit(content.get(key), site)}), encoding="utf-8")

    return _in_a_copy(change)


def nest_image_settings(folder: Path, _: Site | None = None) -> None:
    """As transformers 5 saves them."""
    own, outer = folder / "preprocessor_config.json", ModelFiles(folder).processor_config
    nested = outer | {"image_processor": json.loads(own.read_bytes())}
    (folder / "processor_config.json").write_text(json.dumps(nested), encoding="utf-8")
    own.unlink()


nested_image_settings = _in_a_copy(nest_image_settings)


def replacing(old: str, new: str, *files: str) -> Plant:
    def change(folder: Path, _: Site) -> None:
        for path in (folder / name for name in files):
            assert old.encode() in path.read_bytes(), f"{path} has no {old}"
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))

    return _in_a_copy(change)


def graph(part: str, edit: Edit) -> Plant:
    def change(folder: Path, site: Site) -> None:
        name = f"openvino_{part}_model.xml"
        model = ov.Core().read_model(site.sound.folder / name)
        edit(model, site)
        model.validate_nodes_and_infer_types()
        ov.save_model(model, folder / name, compress_to_fp16=False)

    return _in_a_copy(change)


def splice(output: Any, operation: Callable[[Any], Any]) -> None:
    """Put an operation between an output and all that read it."""
    readers = output.get_target_inputs()
    new = operation(output).output(0)
    for reader in readers:
        reader.replace_source_output(new)


def after_output(part: str, operation: Edit) -> Plant:
    def edit(model: Any, site: Site) -> None:
        result = model.get_results()[0]
        output, names = result.input_value(0), model.output(0).get_names()
        output.get_tensor().set_names(set())
        new = operation(output, site).output(0)
        result.input(0).replace_source_output(new)
        new.get_tensor().set_names(names)

    return graph(part, edit)


def node(model: Any, ending: str) -> Any:
    return next(op for op in model.get_ordered_ops() if op.get_friendly_name().endswith(ending))


def constant(part: str, find: Callable[[Any], Any], edit: Edit) -> Plant:
    def change(model: Any, site: Site) -> None:
        old = find(model)
        new = ops.constant(np.asarray(edit(old.get_data(), site), old.get_data().dtype), name=old.get_friendly_name())
        splice(old.output(0), lambda _: new)

    return graph(part, change)
