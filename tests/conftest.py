"""Set-up shared by all tests."""

import contextlib
import os

import pytest

from enabler_utils.core.jobs.forking import shared_servers
from enabler_utils.errors import EnablerError
from support import tiny

_BROAD_RUN_FILES = 40  # more than tests/quick.txt lists

# The commands that tests start then import torch no more often than one command does.
os.environ.update(shared_servers())


@pytest.fixture(scope="session", autouse=True)
def shared_exports(request):
    """Before a broad run, export the tiny models together: one by one, most of the time would go to imports."""
    if len({item.path for item in request.session.items}) >= _BROAD_RUN_FILES:
        with contextlib.suppress(EnablerError):  # the tests of the family that failed will report it
            tiny.exports([name for name in tiny.RECIPES if name not in tiny.SLOW])
