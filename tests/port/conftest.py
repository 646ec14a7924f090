import json
import shutil

import pytest

from enabler_utils.models.files import ModelFiles
from support import tiny
from support.mini_genai import make_checkout


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "my génai")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out put"


@pytest.fixture(scope="session")
def idefics3():
    return ModelFiles(tiny.export("idefics3"))


@pytest.fixture
def variant(tmp_path_factory):
    """An export with some settings of its JSON files replaced, as in `variant(files, config={"model_type": "x"})`."""

    def make(files, **replaced):
        folder = tmp_path_factory.mktemp("variant")
        for file in files.folder.iterdir():
            if file.suffix == ".json" and file.stem in replaced:
                (folder / file.name).write_text(json.dumps({**files.json(file.name), **replaced[file.stem]}))
            elif file.is_file():
                shutil.copyfile(file, folder / file.name)
        return ModelFiles(folder)

    return make
