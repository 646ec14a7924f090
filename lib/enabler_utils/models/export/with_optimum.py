"""Runs optimum-cli's own export command in this process, so that the export is the one that a user would get."""

import argparse
import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optimum.exporters.openvino.convert as exporter
from optimum.commands.export.openvino import OVExportCommand
from optimum.intel.openvino.configuration import get_default_quantization_config
from optimum.intel.utils.import_utils import is_transformers_version
from transformers import GenerationConfig

from enabler_utils.core.links import link
from enabler_utils.errors import Blocked
from enabler_utils.models.export.command import TASK
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.stored_weights import HALF_TYPES, half_matrices, stored_tensors
from enabler_utils.models.widening import matrices_as_stored

_GENERATION = "generation_config.json"
_GROUP_SIZE = 128


def export(
    checkpoint: ModelFiles, model: str, folder: Path, weight_format: str, trust_remote_code: bool
) -> tuple[list[str], list[str]]:
    """The options with which a user gets the same, and findings. `model` is what the command calls the checkpoint."""
    as_stored = weight_format == "original"
    weight_format = "fp32" if as_stored else weight_format
    options = ["--task", TASK, "--library", "transformers", "--weight-format", weight_format]
    options += ["--trust-remote-code"] * trust_remote_code
    findings, changes = [], {}
    if weight_format == "fp32" and (dtype := _hidden_half_type(checkpoint)):
        changes = {"dtype": dtype, "torch_dtype": dtype}
    if changes and not as_stored:
        findings.append(
            f"The weights are {dtype}, and the top of config.json does not say so. optimum-cli then keeps 16 bits "
            "even with --weight-format fp32. We exported in true fp32. "
            f'To get the same export, first set "dtype": "{dtype}" at the top of config.json.'
        )
    if refusal := _refusal_of_generation_settings(checkpoint):
        findings.append(
            f"optimum-cli fails on this checkpoint's {_GENERATION}: {refusal} We exported without that file. "
            "To get the same export, first move it away, or make it valid."
        )
    with _presented(checkpoint, model, changes, folder / ".work", left_out=_GENERATION if refusal else None) as given:
        recipe = get_default_quantization_config(given, weight_format)
        if weight_format == "int4" and not recipe:  # any such option would turn the model's own recipe off
            options += ["--group-size-fallback", "adjust"]
            findings += _odd_widths(checkpoint)
        parser = argparse.ArgumentParser()
        OVExportCommand(parser.add_subparsers())
        arguments = parser.parse_args(["openvino", "--model", given, *options, str(folder)])
        try:
            with _keeping_stored_types(checkpoint) if as_stored else contextlib.nullcontext():
                arguments.func(arguments).run()
        except (OSError, ImportError, ValueError) as error:
            if recipe and "'dataset'" in str(recipe) and not getattr(error, "errno", None):
                raise Blocked(
                    f"optimum-cli's {weight_format} recipe for {model} calibrates on a data set from the Hub, and it "
                    f"failed: {error}\nInstall `datasets` and check the connection, or export with other options "
                    "yourself and give that folder as candidate_model."
                ) from error
            raise
    if refusal:
        (folder / _GENERATION).unlink(missing_ok=True)  # made from config.json; the repairs put the model's own there
    return [] if as_stored else options, findings


@contextlib.contextmanager
def _keeping_stored_types(checkpoint: ModelFiles) -> Iterator[None]:
    """Makes an fp32 export keep its 16-bit matrices. optimum-cli has no option for that.

    Without a format it compresses a large part to int8, and it rounds all constants to the type that config.json names.
    """
    convert = exporter.export_from_model

    def export_from_model(**arguments: Any) -> Any:
        loading.close()
        return convert(**arguments | {"patch_16bit_model": bool(half_matrices(checkpoint))})

    exporter.export_from_model = export_from_model
    try:
        with contextlib.ExitStack() as loading:
            loading.enter_context(matrices_as_stored(checkpoint))
            yield
    finally:
        exporter.export_from_model = convert


def _refusal_of_generation_settings(checkpoint: ModelFiles) -> str | None:
    try:
        GenerationConfig.from_dict(dict(checkpoint.generation_config))
    except ValueError as error:
        return str(error)
    return None


def _hidden_half_type(checkpoint: ModelFiles) -> str | None:
    """From version 5, transformers loads weights as stored, and optimum-cli casts only if config.json names a type."""
    if checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype") or is_transformers_version("<", "5"):
        return None
    return HALF_TYPES.get(next((tensor.dtype for tensor in stored_tensors(checkpoint) if "F" in tensor.dtype), ""))


def _odd_widths(checkpoint: ModelFiles) -> list[str]:
    widths = [checkpoint.text_config.get(name) for name in ("hidden_size", "intermediate_size")]
    return [
        f"A plain --weight-format int4 fails on this model, whose width of {width} is no multiple of the group size "
        f"{_GROUP_SIZE}. We added --group-size-fallback adjust, which gives such layers smaller groups."
        for width in widths
        if isinstance(width, int) and width % _GROUP_SIZE
    ][:1]


@contextlib.contextmanager
def _presented(
    checkpoint: ModelFiles, model: str, changes: dict[str, str], work: Path, left_out: str | None
) -> Iterator[str]:
    """The checkpoint under the name `model`. A Hub id becomes a folder of links, so nothing is fetched again."""
    work.mkdir()
    # optimum-cli puts the whole uncompressed model there. Beside the export it has room, and goes with it.
    before, tempfile.tempdir = tempfile.tempdir, str(work)
    try:
        if changes or left_out or not Path(model).is_absolute():
            model = Path(model).name if Path(model).is_absolute() else model
            (work / model).mkdir(parents=True)
            for path in checkpoint.folder.iterdir():
                if path.name not in ("config.json", left_out):
                    link(path, work / model / path.name)
            (work / model / "config.json").write_text(json.dumps(checkpoint.config | changes), encoding="utf-8")
        with contextlib.chdir(work):
            yield model
    finally:
        tempfile.tempdir = before
        shutil.rmtree(work, ignore_errors=True)
