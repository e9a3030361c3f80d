"""Measures JoinableQueue beside multiprocessing's, and Celery and Dramatiq on Quoit beside the same on Redis.

It needs an optimised build and the peers: pip install './bindings/python[celery,dramatiq]' 'celery[redis]'
It also needs Debian's redis-server, and starts one of its own, on loopback and with nothing saved.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import quoit

CPUS = sorted(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")
# As in a new store.
CAPACITY = 16_384
ITEMS = [(number, "cat.png") for number in range(100)]
PATIENCE = 120

# Passes so many items or tasks, and says how many that was a second.
Sampler = Callable[[int], float]


def produce(queue: Any, counts: list[int]) -> None:
    os.sched_setaffinity(0, CPUS[:1])
    for count in counts:
        for item in itertools.islice(itertools.cycle(ITEMS), count):
            queue.put(item)
    queue.join()


def consume(queue: Any, counts: list[int], answer: Connection) -> None:
    os.sched_setaffinity(0, CPUS[-1:])
    for count in counts:
        start, total = time.perf_counter(), 0
        for _ in range(count):
            total += queue.get()[0]
            queue.task_done()
    answer.send((time.perf_counter() - start, total))


def pass_items(queue: Any, count: int) -> float:
    """Between two pinned processes. A first lap, which touches the queue's memory, is not timed."""
    counts = [min(count, CAPACITY), count]
    answers, answer = FORK.Pipe(duplex=False)
    sides = [
        FORK.Process(target=consume, args=(queue, counts, answer), daemon=True),
        FORK.Process(target=produce, args=(queue, counts), daemon=True),
    ]
    for side in sides:
        side.start()
    if not answers.poll(PATIENCE):
        raise SystemExit(f"{queue!r} did not finish")
    seconds, total = answers.recv()
    for side in sides:
        side.join()
    if total != sum(number % len(ITEMS) for number in range(count)):
        raise SystemExit(f"{queue!r} delivered the wrong items")
    return float(count / seconds)


@contextlib.contextmanager
def joinable(maxsize: int, is_quoit: bool, options: argparse.Namespace) -> Iterator[Sampler]:
    def sample(count: int) -> float:
        if not is_quoit:
            return pass_items(FORK.JoinableQueue(maxsize), count)
        with tempfile.TemporaryDirectory(dir=options.dir) as scratch:
            queue: Any = quoit.JoinableQueue(f"{scratch}/bench.quoit", maxsize, transient=options.transient or None)
            return pass_items(queue, count)

    yield sample


@contextlib.contextmanager
def running(command: list[str], **environment: str) -> Iterator["subprocess.Popen[bytes]"]:
    """A process in a group of its own, which is killed afterwards."""
    here, environment = Path(__file__).parent, {**os.environ, **environment}
    with subprocess.Popen(
        command, cwd=here, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
    ) as child:
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def wait_until(condition: Callable[[], object], child: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if child.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"{child.args!r} has ended, or did not do its work")
        time.sleep(0.002)


@contextlib.contextmanager
def redis_server(scratch: str) -> Iterator[str]:
    if not shutil.which("redis-server"):
        raise SystemExit("this needs redis-server; on Debian, apt install redis-server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = Path(scratch, "redis.log")
    log.touch()
    settings = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", scratch, "--logfile", str(log)]
    with running(["redis-server", *settings]) as server:
        wait_until(lambda: "Ready to accept connections" in log.read_text(), server)
        yield f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def tasks(framework: str, pool: str, results: bool, is_quoit: bool, options: argparse.Namespace) -> Iterator[Sampler]:
    """Times from this process's first send until a real worker has run the last task, and any results are read."""
    import bench_tasks

    with tempfile.TemporaryDirectory(dir=options.dir) as scratch, contextlib.ExitStack() as stack:
        ours = f"quoit://{Path(scratch).absolute()}/bench.quoit" + "?transient=true" * options.transient
        url = ours if is_quoit else stack.enter_context(redis_server(scratch))
        tally = stack.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm")).name
        if framework == "celery":
            send = bench_tasks.celery_task(url, tally, results).delay
            # Quoit's workers neither gossip nor mingle, so Redis's are spared that too.
            arguments = ["--app=bench_tasks:app", "--quiet", "worker", "--without-gossip", "--without-mingle"]
            arguments += [f"--pool={pool}", "--concurrency=2"]
        else:
            send = bench_tasks.dramatiq_actor(url, tally).send
            arguments = ["bench_tasks", "--skip-logging", "--processes=2"]
        environment = {"FRAMEWORK": framework, "URL": url, "TALLY": tally, "RESULTS": "1" * results}
        environment = {f"BENCH_{name}": value for name, value in environment.items()}
        worker = stack.enter_context(
            running(
                [sys.executable, "-m", framework, *arguments],
                C_FORCE_ROOT="1",
                PYTHONWARNINGS="ignore:You're running the worker",
                **environment,
            )
        )

        def sample(count: int) -> float:
            wanted, start = os.path.getsize(tally) + count, time.perf_counter()
            sent = [send() for _ in range(count)]
            wait_until(lambda: os.path.getsize(tally) >= wanted, worker)
            if results and any(result.get(PATIENCE) is not None for result in sent):
                raise SystemExit("a result was wrong")
            seconds = time.perf_counter() - start
            if os.path.getsize(tally) != wanted:
                raise SystemExit("a task ran twice")
            return count / seconds

        sample(1)
        yield sample


@dataclass
class Row:
    title: str
    peer: str
    start: Callable[[bool, argparse.Namespace], contextlib.AbstractContextManager[Sampler]]
    count: int
    """About how many the peer passes in a second."""


STANDARD = "`multiprocessing.JoinableQueue`"
ROWS = [
    Row("`JoinableQueue`", STANDARD, functools.partial(joinable, 0), 60_000),
    Row(f"`JoinableQueue`, with a `maxsize` of {CAPACITY:,}", STANDARD, functools.partial(joinable, CAPACITY), 60_000),
    Row("Celery, prefork", "Redis", functools.partial(tasks, "celery", "prefork", False), 1000),
    Row("Celery, threads", "Redis", functools.partial(tasks, "celery", "threads", False), 1000),
    Row("Celery, prefork, with results", "Redis", functools.partial(tasks, "celery", "prefork", True), 500),
    Row("Dramatiq", "Redis", functools.partial(tasks, "dramatiq", "", False), 2000),
]


def summary(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="how many samples of each row")
    parser.add_argument("--seconds", type=float, default=2, help="about how long the peer's sample takes")
    parser.add_argument("--only", default="", help="run only the rows whose titles have this text")
    parser.add_argument("--dir", default="/dev/shm", help="where the stores are")
    parser.add_argument("--transient", action="store_true", help="on a disk, do not sync")
    options = parser.parse_args(arguments)

    print("| | Quoit, a second (lowest to highest) | Peer | Peer, a second | Times the peer |\n" + "|---" * 5 + "|")
    for row in (row for row in ROWS if options.only in row.title):
        count = max(int(row.count * options.seconds), 1)
        with row.start(True, options) as quoit_sample, row.start(False, options) as peer_sample:
            # The first round warms both up.
            pairs = [(quoit_sample(count), peer_sample(count)) for _ in range(1 + options.rounds)][1:]
        ours, theirs = (summary([pair[side] for pair in pairs], ",.0f") for side in (0, 1))
        print(
            f"| {row.title} | {ours} | {row.peer} | {theirs} | {summary([a / b for a, b in pairs], '.1f')} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
