"""Exports, and when they are made again."""

import shutil
from dataclasses import replace

import openvino
import pytest

from enabler_utils.core.store.folders import is_current
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.declarations import inspect_ir, weight_format_of
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_findings, export_job, export_model
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source import resolve_model
from support import tiny
from support.tiny.copies import copy_of, edit_json


def export(folder, target, **options):
    source = resolve_model(str(folder))
    log = target.with_name("export.log")
    return export_model(source, target, environment=environment_for(source.files), log=log, **options)


@pytest.fixture
def checkpoint(tmp_path):
    return copy_of(tiny.checkpoint("llava"), tmp_path / "mon modèle")


@pytest.fixture
def finished(tmp_path):
    return copy_of(tiny.export("llava"), tmp_path / "ir é")


def test_a_current_export_and_an_ir_source_start_no_child(checkpoint, finished, tmp_path):
    assert export(checkpoint, finished) == finished
    assert export(finished, tmp_path / "unused", weight_format="int8") == finished
    assert not (tmp_path / "export.log").exists()


def test_an_export_is_stale_after_any_change_that_it_depends_on(checkpoint, finished):
    source = resolve_model(str(checkpoint))
    environment = environment_for(source.files)

    def current(weight_format="fp32", environment=environment):
        return is_current(export_job(source, finished, weight_format, environment), "export.json")

    assert current()
    assert not current(weight_format="fp16")
    assert not current(environment=replace(environment, transformers_version="4.57.1"))
    for path in (checkpoint / "model.safetensors", finished / "export.json"):
        content = path.read_bytes()
        path.write_bytes(content[:-4] + b"\1\2\3\4")
        assert not current(), path.name
        path.write_bytes(content)
    assert current()
    (finished / "openvino_tokenizer.xml").unlink()
    assert not current()


def test_bf16_declared_in_nested_configs_still_gives_true_fp32_and_replaces_a_stale_export(finished, tmp_path):
    checkpoint = copy_of(tiny.checkpoint("llava", dtype="bfloat16"), tmp_path / "bf16 é")
    config = ModelFiles(checkpoint).config
    nested = {name: config[name] | {"dtype": "bfloat16"} for name in ("text_config", "vision_config")}
    edit_json(checkpoint / "config.json", dtype=None, **nested)
    before = (finished / "openvino_language_model.bin").read_bytes()
    listing = sorted(checkpoint.iterdir())

    ir = ModelFiles(export(checkpoint, finished))

    assert (finished / "openvino_language_model.bin").read_bytes() != before
    assert sorted(checkpoint.iterdir()) == listing
    assert ['set "dtype": "bfloat16"' in finding for finding in export_findings(finished)] == [True]
    assert ir.chat_template == ModelFiles(checkpoint).chat_template
    for sub_model in inspect_ir(ir).values():
        assert "f16" not in str([sub_model.constant_bytes, sub_model.conversions, sub_model.inputs, sub_model.outputs])


def test_a_failed_export_leaves_no_folder(checkpoint, tmp_path):
    edit_json(checkpoint / "config.json", projector_hidden_act="no_such_function")
    with pytest.raises(Blocked, match="no_such_function"):
        export(checkpoint, tmp_path / "ir")
    assert not [path for path in tmp_path.iterdir() if path.is_dir() and path != checkpoint]


def test_requests_that_cannot_work_are_refused_before_any_child(checkpoint, tmp_path):
    with pytest.raises(BadInput, match="Did you mean 'int8'"):
        export(checkpoint, tmp_path / "ir", weight_format="int-8")
    with pytest.raises(BadInput, match="task cannot be"):
        export(checkpoint, tmp_path / "ir", task="text-generation")
    for target in (checkpoint / "ir", checkpoint, tmp_path):
        with pytest.raises(BadInput, match="never written to"):
            export(checkpoint, target)
    assert not list(tmp_path.rglob("export.log"))


@pytest.mark.parametrize(
    "weight_format", ["fp32", "int4", *(pytest.param(name, marks=pytest.mark.slow) for name in ("fp16", "int8"))]
)
def test_the_format_asked_for_is_the_one_in_the_constants(weight_format):
    assert weight_format_of(ModelFiles(tiny.export("idefics3", weight_format))) == weight_format


def test_one_compressed_part_is_enough_to_not_be_fp32(finished, tmp_path):
    vision = finished / "openvino_vision_embeddings_model.xml"
    openvino.save_model(openvino.Core().read_model(vision), tmp_path / vision.name, compress_to_fp16=True)
    for path in tmp_path.glob("openvino_*"):
        shutil.move(path, finished / path.name)
    assert weight_format_of(ModelFiles(finished)) == "fp16"
    assert inspect_ir(ModelFiles(finished))["vision_embeddings"].conversions["f16->f32"] > 0


@pytest.mark.parametrize("name", ["qwen3_vl", "idefics3", "mllama"])
def test_the_xml_is_read_as_openvino_reads_it(name):
    def declared(port):
        shape = tuple(size.get_length() if size.is_static else -1 for size in port.get_partial_shape())
        return port.get_element_type().to_string(), shape

    for part, sub_model in inspect_ir(ModelFiles(tiny.export(name))).items():
        model = openvino.Core().read_model(sub_model.path)
        assert (len(sub_model.inputs), len(sub_model.outputs)) == (len(model.inputs), len(model.outputs))
        for ports, find in ((sub_model.inputs, model.input), (sub_model.outputs, model.output)):
            assert [(port.dtype, port.shape) for port in ports] == [declared(find(port.name)) for port in ports]
        assert sub_model.stateful == (part == "language")
        assert sum(sub_model.constant_bytes.values()) == sub_model.path.with_suffix(".bin").stat().st_size
        options = model.get_rt_info("runtime_options").astype(dict) if model.has_rt_info("runtime_options") else {}
        assert set(sub_model.runtime_options) == set(options)
