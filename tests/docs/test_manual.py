"""The manual is held against the code: its tables, links, commands and snippets."""

import json
import re
import runpy
import shlex
import shutil
from typing import NamedTuple

import pytest
import yaml

from enabler_utils import cli
from enabler_utils.playbook.parameters import check_names, parse_parameters
from support import tiny
from support.command import ROOT, enabler

PAGES = [*sorted(ROOT.glob("docs/*.md")), *(ROOT / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG"))]
QUICK = ("api.md",)  # whose blocks need no torch
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    not_run: str
    language: str
    text: str


def blocks(page):
    found = re.findall(r"^(<!-- not run: [^\n]*\n)?```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [Block(*one) for one in found]


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_generated_tables_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == [], "Run make docs."


@each_page
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), (name, anchor)


def test_each_page_that_the_code_names_exists():
    sources = [*ROOT.glob("lib/**/*.py"), *ROOT.glob("lib/**/*.toml"), *ROOT.glob("notebooks/*.ipynb")]
    named = {
        (name, path.name)
        for path in sources
        for name in re.findall(r"(?<![\w/])docs/[a-z-]+\.md", path.read_text("utf-8"))
    }
    assert named and not [one for one in named if not (ROOT / one[0]).is_file()]


def test_the_synopsis_has_each_command_and_option():
    synopsis = blocks(ROOT / "docs" / "api.md")[0].text
    shown = {part.split()[0]: set(re.findall(r"--[\w-]+", part)) for part in synopsis.split("enabler ")[1:]}
    options = {
        name: {flag for one in command.params for flag in one.opts} for name, command in cli.enabler.commands.items()
    }
    assert shown == {
        name: {f for f in flags if f.startswith("--")} - {"--output-dir"} for name, flags in options.items()
    }


@each_page
def test_each_command_and_parameter_file_is_valid(page):
    """Also those that cannot run here."""
    inline = re.findall(r"`(enabler \w+ MODEL[^`]*)`", page.read_text("utf-8"))
    for words in commands("\n".join([*inline, *(block.text for block in blocks(page) if block.language == "sh")])):
        if words[0] == "enabler":
            arguments = ["1" if word == "N" else word for word in words[2:]]
            given = cli.enabler.commands[words[1]].make_context(words[1], arguments).params
            check_names(name for name, _ in given.get("pairs", ()))
    for block in blocks(page):
        if block.language == "yaml":
            check_names(values := yaml.safe_load(block.text))
            parse_parameters({"model_id": "a/b", "accepted_differences": values.get("accepted_differences")})
        elif block.language == "python":
            compile(block.text, page.name, "exec")


def runnable(page):
    return [block for block in blocks(page) if block.language in ("sh", "python") and not block.not_run]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """For all pages, as a reader would keep it."""
    return tmp_path_factory.mktemp("outputs")


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=[pytest.mark.slow] * (p.name not in QUICK)) for p in PAGES if runnable(p)],
)
def test_its_commands_and_snippets_run(page, outputs, tmp_path, monkeypatch):
    """In their order, in a folder with the files that they name."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs").symlink_to(outputs)
    lacks_port = page.name in ("port-a-model.md", "adding-a-family.md", "api.md")
    family = "idefics3" if lacks_port else "qwen2_vl"
    shutil.copy(ROOT / "params" / "card-350x350.png", "photo.jpg")
    request = next(block.text for block in blocks(ROOT / "docs" / "inputs.md") if block.language == "json")
    (tmp_path / "request.json").write_text(request)
    samples = (json.dumps(json.loads(request.replace("total", f"total of {n}"))) for n in range(5))
    (tmp_path / "requests.jsonl").write_text("\n".join(samples))

    def filled(text):
        makers = {"MODEL": tiny.checkpoint, "EXPORT": tiny.export, "my-int4": lambda name: tiny.export(name, "int4")}
        return re.sub("|".join(makers), lambda word: makers[word[0]](family).as_posix(), text)

    for block in blocks(page):
        if named := re.match(r"# (\S+\.(?:yaml|py))\n", block.text):
            (tmp_path / named[1]).write_text(filled(block.text))
    for block in runnable(page):
        if block.language == "python":
            exec(filled(block.text), {"__name__": "__main__"})
            continue
        for words in commands(filled(block.text)):
            assert words[0] == "enabler"
            done = enabler(*words[1:])
            print(shlex.join(words), done.stdout, sep="\n")  # for whoever checks the page with -s
            # GenAI has real faults on Qwen2-VL, which those pages are about.
            assert done.returncode in ((0,) if lacks_port else (0, 1)), (words, done.stdout, done.stderr)
