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
IMAGES, GENERATION = "preprocessor_config.json", "generation_config.json"


def in_a_copy(change: Callable[[Path, Site], None]) -> Plant:
    def plant(site: Site) -> Runner:
        folder = Path(shutil.copytree(site.sound.folder, site.folder / "export"))
        change(folder, site)
        return replace(site.sound, folder=folder)

    return plant


def edit_settings(folder: Path, file: str, edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Image settings are edited where transformers 5 nests them too."""
    files = ModelFiles(folder)
    changed = {file: edit(files.preprocessor_config if file == IMAGES else files.json(file))}
    if file == IMAGES and "image_processor" in files.processor_config:
        changed["processor_config.json"] = files.processor_config | {"image_processor": changed[file]}
    for name, content in changed.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")


def setting(file: str, key: str, edit: Edit) -> Plant:
    return in_a_copy(
        lambda folder, site: edit_settings(folder, file, lambda old: old | {key: edit(old.get(key), site)})
    )


def nest_image_settings(folder: Path, _: Site | None = None) -> None:
    """As transformers 5 saves them for a model without video."""
    own, outer = folder / IMAGES, ModelFiles(folder).processor_config
    nested = {k: v for k, v in outer.items() if k != "video_processor"} | {
        "image_processor": json.loads(own.read_bytes())
    }
    (folder / "processor_config.json").write_text(json.dumps(nested), encoding="utf-8")
    own.unlink()


nested_image_settings = in_a_copy(nest_image_settings)


def replacing(old: str, new: str, *files: str) -> Plant:
    def change(folder: Path, _: Site) -> None:
        for path in (folder / name for name in files):
            assert old.encode() in path.read_bytes(), f"{path} has no {old}"
            path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))

    return in_a_copy(change)


def graph(part: str, edit: Edit) -> Plant:
    def change(folder: Path, site: Site) -> None:
        name = f"openvino_{part}_model.xml"
        model = ov.Core().read_model(site.sound.folder / name)
        edit(model, site)
        model.validate_nodes_and_infer_types()
        ov.save_model(model, folder / name, compress_to_fp16=False)

    return in_a_copy(change)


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
