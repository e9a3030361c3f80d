"""Worker processes of Celery and Dramatiq, and the files through which a test and a task talk."""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time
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


def storm(start, is_busy, is_done):
    """Starts workers two at a time, and kills each pair in mid-work, until all is done. Says how many it killed."""
    chance = random.Random(19)
    for kills in itertools.count(2, 2):
        with start(), start():
            eventually(lambda: is_busy() or is_done())
            time.sleep(chance.uniform(0, 0.5))
        eventually(lambda: not is_busy())
        if is_done():
            return kills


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
