"""A C producer, a Python worker and a Rust worker share one file, and all three are killed again and again.

A worker turns a job into a receipt in one transaction, so every acknowledged push must leave exactly one receipt.

Usage: run.py PRODUCER RUST_WORKER
"""

import collections
import contextlib
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import quoit

ROUNDS = 8
PATIENCE = 60
# A producer is killed long before it has pushed this many.
STRIDE = 1_000_000


@contextlib.contextmanager
def doomed(*command):
    """A process that runs until the block ends. What it printed, and nobody read, is then in `rest`."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()
        process.rest = process.stdout.read()
    assert process.returncode == -signal.SIGKILL, f"{command} ended by itself"


def said(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], f"{process.args} is silent"
    return int(process.stdout.readline())


def main(producer, rust_worker, path):
    jobs = quoit.Queue(path, capacity=1 << 16, heap=32 << 20, max_attempts="unlimited")
    done = quoit.Queue(path, "done")
    workers = {"python": [sys.executable, Path(__file__).with_name("worker.py"), path], "rust": [rust_worker, path]}
    chance = random.Random(1)
    acknowledged, in_doubt, held = set(), set(), set()

    for turn in range(ROUNDS):
        # One worker is killed while it holds a job. The other, and the producer, are killed wherever they are.
        hanging, busy = ("python", "rust") if turn % 2 else ("rust", "python")
        with (
            doomed(*workers[busy], 0),
            doomed(*workers[hanging], chance.randrange(50, 200)) as holder,
            doomed(producer, path, turn * STRIDE) as pusher,
        ):
            numbers = [said(pusher)]
            held.add(said(holder))
            time.sleep(chance.uniform(0.05, 0.15))
        numbers += map(int, pusher.rest.split())
        acknowledged.update(numbers)
        in_doubt.add(numbers[-1] + 1)

    with doomed(*workers["python"], 0), doomed(*workers["rust"], 0):
        deadline = time.monotonic() + PATIENCE
        while not acknowledged <= {int(receipt.body.split(b" ")[1]) for receipt in done.list()}:
            assert time.monotonic() < deadline, f"a job has no receipt: {jobs.stats()}"
            time.sleep(0.05)

    deliveries, by_language = {}, collections.Counter()
    for receipt in done.list():
        language, number, count, body = receipt.body.split(b" ", 3)
        number = int(number)
        assert number not in deliveries, f"job {number} has two receipts"
        assert body == bytes((number + index) % 256 for index in range(number % 400)), f"job {number} was changed"
        deliveries[number] = int(count)
        by_language[language.decode()] += 1
    assert acknowledged <= deliveries.keys() <= acknowledged | in_doubt
    assert all(deliveries[number] > 1 for number in held & acknowledged)
    assert by_language.keys() == workers.keys()
    print(f"ok {len(acknowledged)} jobs, {3 * ROUNDS} kills, none lost or doubled: {dict(by_language)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(*sys.argv[1:], Path(scratch) / "mixed.quoit")
