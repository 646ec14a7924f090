"""C++ in the checkout's own style."""

import shutil
import subprocess

from enabler_utils.errors import Blocked
from enabler_utils.port.changes import decode, encode
from enabler_utils.port.checkout import Checkout

_PROGRAM = "clang-format"


def why_unformatted(checkout: Checkout) -> str | None:
    if (checkout.root / ".clang-format").is_file() and not shutil.which(_PROGRAM):
        return f"{_PROGRAM} is not on PATH, so the C++ is not put into GenAI's style. Install it, and run this again."
    return None


def formatted(checkout: Checkout, path: str, source: str) -> str:
    if not ((checkout.root / ".clang-format").is_file() and shutil.which(_PROGRAM)):
        return source
    command = [_PROGRAM, "--style=file", f"--assume-filename={checkout.root / path}"]
    for _ in range(3):  # a line that it breaks can change how it aligns the next
        done = subprocess.run(command, input=encode(source), capture_output=True, check=False)
        if done.returncode:
            raise Blocked(f"{_PROGRAM} fails on {path}: {decode(done.stderr).strip()[:300]}")
        if source == (source := decode(done.stdout)):
            break
    return source
