import pytest

from enabler_utils.port.diff_check import check_diff
from support.mini_genai import SUITE, VLM, commit, edit, git

NEW = f"{VLM}/plum/classes.cpp"


def add(checkout, path, text):
    file = checkout.root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a", encoding="utf-8") as stream:
        stream.write(text + "\n")


@pytest.mark.parametrize(
    ("path", "line", "fault"),
    [
        (NEW, "std::cout << shape;", "debug print"),
        (NEW, '// std::printf("%d", n);', "debug print"),
        (SUITE, "print(MODEL_IDS)", "debug print"),
        (NEW, 'load("/home/me/model");', "absolute local path"),
        (SUITE, 'MODEL = r"C:\\Users\\me\\model"', "absolute local path"),
        (SUITE, 'MODEL = "D:/models/plum"', "absolute local path"),
        (NEW, ">>>>>>> theirs", "conflict marker"),
        (NEW, "// hf_" + "a" * 30, "Hub token"),
        ("notes.txt", "", "not one of"),
        (f"{VLM}/plum/pixels.npy", "", "not one of"),
        (f"{VLM}/plum/classes.cpp.orig", "", "not one of"),
        (".gitignore", "*.npy", "not one of"),
        ("tests/python_tests/debug_plum.py", "", "scratch file"),
        (f"{VLM}/plum/table.hpp", "\0", "binary"),
    ],
)
def test_leftovers_are_named(path, line, fault, checkout, out):
    add(checkout, path, line)
    (problem,) = check_diff(checkout, out, "apple").problems
    assert problem.startswith(path)
    assert fault in problem
    assert "a" * 30 not in problem


def test_ordinary_code_passes(checkout, out):
    add(checkout, NEW, '// See https://example.org/home/x and a/tmp/b\nsnprintf(out, 4, "A:\\n");\nwarn("printf(");')
    add(checkout, f"{VLM}/plum/template.hpp", 'auto path = folder / "data/x";')
    add(checkout, SUITE, "key = fingerprint(MODEL_IDS)")
    add(checkout, "build/debug.log", "ignored by git")
    diff = check_diff(checkout, out, "apple")
    assert (diff.problems, len(diff.files)) == ((), 3)


def test_only_added_lines_count_and_commits_on_the_branch_do(checkout, out):
    add(checkout, SUITE, "print('upstream')")
    commit(checkout.root)
    git(checkout.root, "switch", "--create", "plum")
    edit(checkout, SUITE, "import pytest\n", "import pytest\nbreakpoint()\n")
    commit(checkout.root)
    assert check_diff(checkout, out, "apple").problems == (f"{SUITE}:2 has a debug print: breakpoint()",)


def test_deleted_file_is_named(checkout, out):
    (checkout.root / VLM / "apple" / "classes.hpp").unlink()
    assert "is deleted" in check_diff(checkout, out, "apple").problems[0]
