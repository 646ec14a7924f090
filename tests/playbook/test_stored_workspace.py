"""`tests/stored/v1` was written by the first release. Never regenerate it: every later release must open it whole."""

import json
import shutil

import pytest

from enabler_utils.errors import BadInput
from enabler_utils.playbook.checkpoints import load_checkpoint
from enabler_utils.playbook.disk import list_traces
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.storage import FORMAT_VERSION
from enabler_utils.traces.trace import Trace
from support.command import ROOT

STORED = ROOT / "tests" / "stored" / "v1"


def test_its_checkpoints_open_whole():
    checkpoints = [load_checkpoint(STORED, step) for step in (1, 2, 3)]
    assert [checkpoint.status for checkpoint in checkpoints] == ["passed", "passed", "failed"]
    for checkpoint, path in zip(checkpoints, sorted(STORED.glob("checkpoints/*.json")), strict=True):
        record = json.loads(path.read_bytes())
        assert all(getattr(checkpoint, key) == record[key] for key in record.keys() - {"format_version", "checksum"})
    assert checkpoints[2].comparisons[1]["first_divergence"]["cause"] == "normalization"


def test_its_traces_open_whole():
    traces = {trace.runner: trace for trace in (Trace.load(stored.folder) for stored in list_traces(STORED))}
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
