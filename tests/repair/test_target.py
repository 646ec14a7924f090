import pytest

from enabler_utils.errors import BadInput, Blocked
from enabler_utils.playbook.repair.target import check_target, write_copy


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "blob").write_bytes(b"weights")
    (folder / "weights.bin").symlink_to(tmp_path / "blob")  # as in the Hub's cache
    (folder / "config.json").write_bytes(b"old")
    (folder / "stale.json").write_bytes(b"stale")
    (folder / "extra").mkdir()
    (folder / "extra" / "notes.txt").write_bytes(b"mine")
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_edit_of_the_copy_reaches_the_original(model, tmp_path):
    before = contents(model)
    write_copy(model, {"config.json": b"new", "stale.json": None}, copy := tmp_path / "new" / "copy")
    assert contents(copy) == {"weights.bin": b"weights", "config.json": b"new", "extra/notes.txt": b"mine"}
    for name in contents(copy):
        with (copy / name).open("r+b") as file:
            file.write(b"X")
    assert contents(model) == before


@pytest.mark.parametrize("place", ["model", "model/repaired", "link/repaired", "full", "blob", "blob/below", "results"])
def test_a_folder_that_holds_anything_or_lies_in_the_model_is_refused(model, tmp_path, place):
    (tmp_path / "link").symlink_to(model)
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / ".hidden").touch()
    with pytest.raises(BadInput):
        check_target(tmp_path / place, [model], tmp_path / "results" / "outputs")


def test_a_file_that_appears_meanwhile_is_kept(model, tmp_path):
    (target := tmp_path / "copy").mkdir()
    check_target(target, [model], tmp_path / "outputs")
    (target / "config.json").write_bytes(b"the user's")
    with pytest.raises(BadInput):
        write_copy(model, {}, target)
    assert contents(target) == {"config.json": b"the user's"}


def test_a_copy_that_fails_leaves_nothing(model, tmp_path):
    with pytest.raises(Blocked):
        write_copy(model, {"no/such/folder": b""}, target := tmp_path / "copy")
    assert list(target.iterdir()) == []
