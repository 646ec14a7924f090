"""Whether the C++ of a port is finished. GenAI must not list a family whose image path is still a stub."""

import re
from collections.abc import Iterator
from pathlib import Path

from enabler_utils.port.anchors import blanked
from enabler_utils.port.changes import decode
from enabler_utils.port.checkout import VLM_SOURCES, Checkout
from enabler_utils.port.family import CppFamily, family_for, is_upstream

MARK = "TODO(port)"
_RAISING = re.compile(r"\b(?:throw|OPENVINO_(?:THROW|ASSERT|NOT_IMPLEMENTED)\w*)\b[^;]*")
_NOT_IMPLEMENTED = re.compile(r"not[ _](?:yet )?implemented|unimplemented", re.IGNORECASE)
_FUNCTION = re.compile(r"^(?=\w)(?!(?:if|else|for|while|switch)\b)[^;{}()]*?(\w+)\s*\([^;{}]*\{", re.MULTILINE)
_OTHER_MEDIUM = re.compile(r"video|audio", re.IGNORECASE)
_HOLDS_FOR_IMAGES = re.compile(r"\bimages\w*\.(?:empty|size)\(\)|_ASSERT\w*\(\s*false\b")


def stubs_in(source: str) -> list[tuple[int, str]]:
    """Each line that shows unfinished work, by number, with what it shows."""
    found = [(number, f"is marked {MARK}") for number, line in enumerate(source.split("\n"), 1) if MARK in line]
    thrown = [(source.count("\n", 0, offset) + 1, 'throws "not implemented"') for offset in _throws(source)]
    return sorted([*found, *thrown])


def _throws(source: str) -> Iterator[int]:
    """Those that any image reaches. A port may refuse video, or a setting that its model does not use."""
    code = blanked(source, literals=True)
    for raising in _RAISING.finditer(code):
        message = re.sub(r'"\s*"', "", source[raising.start() : raising.end()])
        if not _NOT_IMPLEMENTED.search(message):
            continue
        *_, function = None, *_FUNCTION.finditer(code, 0, raising.start())
        subject = f"{function[1] if function else ''} {message}"
        if _OTHER_MEDIUM.search(subject) and "image" not in subject.lower():
            continue
        guard = _guard(code[function.end() if function else 0 : raising.start()])
        guard += raising[0] if "_ASSERT" in raising[0] else ""
        if not guard or _HOLDS_FOR_IMAGES.search(guard):
            yield raising.start()


def _guard(body: str) -> str:
    """The conditions that stand over the end of a function's body so far."""
    while (shorter := re.sub(r"\{[^{}]*\}", ";", body)) != body:
        body = shorter
    heads = (block.rpartition(";")[2] for block in body.split("{"))
    return " ".join(head for head in heads if re.search(r"\b(if|else|switch|catch)\b", head))


def unfinished_port(checkout: Checkout, model_type: str, folder: Path) -> list[str]:
    """The stubs in the family's sources."""
    if is_upstream(checkout, model_type):
        return []
    sources = sources_of(checkout, family_for(checkout, model_type), folder)
    return [f"{path}:{number} {meaning}" for path, text in sources.items() for number, meaning in stubs_in(text)]


def sources_of(checkout: Checkout, family: CppFamily, folder: Path) -> dict[str, str]:
    """Those in the checkout, or else those that step 2 left in its patch."""
    home = f"{VLM_SOURCES}/{family.name}/"
    paths = sorted(path.relative_to(checkout.root).as_posix() for path in (checkout.root / home).rglob("*.[ch]pp"))
    pending = {path: text for path, text in _new_files(folder / "genai-port.patch").items() if path.startswith(home)}
    return {path: checkout.read(path) or "" for path in paths} or pending


def _new_files(patch: Path) -> dict[str, str]:
    text = decode(patch.read_bytes()) if patch.is_file() else ""
    added = re.findall(r"^--- /dev/null\n\+\+\+ b/(.+)\n@@.*\n((?:\+.*\n)+)", text, re.MULTILINE)
    return {path: re.sub(r"(?m)^\+", "", lines) for path, lines in added}
