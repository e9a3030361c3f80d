"""Measures Quoit beside other queues: 64-byte messages from one process to another.

It needs an optimised build and the peer: pip install ./bindings/python faster-fifo
"""

import argparse
import asyncio
import contextlib
import importlib
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import quoit

SIZE = 64
BATCH = 100
# As in a new store.
CAPACITY = 16_384
BODIES = [bytes([number]) * SIZE for number in range(BATCH)]
CPUS = sorted(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")


def put(queue: Any, count: int) -> None:
    for body in itertools.islice(itertools.cycle(BODIES), count):
        queue.put(body)


def put_batches(queue: Any, count: int) -> None:
    for _ in range(count // BATCH):
        queue.put_batch(BODIES)


def put_in_loop(queue: Any, count: int) -> None:
    async def work() -> None:
        for body in itertools.islice(itertools.cycle(BODIES), count):
            await queue.put_async(body)

    asyncio.run(work())


# Each of these returns the sum of the bodies' last bytes.


def get(queue: Any, count: int) -> int:
    total = 0
    for _ in range(count):
        total += queue.get()[-1]
    return total


def take(queue: Any, count: int) -> int:
    total = 0
    for _ in range(count):
        with queue.take() as job:
            total += job.body[-1]
    return total


def get_batches(queue: Any, count: int) -> int:
    total = 0
    while count:
        for body in queue.get_batch(min(BATCH, count)):
            total += body[-1]
            count -= 1
    return total


def get_in_loop(queue: Any, count: int) -> int:
    async def work() -> int:
        total = 0
        for _ in range(count):
            total += (await queue.get_async())[-1]
        return total

    return asyncio.run(work())


def take_in_loop(queue: Any, count: int) -> int:
    async def work() -> int:
        total = 0
        for _ in range(count):
            with await queue.take_async() as job:
                total += job.body[-1]
        return total

    return asyncio.run(work())


@contextlib.contextmanager
def quoit_queue() -> Iterator[object]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, quoit.Queue(f"{scratch}/bench.quoit") as queue:
        yield queue


def standard_queue() -> contextlib.nullcontext[object]:
    return contextlib.nullcontext(FORK.Queue(CAPACITY))


def fifo_queue(**options: object) -> contextlib.nullcontext[object]:
    # Its limit is in bytes, and each message has a length and a pickle's frame.
    queue = importlib.import_module("faster_fifo").Queue(max_size_bytes=CAPACITY * (SIZE + 24), **options)
    return contextlib.nullcontext(queue)


@dataclass
class Case:
    title: str
    make: Callable[[], contextlib.AbstractContextManager[object]]
    produce: Callable[[Any, int], None] = put
    consume: Callable[[Any, int], int] = get


CASES = [
    Case("`multiprocessing.Queue`", standard_queue),
    Case("faster-fifo", fifo_queue),
    Case("faster-fifo, without pickling", lambda: fifo_queue(dumps=bytes, loads=bytes)),
    Case("Quoit, `put` and `get`", quoit_queue),
    Case("Quoit, `put` and `with take()`", quoit_queue, put, take),
    Case("Quoit, `put_async` and `get_async`", quoit_queue, put_in_loop, get_in_loop),
    Case("Quoit, `put_async` and `with await take_async()`", quoit_queue, put_in_loop, take_in_loop),
    Case(f"Quoit, batches of {BATCH}", quoit_queue, put_batches, get_batches),
]
YARDSTICKS = CASES[:2]


def producer(case: Case, queue: object, counts: list[int]) -> None:
    os.sched_setaffinity(0, CPUS[:1])
    for count in counts:
        case.produce(queue, count)


def consumer(case: Case, queue: object, counts: list[int], answer: Connection) -> None:
    os.sched_setaffinity(0, CPUS[-1:])
    total = 0
    for count in counts:
        start = time.perf_counter()
        total += case.consume(queue, count)
    answer.send((time.perf_counter() - start, total))


def rate(case: Case, count: int) -> float:
    """Messages a second through a new queue. A first lap, which touches its memory, is not timed."""
    counts = [(number // BATCH + 1) * BATCH for number in (min(count, CAPACITY), count)]
    answers, answer = FORK.Pipe(duplex=False)
    with case.make() as queue:
        sides = [
            FORK.Process(target=consumer, args=(case, queue, counts, answer), daemon=True),
            FORK.Process(target=producer, args=(case, queue, counts), daemon=True),
        ]
        for side in sides:
            side.start()
        if not answers.poll(60):
            raise SystemExit(f"{case.title} did not finish")
        seconds, total = answers.recv()
        for side in sides:
            side.join()
    if total != sum(counts) // BATCH * sum(range(BATCH)):
        raise SystemExit(f"{case.title} delivered the wrong bodies")
    return float(counts[1] / seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="how many samples of each case")
    parser.add_argument("--seconds", type=float, default=0.4, help="about how long a sample takes")
    parser.add_argument("--only", default="", help="run only the cases whose titles have this text")
    parser.add_argument("--drop-ins", action="store_true", help="then run bench_drop_ins.py, with the same rounds")
    options = parser.parse_args()
    cases = [case for case in CASES if options.only in case.title]
    yardsticks = [case.title for case in YARDSTICKS if case in cases]

    counts = [int(rate(case, int(200_000 * options.seconds)) * options.seconds) for case in cases]
    rates: dict[str, list[float]] = {case.title: [] for case in cases}
    for _ in range(options.rounds):
        for case, count in zip(cases, counts, strict=True):
            rates[case.title].append(rate(case, count))

    print("| | Messages a second (lowest to highest) |" + "".join(f" Times {title} |" for title in yardsticks))
    print("|---" * (2 + len(yardsticks)) + "|")
    for title, found in rates.items():
        middle, low, high = (f"{pick(found) / 1e6:#.3g}" for pick in (statistics.median, min, max))
        ratios = [statistics.median(a / b for a, b in zip(found, rates[peer], strict=True)) for peer in yardsticks]
        print(f"| {title} | {middle} M ({low} to {high}) |" + "".join(f" {ratio:.1f} |" for ratio in ratios))
    if options.drop_ins:
        print()
        importlib.import_module("bench_drop_ins").main(
            [f"--rounds={options.rounds}", f"--seconds={5 * options.seconds}"]
        )


if __name__ == "__main__":
    main()
