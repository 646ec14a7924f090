"""Errors that are shown to users as one message, each with its exit status."""

import difflib
from collections.abc import Iterable


class EnablerError(Exception):
    """A failure whose message names the cause and the fix, so that no traceback is needed."""

    exit_status = 1

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class StepFailed(EnablerError):
    """A step ran, and its gate did not pass."""


class BadInput(EnablerError):
    """A parameter, model, image or stored file that cannot be used."""

    exit_status = 2


class Blocked(EnablerError):
    """The work could not be done, so nothing is known either way."""

    exit_status = 3


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid choice, or all of them when none is near."""
    valid = sorted(choices)
    nearest = difflib.get_close_matches(word, valid, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Valid choices: {', '.join(valid)}."
