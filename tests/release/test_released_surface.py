"""Programs and scripts written against the first release's manual."""

import hashlib
import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import enabler_utils
from enabler_utils import cli
from enabler_utils.playbook.parameter_file import read_parameter_file
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.probes.images import PHOTO
from enabler_utils.prototype import GenerationConfig, VLMPipeline
from support import tiny
from support.command import enabler, idefics3
from support.released import RELEASE, STORED
from support.tiny.copies import copy_of, edit_json

SURFACE = json.loads((RELEASE / "surface.json").read_bytes())
NEVER_IN_THE_MANUAL = ("InputsEmbedder.markers", "InputsEmbedder.tokens_per_tile")
STAGES = ["tokens", "processor", "vision", "placement", "lm_inputs", "logits", "generation"]


def test_the_stored_files_have_not_changed():
    pinned = dict(line.split("  ")[::-1] for line in (STORED / "SHA256SUMS").read_text().splitlines())
    assert {name: hashlib.sha256((STORED / name).read_bytes()).hexdigest() for name in pinned} == pinned


def test_every_python_name_takes_its_arguments():
    for name, arguments in SURFACE["python"].items():
        if name.endswith(NEVER_IN_THE_MANUAL):
            continue
        found = pkgutil.resolve_name(name)
        if arguments is not None:
            signature = inspect.signature(found)
            bound = signature.bind(**dict.fromkeys(arguments))  # nothing new is required
            positional = [p.name for p in signature.parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
            assert positional[: len(bound.args)] == arguments[: len(bound.args)], name


def test_every_command_has_its_flags():
    for name, flags in SURFACE["commands"].items():
        assert set(flags) <= {flag for option in cli.enabler.commands[name].params for flag in option.opts}, name


def test_every_default_is_kept():
    assert parse_parameters({"model_id": "a/b", **SURFACE["parameters"]}) == parse_parameters({"model_id": "a/b"})
    assert GenerationConfig(**SURFACE["generation"]) == GenerationConfig()


def test_its_parameter_files_open():
    opened = {path.stem: parse_parameters(read_parameter_file(path)) for path in RELEASE.glob("params/*.yaml")}
    assert opened["qwen2-vl-350"].images == [RELEASE / "params" / "card-350x350.png"]
    assert (opened["smolvlm"].max_new_tokens, opened["llama-3.2-vision"].probe_timeout) == (24, 7200)


def test_compare_from_python(tmp_path):
    options = {"reference": "genai", "candidate": "genai-sdpa", "max_new_tokens": 2, "output_dir": tmp_path}
    result = enabler_utils.compare(tiny.export("llava"), prompt="What?", images=[PHOTO], num_beams=1, **options)
    found = result.as_dict()
    assert (result.verdict, found["verdict"], found["first_divergence"]) == ("match", "match", None)
    assert (found["reference"], found["candidate"], found["blocker"]) == ("genai", "genai-sdpa", None)
    assert Path(result.write_report()).suffix == ".html"


def test_errors_from_python():
    for name in ("BadInput", "Blocked", "StepFailed"):
        assert issubclass(getattr(enabler_utils, name), enabler_utils.EnablerError)
    with pytest.raises(enabler_utils.BadInput):
        enabler_utils.compare("no such folder")


def test_compare_and_traces_from_a_script(tmp_path):
    family, out = RELEASE / "families" / "idefics3.py", tmp_path / "out"
    other = copy_of(idefics3(), tmp_path / "other")
    edit_json(other / "preprocessor_config.json", image_mean=[0.4] * 3)
    done = enabler(
        *("compare", idefics3(), "--reference", "prototype", "--candidate", "prototype", "--candidate-model", other),
        *("--image", PHOTO, "--prompt", "What?", "--max-new-tokens", 2, "--num-beams", 2),
        *("-p", "family_file", family, "--output-dir", out, "--json"),
    )
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["blocker"]) == (1, "diverged", None)
    assert isinstance(found["warnings"], list) and Path(found["report"]).is_file()
    assert found["first_divergence"].keys() >= {"stage", "cause", "evidence", "residual", "fix"}
    assert (found["first_divergence"]["stage"], found["first_divergence"]["cause"]) == ("processor", "normalization")
    assert [stage["stage"] for stage in found["stages"]] == STAGES
    assert all(stage.keys() >= {"stage", "verdict", "detail", "error", "origin"} for stage in found["stages"])

    def stored_after(*flags):
        assert enabler("traces", "--output-dir", out, *flags).returncode == 0
        return len(list(out.glob("*/*/traces/*/trace.json")))

    assert stored_after() == stored_after("--unused-for", 1, "--prune") >= 2
    assert stored_after("--prune") == 0


def test_init_and_new_family_from_a_script(tmp_path):
    assert enabler("init", tmp_path).returncode == 0
    for released in (*RELEASE.glob("notebooks/*"), *RELEASE.glob("params/*")):
        assert (tmp_path / released.relative_to(RELEASE)).is_file()
    assert enabler("new-family", idefics3(), tmp_path / "mine.py").returncode == 0
    assert VLMPipeline(idefics3(), family_file=tmp_path / "mine.py").generate("a", max_new_tokens=1).texts
    assert enabler("new-family", idefics3(), tmp_path / "mine.py").returncode == 2


@pytest.mark.slow
def test_twin_and_run_from_a_script(tmp_path):
    assert enabler("twin", idefics3(), tmp_path / "twin", "-p", "trust_remote_code", "false").returncode == 0
    assert (tmp_path / "twin" / "model.safetensors").is_file()
    options = ["--params", RELEASE / "params" / "smolvlm.yaml", "-p", "max_new_tokens", 2, "--steps", "1"]
    assert enabler("run", tmp_path / "twin", *options, "--output-dir", tmp_path / "out").returncode == 0


def test_the_prototype_from_python():
    pipeline = VLMPipeline(str(idefics3()), "CPU", KV_CACHE_PRECISION="f32")
    photo = np.array(Image.open(PHOTO).convert("RGB"))
    config = GenerationConfig(max_new_tokens=3, ignore_eos=True)

    result = pipeline.generate("What is this?", images=[photo], generation_config=config)
    assert len(result.token_ids[0]) == 3 and result.perf_metrics.ttft_ms > 0 and result.perf_metrics.tpot_ms > 0
    history = [{"role": "user", "content": "<ov_genai_image_0>What is this?"}]
    assert pipeline.generate(history, [photo], config).texts == result.texts

    pieces = []
    pipeline.start_chat()
    first = pipeline.generate("What is this?", [photo], config, streamer=pieces.append)
    second = pipeline.generate("What colour is it?", num_beams=3, max_new_tokens=2)
    pipeline.finish_chat()
    assert "".join(pieces) == first.texts[0] == result.texts[0]
    assert second.perf_metrics.num_input_tokens > first.perf_metrics.num_input_tokens

    hooked = []
    paged = VLMPipeline(idefics3(), backend="paged", engine_hook=lambda folder: (hooked.append(folder) or folder, {}))
    batch = paged.generate(["What is this?", "Name a colour."], images=[[photo], []], max_new_tokens=2)
    assert (len(batch.texts), len(hooked)) == (2, 1)
