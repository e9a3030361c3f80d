import select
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


def is_readable(source, patience=0):
    return bool(select.select([source], [], [], patience)[0])


def falls_quiet(source, call, error):
    """A descriptor may be readable in vain, so `call` is repeated until it is not."""

    def is_quiet():
        try:
            call()
        except error:
            return not is_readable(source)
        raise AssertionError("the call did not have to wait")

    eventually(is_quiet)
