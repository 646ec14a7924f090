"""Generated ports in a real build of GenAI. Three variables say where it is, and the checkout must be clean.

ENABLER_GENAI_CHECKOUT  a clone of openvino.genai, to which each test adds its ports, and from which it takes them again
ENABLER_GENAI_COMMAND   the shell command that builds it
ENABLER_GENAI_BUILD     the folder that then holds openvino_genai/
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from enabler_utils import compare
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.port_patch import port_patch
from enabler_utils.probes.images import PHOTO
from enabler_utils.runners.genai_build import GenAIBuild
from port.families import BLOCKS, FAMILIES, GEMMA
from support import tiny
from support.command import enabler, workspace
from support.mini_genai import git
from support.released import RELEASE
from support.tiny.copies import copy_of, edit_json

CHECKOUT, COMMAND, BUILD = (os.environ.get(f"ENABLER_GENAI_{name}") for name in ("CHECKOUT", "COMMAND", "BUILD"))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHECKOUT and COMMAND and BUILD), reason="needs a GenAI checkout"),
]

GUIDE = Path(__file__).parents[2] / "docs" / "port-a-model.md"
FROM_ONE = """
from dataclasses import replace
def positions(kinds: list[int], grids: list[Grid], settings: "Settings") -> list[list[int]]:
    return [list(range(1, len(kinds) + 1))]
class FromOne(Embedder):
    @property
    def description(self):
        usual = super().description
        globals()["Settings"] = usual.settings
        return replace(usual, positions=positions)
"""
FROM_ONE_AS_A_METHOD = """
from enabler_utils.prototype.inputs import Increment
def numbered(self, prompt):
    usual = super(Gemma3InputsEmbedder, self).get_language_model_inputs(prompt)
    types = Zero(prompt.new_ids[None] == self.image_token_id)
    return usual | {"token_type_ids": types, "position_ids": Increment(usual["position_ids"].value + 1)}
Gemma3InputsEmbedder.get_language_model_inputs = numbered
"""
RENAMED = {
    "box": ("gemma3", BLOCKS.format("", f"expansion={GEMMA}, token_types=ImageTokenTypes()") + FROM_ONE),
    "methods": ("gemma3", (RELEASE / "families" / "guide_gemma3.py").read_text() + FROM_ONE_AS_A_METHOD),
    "patches": FAMILIES["patches"],
}
CHAT = """
import json, sys
import numpy as np, openvino as ov, openvino_genai as genai
folder, back_end = sys.argv[1:]
strict = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "ATTENTION_BACKEND": back_end}
pipeline, history, scores = genai.VLMPipeline(folder, "CPU", **strict), genai.ChatHistory(), []
for turn, count in enumerate((1, 0, 2, 0)):
    images = [ov.Tensor(np.random.RandomState(turn + at).randint(0, 256, (60, 90, 3), np.uint8)) for at in range(count)]
    history.append({"role": "user", "content": "What now?"})
    result = pipeline.generate(history, images=images, max_new_tokens=4, ignore_eos=True, do_sample=False, logprobs=1)
    history.append({"role": "assistant", "content": "A cat."})
    scores.append(result.scores[0])
print(json.dumps(scores))
"""


@pytest.fixture(scope="class")
def genai():
    checkout = Checkout.open(CHECKOUT)
    assert not checkout.changed_paths(), "the checkout has changes, which this test would undo"
    yield checkout
    git(checkout.root, "checkout", "--", ".")
    git(checkout.root, "clean", "--force", "-d")


@pytest.fixture(scope="class")
def relabelled(genai, tmp_path_factory):
    """Builds the ports of Idefics3, of Llama 4, and of two of GenAI's own models under new names."""
    home, folders = tmp_path_factory.mktemp("ports"), {}
    for name in ("idefics3", "llama4"):
        port_patch(genai, ModelFiles(tiny.export(name)), home / name, port="full", apply=True)
    for name, (model, source) in RENAMED.items():
        (file := home / f"{name}.py").write_text(source)
        folders[name] = copy_of(tiny.export(model), home / f"{name}-ir")
        edit_json(folders[name] / "config.json", model_type=name)
        port_patch(genai, ModelFiles(folders[name]), home / name, port="full", apply=True, family_file=lambda f=file: f)
    assert run_build(genai, COMMAND, home).passed
    return folders


def in_build(script, *arguments):
    build = GenAIBuild.locate(Path(BUILD))
    command = [build.python, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=build.environment(), capture_output=True, text=True, check=False)


