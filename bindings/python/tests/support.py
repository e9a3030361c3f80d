import subprocess
import sys
import textwrap
import time

# Limits are generous, so that a loaded machine does not fail a test.
PATIENCE = 20


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def counts(queue):
    stats = queue.stats()
    return stats.ready, stats.delayed, stats.in_flight, stats.dead


def python(source, *arguments):
    """Starts a program that has `q`, the queue at its first argument."""
    source = "import sys, quoit\nq = quoit.Queue(sys.argv[1])\n" + textwrap.dedent(source)
    command = [sys.executable, "-u", "-c", source, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
