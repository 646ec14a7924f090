"""The workspace that the release of format 2 stored. Every later release must open it whole."""

import hashlib
import json
import shutil

import pytest

from enabler_utils.core.store.listing import list_entries
from enabler_utils.playbook.checkpoints import load_checkpoint
from enabler_utils.playbook.overview import write_overview
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.runners.traces.trace import Trace
from support.command import idefics3
from support.released import FORMAT_2

WORKSPACE = FORMAT_2 / "outputs" / "idefics3" / "model"
TENSORS = json.loads((FORMAT_2 / "tensors.json").read_bytes())


def test_its_checkpoints_open_whole():
    checkpoints = [load_checkpoint(WORKSPACE, step) for step in (1, 2, 3)]
    assert [checkpoint.status for checkpoint in checkpoints] == ["passed", "passed", "failed"]
    for checkpoint, path in zip(checkpoints, sorted(WORKSPACE.glob("checkpoints/*.json")), strict=True):
        record = json.loads(path.read_bytes())
        assert all(getattr(checkpoint, key) == record[key] for key in record.keys() - {"format_version", "checksum"})
    port = checkpoints[2].comparisons[-1]
    assert port["first_divergence"]["cause"] == "normalization"
    assert [probe["accepted"] for probe in port["probes"]] == ["some reason", None, None]


@pytest.mark.parametrize("name", TENSORS)
def test_its_traces_give_the_fields_and_tensors_that_they_gave_then(name):
    folder = WORKSPACE / "traces" / name
    trace, record = Trace.load(folder), json.loads((folder / "trace.json").read_bytes())
    assert (trace.runner, trace.probe, trace.info) == (record["runner"], record["probe"], record["info"])
    for turn, fields in zip(trace.turns, record["turns"], strict=True):
        assert (turn.ids, turn.text) == (fields["ids"], fields["text"])
        assert [(call.part, call.step) for call in turn.calls] == [(c["part"], c["step"]) for c in fields["calls"]]
    read = {f"{n}/{key}": turn.tensors[key] for n, turn in enumerate(trace.turns) for key in turn.tensors}
    digests = {key: hashlib.sha256(array.tobytes()).hexdigest()[:16] for key, array in read.items()}
    assert {key: f"{array.dtype} {list(array.shape)} {digests[key]}" for key, array in read.items()} == TENSORS[name]


def test_all_that_it_stored_can_be_pruned():
    assert {entry.path for entry in list_entries(WORKSPACE)} == set((WORKSPACE / "traces").iterdir())


def test_its_parameter_file_takes_the_workspace_over_and_nothing_is_lost(tmp_path, monkeypatch):
    monkeypatch.chdir(home := shutil.copytree(FORMAT_2, tmp_path / "home"))
    shutil.copytree(idefics3(), home / "model")
    folder = home / WORKSPACE.relative_to(FORMAT_2)
    before = {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != "workspace.json"}
    session = Session(parse_parameters(read_parameter_file(home / "parameters.yaml")))
    assert session.folder.absolute() == folder and "some reason" in str(session.parameters.accepted_differences)
    assert [step["state"] for step in write_overview(session)["steps"]] == ["stale"] * 3 + ["not run"] * 2
    assert {path: path.read_bytes() for path in before} == before
