import html

import pytest

from enabler_utils import compare
from support import tiny
from support.tiny.copies import copy_of, edit_json


@pytest.fixture
def changed(tmp_path):
    """A copy of a tiny export, with other generation settings or another start of its chat template."""

    def make(family, template=None, **generation):
        folder = copy_of(tiny.export(family), tmp_path / f"{family}-{len(list(tmp_path.iterdir()))}")
        edit_json(folder / "generation_config.json", **generation)
        if template:
            path, converted = folder / "chat_template.jinja", folder / "openvino_tokenizer.xml"
            path.write_text(template + path.read_text(encoding="utf-8"), encoding="utf-8")
            opening = '<chat_template value="'
            graph = converted.read_text(encoding="utf-8").replace(opening, opening + html.escape(template))
            converted.write_text(graph, encoding="utf-8")
        return folder

    return make


@pytest.fixture
def compared(tmp_path):
    def run(model, max_new_tokens=4, **options):
        result = compare(model, output_dir=tmp_path / "out", max_new_tokens=max_new_tokens, **options)
        return result.record()  # without drawing a report

    return run
