"""On PYTHONPATH, this stops every Python process from using any address but 127.0.0.1, and notes each use."""

import os
import socket
import sys


def _check(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
        with open(os.environ["TEST_SOCKETS"], "a", encoding="utf-8") as notes:  # noqa: PTH123
            notes.write(f"{event} {host}\n")
        if host != "127.0.0.1":
            raise PermissionError(f"{event} to {host!r} is not allowed in this test")


sys.addaudithook(_check)
