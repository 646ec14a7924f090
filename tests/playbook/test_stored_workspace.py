"""The workspaces that the first release stored. Every later release must open them whole."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from enabler_utils.core.storage import FORMAT_VERSION
from enabler_utils.core.store.listing import list_entries
from enabler_utils.errors import BadInput
from enabler_utils.playbook.checkpoints import load_checkpoint
from enabler_utils.playbook.overview import write_overview
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.runners.traces.trace import Trace
from support.command import ROOT, idefics3
from support.released import RELEASE

STORED = ROOT / "tests" / "stored" / "v1"
PASSED = RELEASE / "outputs" / "idefics3" / "model"


@pytest.mark.parametrize(("folder", "statuses"), [(STORED, ["passed", "passed", "failed"]), (PASSED, ["passed"] * 5)])
def test_its_checkpoints_open_whole(folder, statuses):
    checkpoints = [load_checkpoint(folder, step) for step in range(1, len(statuses) + 1)]
    assert [checkpoint.status for checkpoint in checkpoints] == statuses
    for checkpoint, path in zip(checkpoints, sorted(folder.glob("checkpoints/*.json")), strict=True):
        record = json.loads(path.read_bytes())
        assert all(getattr(checkpoint, key) == record[key] for key in record.keys() - {"format_version", "checksum"})


@pytest.mark.parametrize(("folder", "count"), [(STORED, 2), (PASSED, 4)])
def test_every_field_and_tensor_of_its_traces_is_read(folder, count):
    listed = [entry for entry in list_entries(folder) if entry.path.is_dir()]
    assert len(listed) == count
    for stored in listed:
        trace, record = Trace.load(stored.path), json.loads((stored.path / "trace.json").read_bytes())
        assert (trace.runner, trace.probe, trace.info) == (record["runner"], record["probe"], record["info"])
        assert all(getattr(trace.failure, key) == value for key, value in (record["failure"] or {}).items())
        for turn, fields in zip(trace.turns, record["turns"], strict=True):
            assert all(getattr(turn, key) == fields[key] for key in fields.keys() - {"tensors", "origins"})
            for name, origin in fields["origins"].items():
                assert all(np.array_equal(getattr(turn.origins[name], key), value) for key, value in origin.items())
        read = {f"{n}/{name}": turn.tensors[name] for n, turn in enumerate(trace.turns) for name in turn.tensors}
        np.testing.assert_equal(read, safetensors.numpy.load_file(stored.path / "tensors.safetensors"))


def test_a_model_takes_its_old_workspace_over_and_nothing_in_it_is_lost(tmp_path):
    out, model = shutil.copytree(RELEASE / "outputs", tmp_path / "out"), shutil.copytree(idefics3(), tmp_path / "model")
    folder = out / "idefics3" / "model"
    before = {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != "workspace.json"}
    session = Session(parse_parameters({"model_id": model, "output_dir": out, "max_new_tokens": 2}))
    assert session.folder == folder
    assert [step["state"] for step in write_overview(session)["steps"]] == ["stale"] * 5
    assert {path: path.read_bytes() for path in before} == before


def test_the_fault_that_it_found_is_still_there():
    assert load_checkpoint(STORED, 3).comparisons[1]["first_divergence"]["cause"] == "normalization"
    traces = {trace.runner: trace for trace in (Trace.load(stored.path) for stored in list_entries(STORED))}
    reference, candidate = traces["optimum"].turns[0], traces["prototype"].turns[0]
    assert all(turn.tensors[name].size for turn in (reference, candidate) for name in turn.tensors)
    assert len(reference.ids) == 2 and reference.origins["processor/pixels"].dtype == "float32"
    assert candidate.tensors["processor/pixels"] == pytest.approx(
        reference.tensors["processor/pixels"] + 0.25, abs=1e-6
    )


def test_its_parameter_file_opens():
    parameters = parse_parameters(read_parameter_file(STORED / "parameters.yaml"))
    assert (parameters.max_new_tokens, parameters.images) == (2, [STORED / "picture.png"])


def test_a_newer_format_is_refused_and_an_edited_checkpoint_does_not_count(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "workspace")
    path = folder / "checkpoints" / "03_image_text.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"status": "passed"}))
    assert load_checkpoint(folder, 3) is None

    trace = next(folder.glob("traces/*/trace.json"))
    for newer, load in ((path, lambda: load_checkpoint(folder, 3)), (trace, lambda: Trace.load(trace.parent))):
        newer.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
        with pytest.raises(BadInput, match="Upgrade vlm-enabler"):
            load()
