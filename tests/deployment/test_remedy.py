"""The remedy's script, run as its user would run it."""

import subprocess
import sys

import openvino as ov

from enabler_utils.quality.loss import LayerCost
from enabler_utils.quality.remedy import Remedy
from enabler_utils.quality.weights import narrowest, rounded_matrices
from support import altered_export as altered
from support import tiny

LANGUAGE = "openvino_language_model.xml"


def made_up_names(model):
    return [node for node in model.get_ordered_ops() if node.friendly_name.removeprefix("Convert_").isdigit()]


def test_an_export_may_hold_the_names_that_nncf_gives_its_new_nodes(tmp_path):
    """OpenVINO names nodes by a counter, which starts anew in each process. A large export meets those numbers."""
    fp32, int4 = tiny.export("idefics3"), tiny.export("idefics3", "int4")
    wide, *_ = matrices = rounded_matrices(int4 / LANGUAGE)

    def compress(export, target):
        script = Remedy((LayerCost(wide, 1),), narrowest(matrices), export, int4, target).script()
        subprocess.run([sys.executable, "-c", script], check=True)
        return ov.Core().read_model(target / LANGUAGE)

    taken = [node.friendly_name for node in made_up_names(compress(fp32, tmp_path / "first"))]
    assert taken

    def take_those_names(model):
        converts = [node for node in model.get_ordered_ops() if node.get_type_name() == "Convert"]
        for node, name in zip(converts, taken, strict=False):
            node.friendly_name = name

    compress(altered.with_graph(fp32, tmp_path / "clashing", "language", take_those_names), tmp_path / "second")
    bits = {matrix.module: matrix.rounding.bits for matrix in rounded_matrices(tmp_path / "second" / LANGUAGE)}
    assert bits == {matrix.module: 8 if matrix is wide else 4 for matrix in matrices}
