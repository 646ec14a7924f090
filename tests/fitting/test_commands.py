import json

from enabler_utils.playbook.engine import compare_pair
from enabler_utils.playbook.full_suite import suite_probes
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.probes.images import PHOTO
from support import tiny
from support.command import enabler, workspace

UNWRITTEN = """
from dataclasses import dataclass
from enabler_utils.blocks import Description, Medium, Pixels, Unwritten
from enabler_utils.prototype.described import DescribedEmbedder

@dataclass
class Settings:
    pass

def views(shown, settings):
    raise Unwritten("the views")

class Embedder(DescribedEmbedder):
    description = Description(Settings, Medium(tag="<image>", prompt=views, inputs={"pixel_values": Pixels(views)}))
"""


def test_new_family_writes_a_file_and_says_what_it_confirmed(tmp_path):
    done = enabler("new-family", tiny.export("qwen2_vl"), "my family.py", cwd=tmp_path)
    assert (done.returncode, done.stdout.strip()) == (0, "my family.py"), done.stderr
    assert "All seven stages against optimum" in done.stderr
    assert "Not explained:\n  Nothing." in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["my family.py"]
    assert "def smart_resize(" in (tmp_path / "my family.py").read_text(encoding="utf-8")


def test_a_model_with_no_family_gets_one_worked_out_and_an_edit_of_it_is_kept(tmp_path):
    def compared():
        options = ["--candidate", "prototype", "--max-new-tokens", 2, "--output-dir", tmp_path, "--json"]
        return json.loads(enabler("compare", tiny.export("gemma3"), "--image", PHOTO, *options).stdout)

    first = compared()
    assert first["verdict"] in ("match", "close")
    assert any("worked out" in warning for warning in first["warnings"])

    file = workspace(tmp_path) / "family.py"
    file.write_text(file.read_text().replace("<end_of_image>\\n\\n", "<end_of_image>"))
    second = compared()
    assert second["first_divergence"]["stage"] == "tokens"
    assert any("your edit" in warning for warning in second["warnings"])


def test_an_image_in_a_later_turn_gets_the_right_token_types(tmp_path):
    session = Session(
        parse_parameters({"model_id": tiny.export("gemma3"), "output_dir": tmp_path, "candidate": "prototype"})
    )
    with session.bench:
        [chat] = [probe for probe in suite_probes(session) if probe.name == "chat-three-turns"]
        assert compare_pair(session, session.reference, session.candidate, [chat]).verdict in ("match", "close")


def test_a_function_that_is_left_to_write_blocks_and_is_no_divergence(tmp_path):
    (file := tmp_path / "mine.py").write_text(UNWRITTEN)
    options = ["--candidate", "prototype", "-p", "family_file", file, "--output-dir", tmp_path, "--json"]
    result = json.loads(enabler("compare", tiny.export("llava"), "--image", PHOTO, *options).stdout)
    assert (result["verdict"], result["first_divergence"]) == ("blocked", None)
    assert "the views" in result["blocker"]
