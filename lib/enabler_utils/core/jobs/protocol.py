"""What a parent and its child say to each other: a request, then its reply or the error that it raised.

The child may be the user's own interpreter, so this needs nothing but the standard library. Messages are pickled,
which is safe here: they only cross a private pipe, and are never stored.
"""

import faulthandler
import os
import pickle
import sys
import traceback
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, TypeVar

from enabler_utils.core.jobs.preloads import Preloads
from enabler_utils.errors import EnablerError

Reply = TypeVar("Reply", covariant=True)


class Request(ABC, Generic[Reply]):
    """A frozen dataclass in a module that is quick to import. Heavy imports belong inside `perform`."""

    preloads: ClassVar[Preloads] = ()  # what `perform` imports anyway, so that a fork server may have it ready

    @abstractmethod
    def perform(self) -> Reply:
        """Runs in the child."""


@dataclass(frozen=True)
class Raised:
    name: str
    text: str
    for_users: bool  # one of our own errors, whose text names the cause and the fix

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        """Also writes the traceback to the log."""
        traceback.print_exception(error)
        return cls(type(error).__name__, str(error).strip(), isinstance(error, EnablerError))

    def __str__(self) -> str:
        return f"{self.name}: {self.text[-1500:]}"


def _path(text: str) -> Path:
    return Path(text)


class _Pickler(pickle.Pickler):
    """Paths and arrays by value: their own pickles name private modules, which differ between the two interpreters."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _path, (str(value),)
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
            return numpy.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def send(message: object, pipe: IO[bytes]) -> None:
    _Pickler(pipe, protocol=5).dump(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises `EOFError` once the other end has gone."""
    try:
        return pickle.load(pipe)
    except pickle.UnpicklingError as error:  # it died in the middle of a message
        raise EOFError from error


def serve() -> None:
    """The child's loop."""
    faulthandler.enable()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a library that asks a question must not eat a request
    os.dup2(2, 1)  # whatever libraries print goes to the log
    while requests.peek(1):
        request = receive(requests)
        try:
            reply = request.perform()
        except Exception as error:
            reply = Raised.of(error)
        sys.stderr.flush()
        send(reply, replies)
