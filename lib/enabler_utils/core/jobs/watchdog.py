"""Run as a script: wait until standard input closes, which the death of its writer causes, then kill a process tree.

Any further argument is a temporary folder to remove.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

if __name__ == "__main__":
    leader = int(sys.argv[1])
    sys.stdin.buffer.read()
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], check=False, capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