def verdicts(model, tmp_path, prompt="What is it?"):
    given = {"genai_build": BUILD, "output_dir": tmp_path / "out", "max_new_tokens": 4, "both_back_ends": True}
    result = compare(model, prompt=prompt, images=[PHOTO], **given)
    return result.verdict in ("match", "close") or str(result)


@pytest.mark.usefixtures("relabelled")
class TestPorts:
    def test_llama4_is_right_beyond_its_chunk_and_refuses_paged_attention(self, tmp_path):
        model = copy_of(tiny.checkpoint("llama4"), tmp_path / "chunked")
        edit_json(model / "config.json", text_config=ModelFiles(model).text_config | {"attention_chunk_size": 64})
        assert verdicts(model, tmp_path, "the red door " * 30) is True
        script = (
            "import sys, openvino_genai as g; g.VLMPipeline(sys.argv[1], 'CPU', scheduler_config=g.SchedulerConfig())"
        )
        assert "paged attention" in in_build(f"{script}.generate('Hi', max_new_tokens=1)", tiny.export("llama4")).stderr

    @pytest.mark.parametrize("difference", ["template", "settings"])
    def test_one_port_fits_other_checkpoints_of_its_type(self, difference, tmp_path):
        model = copy_of(tiny.checkpoint("idefics3"), tmp_path / "other")
        if difference == "template":
            (model / "chat_template.json").unlink(missing_ok=True)
            (model / "chat_template.jinja").write_text(
                "{% for m in messages %}{{ m.role | title }}{{ m.content | length }}\n"
                "{% for part in m.content %}{{ (part.text | trim) if part.type == 'text' else '[<image>]\n' }}"
                "{% endfor %}{% endfor %}Answer:\n"
            )
        else:
            settings = ModelFiles(model).preprocessor_config | {"size": {"longest_edge": 192}}
            settings = {
                key: value for key, value in settings.items() if not key.startswith(("do_", "resample", "image_mean"))
            }
            (model / "preprocessor_config.json").write_text(json.dumps(settings))
            assert ModelFiles(model).preprocessor_config == settings
        assert verdicts(model, tmp_path) is True

    @pytest.mark.parametrize("name", ["box", "patches"])
    def test_later_turns_with_token_types_or_positions_equal_a_chat_that_is_fed_whole(self, name, relabelled):
        """Paged attention is given the whole conversation in each turn, and SDPA keeps its cache."""
        runs = [in_build(CHAT, relabelled[name], back_end) for back_end in ("SDPA", "PA")]
        assert all(run.returncode == 0 and "Falling back" not in run.stdout + run.stderr for run in runs), runs
        kept, whole = (json.loads(run.stdout.splitlines()[-1]) for run in runs)
        assert kept == pytest.approx(whole, abs=1e-4) and len(set(whole)) == 4

    def test_overridden_methods_run_as_the_blocks_that_say_the_same(self, relabelled):
        blocks, methods = (in_build(CHAT, relabelled[name], "SDPA") for name in ("box", "methods"))
        assert json.loads(methods.stdout.splitlines()[-1]) == json.loads(blocks.stdout.splitlines()[-1])


class TestGuide:
    def test_the_guide_leads_to_a_pull_request(self, genai, tmp_path):
        """On a tiny model of its type. ENABLER_GUIDE_MODEL names another, such as the guide's, which takes longer."""
        text = GUIDE.read_text(encoding="utf-8")
        # The copy lacks the marker of random weights, which would withhold the status.
        model = os.environ.get("ENABLER_GUIDE_MODEL") or str(copy_of(tiny.checkpoint("idefics3"), tmp_path / "tiny"))
        parameters = yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
        parameters |= {"genai_checkout": CHECKOUT, "build_command": COMMAND, "genai_build": BUILD}
        (tmp_path / "port.yaml").write_text(yaml.safe_dump(parameters))
        for command in re.findall(r"^enabler (.*)", text, re.MULTILINE):
            done = enabler(
                *(model if word == "MODEL" else word for word in shlex.split(command, comments=True)),
                cwd=tmp_path,
                timeout=7200,
            )
            assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        summary = workspace(tmp_path / "outputs") / "summary.md"
        assert "enabled in GenAI" in summary.read_text(encoding="utf-8").splitlines()[0]
        git(genai.root, "apply", "--check", "--reverse", summary.with_name("genai-pull-request.patch"))
        assert "tokens/s" in summary.with_name("genai-pull-request.md").read_text(encoding="utf-8")
