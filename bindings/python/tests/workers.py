"""Worker processes of Celery and Dramatiq, and the files through which a test and a task talk."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from support import eventually


@contextlib.contextmanager
def worker(module, *arguments, **environment):
    """Runs a module in a process group of its own, which is killed afterwards. Pytest shows its output on a failure."""
    environment = {**os.environ, "C_FORCE_ROOT": "1", **environment}
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def note(file, text):
    with open(file, "a") as lines:
        lines.write(f"{text}\n")


def notes(file):
    return Path(file).read_text().split() if Path(file).exists() else []


def hold(file):
    """Notes this process, and waits until the test lets it go."""
    note(file, os.getpid())
    eventually(Path(f"{file}.go").exists)


def holder(file, number=1):
    """The process that is the `number`th to hold, once there is one."""
    eventually(lambda: len(notes(file)) >= number)
    return int(notes(file)[number - 1])


def let_go(file):
    Path(f"{file}.go").touch()
