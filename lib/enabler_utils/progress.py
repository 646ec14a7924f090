"""Progress for long work. It goes to standard error, which leaves standard output to results."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

# A kernel run by papermill has no terminal. It appends to this file, which the command line follows.
RELAY_VARIABLE = "ENABLER_PROGRESS_FILE"


def announce(message: str) -> None:
    if relay := os.environ.get(RELAY_VARIABLE):
        with Path(relay).open("a", encoding="utf-8") as file:
            file.write(message + "\n")
    else:
        tqdm.write(message, file=sys.stderr)


def track(items: Iterable[T], label: str) -> Iterator[T]:
    """Yield the items, with a bar where someone watches and a line every few seconds in a log."""
    listed = list(items)
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    if watched and RELAY_VARIABLE not in os.environ:
        yield from tqdm(listed, desc=label, leave=False, delay=1, file=sys.stderr)
        return
    last = time.monotonic()
    for done, item in enumerate(listed, 1):
        yield item
        if time.monotonic() - last > 5:
            announce(f"{label}: {done} of {len(listed)}")
            last = time.monotonic()
