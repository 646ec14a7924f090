import os
import subprocess
import sys

import pytest

from enabler_utils.playbook.engine import compare_pair
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from support import tiny


@pytest.fixture(scope="session")
def compared(tmp_path_factory):
    """One output folder, so that each family's twin is built once."""
    outputs = tmp_path_factory.mktemp("private outputs")

    def compare(family, probe, **parameters):
        session = Session(parse_parameters({"model_id": tiny.export(family), "output_dir": outputs, **parameters}))
        with session.bench:
            return session, compare_pair(session, session.reference, session.candidate, [probe])

    return compare


@pytest.fixture(scope="session")
def run_script(tmp_path_factory):
    """As someone else would: from another folder, and with no way to import this package."""
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "enabler_utils.py").write_text("raise ImportError('not installed')")

    def run(folder, *arguments, **variables):
        return subprocess.run(
            [sys.executable, folder / "reproduce.py", *arguments],
            cwd=elsewhere,
            env={**os.environ, "PYTHONPATH": str(elsewhere), **variables},
            capture_output=True,
            text=True,
        )

    return run
