"""The command leaves what is not ours alone, leaves nothing half done, and says what stopped it."""

import json
import os
import resource
import shutil

import pytest
from PIL import Image

from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook.export_relabelled import _relabel
from support.command import QUICK, ROOT, enabler, idefics3
from support.released import RELEASE

KEY = "0123456789abcdef0123"


def limited(kind, limit, **variables):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", **variables}
    return {"preexec_fn": lambda: resource.setrlimit(kind, (limit, limit)), "env": environment}


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_pruning_removes_only_what_we_wrote(tmp_path):
    out = shutil.copytree(RELEASE / "outputs", tmp_path / "out")
    first, damaged, *others = ours = sorted(path.parent for path in out.glob("*/*/traces/*/trace.json"))
    written = {path for folder in ours for path in folder.iterdir()} | set(out.glob("*/*/traces/*.json"))
    shutil.copytree(first, first.with_name("my-copy"))
    first.with_name(f"link-{KEY}").symlink_to(shutil.copytree(first, tmp_path / "elsewhere"))
    (first / "notes.txt").write_text("mine")
    (damaged / "trace.json").write_text("{")
    foreign = ['{"traceEvents": []}', "[]", "{", '{"format_version": 1, "probe": "a"}', '{"format_version": 99}']
    for number, content in enumerate(foreign):
        for name in ("run", f"run-{KEY}"):
            (folder := out / f"profiler-{number}" / "traces" / name).mkdir(parents=True)
            (folder / "trace.json").write_text(content)
    before = files_in(tmp_path)

    done = enabler("traces", "--output-dir", out, "--prune")

    assert done.returncode == 0
    assert files_in(tmp_path) == before - written
    assert not any(folder.exists() for folder in (damaged, *others))


def test_relabelling_again_keeps_what_was_changed_or_added_in_its_folder(tmp_path):
    (export := tmp_path / "export").mkdir()
    for name in ("config.json", "openvino_config.json"):
        (export / name).write_text("{}")
    for _ in range(2):
        target = _relabel(ModelFiles(export), "llava", tmp_path / "as-llava")
    assert not list(tmp_path.glob("*.kept-*"))
    for name in ("config.json", "NOTES.txt"):
        (target / name).write_text("mine")
    _relabel(ModelFiles(export), "llava", target)
    kept = {path.name: path.read_text() for path in tmp_path.glob("*.kept-*/*")}
    assert kept == {"config.json": "mine", "NOTES.txt": "mine"}


def test_init_on_a_full_disk_leaves_no_cut_file(tmp_path):
    assert enabler("init", tmp_path, **limited(resource.RLIMIT_FSIZE, 2000)).returncode == 3
    assert not files_in(tmp_path)
    assert enabler("init", tmp_path).returncode == 0
    for path in files_in(tmp_path):
        assert path.read_bytes() == (ROOT / path.relative_to(tmp_path)).read_bytes()
    cut = tmp_path / "notebooks" / "01_design.ipynb"
    cut.write_bytes(cut.read_bytes()[:2000])
    assert [line for line in enabler("init", tmp_path).stdout.splitlines() if "damaged" in line and cut.name in line]


def test_a_cache_that_cannot_be_written_is_named_where_it_is_needed_and_else_not_missed(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    cache, scratch = tmp_path / "file" / "cache", tmp_path / "tmp"
    scratch.mkdir()
    options = {"env": os.environ | {"ENABLER_CACHE": str(cache), "TMPDIR": str(scratch)}, "cwd": tmp_path}
    for arguments in (["compare", "example:qwen2_vl"], ["twin", idefics3(), "twin"]):
        done = enabler(*arguments, **options)
        assert done.returncode == 3 and str(cache) in done.stderr
        assert "ENABLER_CACHE" in done.stderr

    assert enabler("compare", idefics3(), *QUICK, **options).returncode == 0
    # There prototype-paged shows the model to GenAI's engine. PyTorch leaves an empty folder when it is imported.
    assert not [path for path in scratch.iterdir() if not path.name.startswith("torchinductor")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Missing argument"),
        (["m", "--num-beams", "two"], "not a valid integer"),
        (["m", "-p", "twn", "1"], "Unknown parameter"),
        (["no such model"], "does not exist"),
        (["m", "--image", "https://example.com/a.png"], "'https://example.com/a.png': it is a URL"),
    ],
)
def test_json_is_printed_for_bad_input_too(arguments, cause):
    done = enabler("compare", *arguments, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["stages"]) == (2, "blocked", [])
    assert cause in found["blocker"] and cause in done.stderr


def test_an_image_that_does_not_fit_in_memory_is_blocked_and_says_so(tmp_path):
    Image.new("L", (16600, 15000), 90).save(tmp_path / "huge.jpg")
    arguments = ["compare", idefics3(), "--candidate", "prototype", "--image", tmp_path / "huge.jpg", "--json"]
    done = enabler(*arguments, cwd=tmp_path, **limited(resource.RLIMIT_AS, 2 << 30, OPENBLAS_NUM_THREADS="1"))
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], found["candidate"]) == (3, "blocked", "prototype")
    assert "memory" in found["blocker"] and "16600x15000" in found["blocker"]
    assert "Traceback" not in done.stderr
