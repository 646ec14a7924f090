"""What is stored or remembered hides nothing that a fresh run would show. No model is needed for these."""

from types import SimpleNamespace

import pytest

from enabler_utils.models.layout import Cut
from enabler_utils.models.traits import TorchModules
from enabler_utils.runners.genai_build import GenAIBuild
from enabler_utils.runners.identity import family_digest
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.simple.genai_text import TextOnly
from enabler_utils.runners.traces.recorder import Recorder


@pytest.mark.parametrize(
    "library", ["openvino/libs/libopenvino_intel_cpu_plugin.so", "tokenizers/lib/libtokenizers.so"]
)
def test_a_rebuilt_plugin_or_tokenizer_is_another_build(tmp_path, library):
    build = GenAIBuild("python", tmp_path / "genai", tmp_path / "openvino", tmp_path / "tokenizers")
    (path := tmp_path / library).parent.mkdir(parents=True)
    path.write_text("old")
    before = build.identity()
    path.write_text("new")
    assert build.identity() != before


@pytest.mark.parametrize("written", ['"data/mean.json"', '"data" / "mean.json"'])
def test_a_file_that_a_family_names_in_a_folder_counts(tmp_path, written):
    (family := tmp_path / "family.py").write_text(f"MEAN = HERE / {written}")
    (data := tmp_path / "data").mkdir()
    (data / "mean.json").write_text("0.5")
    before = family_digest(family)
    (data / "notes.txt").write_text("mine")
    assert family_digest(family) == before
    (data / "mean.json").write_text("0.4")
    assert family_digest(family) != before


def test_a_projector_inside_the_encoder_is_seen_again_for_the_same_picture(tmp_path):
    import torch

    from enabler_utils.runners.worker.transformers_adapter import TransformersAdapter

    model, recorder = torch.nn.Module(), Recorder()
    model.vision_tower = torch.nn.Sequential()
    model.vision_tower.connector = torch.nn.Linear(2, 2)
    adapter = TransformersAdapter(SimpleNamespace(folder=tmp_path, cut=Cut()), recorder)
    adapter.modules, adapter._projected = TorchModules(), []
    adapter._hook_vision(model)
    for _ in range(2):
        model.vision_tower(torch.ones(1, 2))
    assert len(recorder.seen("projector.out.embeds")) == 2


def test_settings_that_genai_refuses_are_noted_where_only_text_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr("enabler_utils.runners.worker.genai_adapter.GenAIAdapter.renew", lambda _: None)
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "num_beams": 2}')
    adapter = TextOnly(Runner("genai-text", tmp_path).setup(tmp_path), Recorder())
    adapter.renew()
    assert list(adapter.info["raises_unless_overridden"]) == ["GenAI"]
