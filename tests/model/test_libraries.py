"""An edit to a library counts, however that library was installed."""

import json
import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from enabler_utils.models.environment import Environment
from enabler_utils.models.libraries import library_state
from enabler_utils.models.support import optimum_families


def install(site, name, origin=None):
    (folder := site / f"{name.replace('-', '_')}-1.0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    if origin:
        (folder / "direct_url.json").write_text(json.dumps(origin))
    (folder / "RECORD").write_text(f"{folder.name}/RECORD,,\n")


def write(path, content, seconds=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    os.utime(path, (path.stat().st_mtime + seconds,) * 2)


def test_an_edit_in_place_counts(tmp_path):
    write(tmp_path / "transformers" / "__init__.py", "a = 1")
    install(tmp_path, "transformers")
    assert library_state("transformers", [tmp_path]) == "1.0"
    write(tmp_path / "transformers" / "__init__.py", "a = 2", seconds=5)
    assert Environment((tmp_path,), "1.0").versions()["transformers"].startswith("1.0+edited.")


@pytest.mark.parametrize("layout", ["", "src"])
def test_an_editable_install_counts_by_its_content(tmp_path, layout):
    source = tmp_path / "my checkout" / layout / "optimum" / "intel" / "model.py"
    write(source, "a = 1")
    origin = {"url": (tmp_path / "my checkout").as_uri(), "dir_info": {"editable": True}}
    install(tmp_path / "site", "optimum-intel", origin)
    environment = Environment((tmp_path / "site",), "4.57.6")
    first = environment.versions()
    write(source, "a = 2", seconds=-60)  # an old time, as after unpacking
    assert environment.versions()["optimum-intel"] != first["optimum-intel"]
    write(source, "a = 1")
    assert environment.versions() == first


def test_a_running_process_follows_a_checkout_on_its_path(tmp_path, monkeypatch):
    name = Path("optimum/exporters/openvino/model_configs.py")
    shutil.copytree(metadata.distribution("optimum-intel").locate_file(name.parent), tmp_path / name.parent)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    before = library_state("optimum-intel")
    assert "idefics3" in optimum_families()
    write(tmp_path / name, (tmp_path / name).read_text().replace('"idefics3"', '"renamed"'))
    assert "idefics3" not in optimum_families() and library_state("optimum-intel") != before
