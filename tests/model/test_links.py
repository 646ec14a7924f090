"""A model is the same model, and a folder the same folder, by whichever path or link it is reached."""

import json

import pytest

from enabler_utils.models import source, twin
from enabler_utils.models.environment import Environment
from enabler_utils.models.export import export_job
from enabler_utils.models.source import resolve_model

ENVIRONMENT = Environment((), "5.0.0")


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "disk" / "model").mkdir(parents=True)
    files = {"config": {"model_type": "llava"}, "tokenizer": {}, "preprocessor_config": {"size": 8}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (tmp_path / "link").symlink_to(folder.parent)
    return folder


@pytest.fixture
def twin_job(tmp_path, monkeypatch):
    jobs = []
    monkeypatch.setattr(twin, "make_folders", lambda given, *_: jobs.extend(given))

    def job(given, **options):
        original = resolve_model(str(given), weights=False)
        twin.build_twin(original, tmp_path / "twin", environment=ENVIRONMENT, log=tmp_path / "log", **options)
        return jobs.pop()

    return job


def test_a_twin_is_kept_by_any_path_to_its_model_and_not_once_its_code_is_trusted(
    model, twin_job, tmp_path, monkeypatch
):
    monkeypatch.chdir(model.parent)
    key = twin_job(model).key
    assert twin_job(tmp_path / "link" / "model").key == twin_job("./model/").key == key
    assert twin_job(model, trust_remote_code=True).key != key


def test_a_twin_takes_no_settings_of_an_adapter_whose_weights_it_lacks(model, twin_job, tmp_path):
    (model / "adapter_config.json").write_text("{}")
    copied = twin_job(model).request(tmp_path).copied
    assert {path.name for path in copied} == {"tokenizer.json", "preprocessor_config.json"}


def test_a_cache_behind_a_link_holds_the_same_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "example_checkpoint", lambda *_: tmp_path / "link" / "model")
    assert resolve_model("example:llava", weights=False).origin == model


def test_an_export_goes_where_a_link_leads(model, tmp_path):
    (target := tmp_path / "large disk").mkdir()
    (tmp_path / "ir").symlink_to(target)
    assert export_job(resolve_model(str(model), weights=False), tmp_path / "ir", "fp32", ENVIRONMENT).target == target
