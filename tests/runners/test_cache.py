"""A stored trace is used only while nothing that it depends on has changed."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from enabler_utils.core.storage import digest
from enabler_utils.core.store import code
from enabler_utils.errors import BadInput
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench, Substitution
from enabler_utils.runners.genai_build import GenAIBuild
from support import tiny
from support.bench import runner
from support.command import write_family

PROBE = Probe.ask("p", card(40, 30), "hi", max_new_tokens=2)


class Counted:
    def __init__(self, folder):
        self.runs = []
        self.bench = Bench(folder, progress=self.runs.append)

    def reruns(self, *arguments, **options):
        before = len(self.runs)
        self.trace = self.bench.trace(*arguments, **options)
        assert not self.trace.failure
        return len(self.runs) > before


@pytest.fixture
def counted(tmp_path):
    made = Counted(tmp_path / "bench")
    with made.bench:
        yield made


def test_each_part_of_a_probe_counts_and_its_name_does_not(counted):
    prototype = runner("prototype", "idefics3")
    assert counted.reruns(prototype, PROBE)
    first = counted.trace
    assert not counted.reruns(prototype, replace(PROBE, name="other"))
    assert counted.reruns(prototype, PROBE, after=first, forced=True)
    assert counted.reruns(prototype, replace(PROBE, num_beams=2))
    probes = (
        PROBE,
        Probe.ask("p", card(40, 30, seed=1), "hi", max_new_tokens=2),
        Probe.ask("p", "hi", card(40, 30), max_new_tokens=2),
        Probe.ask("p", card(40, 30), "hi ", max_new_tokens=2),
        Probe.ask("p", card(40, 30), "hi", max_new_tokens=3),
        replace(PROBE, turns=(PROBE.turns[0].sent(streamed=True),)),
        replace(PROBE, chat=True),
        replace(PROBE, repetition_penalty=1.5),
        replace(PROBE, stop_ids=(5,)),
        replace(PROBE, own_settings=True),
        replace(PROBE, decoding={"stop": ["a"]}),
        replace(PROBE, pipeline={"lookup": True}),
    )
    assert len({digest(probe.content()) for probe in probes}) == len(probes)


def test_the_rows_that_are_fed_count_whichever_code_picked_them(counted, monkeypatch):
    prototype = runner("prototype", "idefics3")
    first = counted.bench.trace(prototype, PROBE)
    fed = Substitution(first, first, ("processor/pixels",))
    assert counted.reruns(prototype, PROBE, substitution=fed)
    assert not counted.reruns(prototype, PROBE, substitution=fed)
    monkeypatch.setattr("enabler_utils.runners.bench.passed_rows", lambda origin, rows: rows / 2)
    assert counted.reruns(prototype, PROBE, substitution=fed)


def edit_in_place(path):
    """Same size and same modification time, as a careless copy leaves it."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_each_thing_that_a_runner_depends_on_counts(tmp_path, monkeypatch):
    folder = shutil.copytree(tiny.export("idefics3"), tmp_path / "model")
    family = write_family(tmp_path / "family" / "f.py")
    base = runner("prototype", "idefics3", folder=folder, family_file=family)
    seen = [base.fingerprint()]
    (family.parent / "unrelated.py").write_text("SCALE = 2")
    assert base.fingerprint() in seen
    for change in (
        lambda: edit_in_place(folder / "openvino_language_model.bin"),
        lambda: edit_in_place(folder / "preprocessor_config.json"),
        lambda: (folder / "added_tokens.json").write_text("{}"),
        lambda: edit_in_place(family),
        lambda: family.write_text("import helper"),
        lambda: (family.parent / "helper.py").write_text("SCALE = 2"),
        lambda: monkeypatch.setenv("VISION_PREPROCESS", "CPP"),
        lambda: monkeypatch.setenv("VISION_POS_EMBEDS", "CPP"),
        lambda: monkeypatch.setenv("CDPRUNER_SPLIT_THRESHOLD", "1"),
    ):
        change()
        seen.append(base.fingerprint())
    (tmp_path / "side" / "pillow-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "side" / "pillow-1.0.dist-info" / "METADATA").write_text("Name: pillow\nVersion: 1.0\n")
    settings = (
        {"device": "GPU"},
        {"properties": {}},
        {"name": "prototype-paged"},
        {"python_path": (tmp_path / "side",)},
    )
    seen += [replace(base, **setting).fingerprint() for setting in settings]
    assert len(set(seen)) == len(seen)


def test_of_our_own_code_only_that_which_ran_counts(counted, tmp_path, monkeypatch):
    package = shutil.copytree(code.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "PACKAGE", package)
    reference = runner("optimum", "llava")
    assert counted.reruns(reference, PROBE)
    edit_in_place(package / "report" / "index.py")
    assert not counted.reruns(reference, PROBE)
    edit_in_place(package / "core" / "ir" / "head.py")
    assert counted.reruns(reference, PROBE)


def test_an_edit_to_a_checkout_of_optimum_intel_counts_for_the_reference_alone(tmp_path, monkeypatch):
    (source := tmp_path / "optimum" / "intel" / "edited.py").parent.mkdir(parents=True)
    source.write_text("SCALE = 1")
    # First, or the export that all tests share would be made again with the edited library.
    reference, candidate = runner("optimum", "llava"), runner("genai", "llava")
    monkeypatch.syspath_prepend(tmp_path)
    before = reference.fingerprint(), candidate.fingerprint()
    edit_in_place(source)
    assert (reference.fingerprint() == before[0], candidate.fingerprint() == before[1]) == (False, True)


def test_a_variable_that_only_the_users_build_reads_counts(tmp_path, monkeypatch):
    (module := tmp_path / "openvino_genai").mkdir()
    (module / "__init__.py").touch()
    installed = next(GenAIBuild.locate(None).module_folder.glob("libopenvino_genai*"))
    (module / installed.name).write_bytes(installed.read_bytes() + b"\0MY_RESIZE\0")
    genai = runner("genai", "llava", genai_build=GenAIBuild.locate(tmp_path))
    before = genai.fingerprint()
    monkeypatch.setenv("NOT_READ", "1")
    assert genai.fingerprint() == before
    monkeypatch.setenv("MY_RESIZE", "1")
    assert genai.fingerprint() != before


def test_an_edited_family_is_loaded_again_and_leaves_the_reference_alone(counted, tmp_path):
    family = write_family(tmp_path / "family" / "f.py")
    prototype, reference = (runner(name, "idefics3", family_file=family) for name in ("prototype", "optimum"))
    assert counted.reruns(prototype, PROBE)
    before, fingerprint = counted.trace.turns[0].tensors["processor/pixels"], reference.fingerprint()
    write_family(family, vision="pixels = pixels * 2")
    assert counted.reruns(prototype, PROBE)
    assert (counted.trace.turns[0].tensors["processor/pixels"] == 2 * before).all()
    assert reference.fingerprint() == fingerprint


def test_the_named_build_is_the_one_that_runs_and_its_binary_counts(counted, tmp_path):
    installed = GenAIBuild.locate(None).module_folder
    module = shutil.copytree(installed, tmp_path / "my build" / "openvino_genai")
    for libraries in installed.parent.glob("openvino_genai.libs"):
        shutil.copytree(libraries, module.parent / libraries.name)
    genai = runner("genai", "llava", genai_build=GenAIBuild.locate(module.parent))
    assert counted.reruns(genai, PROBE)
    info = counted.trace.info
    assert (info["module"], bool(info["openvino-genai"])) == (str(module), True)
    counted.bench.close()
    with next(module.glob("*openvino_genai.so*")).open("ab") as library:
        library.write(b"\0")
    assert counted.reruns(genai, PROBE)
    assert counted.trace.info["identity"]["binary_hash"] != info["identity"]["binary_hash"]


def test_an_interpreter_names_a_build_and_anything_else_is_refused(tmp_path):
    assert GenAIBuild.locate(Path(sys.executable)).identity() == GenAIBuild.locate(None).identity()
    for wrong in (tmp_path, Path(__file__)):
        with pytest.raises(BadInput, match="genai_build"):
            GenAIBuild.locate(wrong)


def test_a_damaged_trace_is_made_again_and_a_note_beside_it_is_kept(counted):
    prototype = runner("prototype", "idefics3")
    counted.reruns(prototype, PROBE)
    folder, text = counted.trace.folder, counted.trace.turns[0].text
    (folder / "NOTES.txt").write_text("mine")

    def edit_record():
        record = json.loads((folder / "trace.json").read_bytes())
        record["turns"][0]["text"] = "edited"
        (folder / "trace.json").write_text(json.dumps(record))

    for damage in (
        lambda: edit_in_place(folder / "tensors.safetensors"),
        lambda: (folder / "tensors.safetensors").unlink(),
        lambda: (folder / "trace.json").write_text("{"),
        edit_record,
    ):
        damage()
        assert counted.reruns(prototype, PROBE)
        assert counted.trace.turns[0].text == text
    assert [path.read_text() for path in folder.parent.glob("*.kept-*/*")] == ["mine"]
