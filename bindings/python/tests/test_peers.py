"""A process takes few of a store's peers, however many queues and threads it has."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import quoit
from support import PATIENCE, python

# Each of sixteen children puts to eight queues and takes from them, all at once, from threads and from asyncio.
CROWD = """
    import asyncio, multiprocessing
    from concurrent.futures import ThreadPoolExecutor

    def work(barrier):
        queues = [quoit.Queue(q.path, str(number)) for number in range(8)]
        async def main():
            waits = [queue.put_async(b"") for queue in queues] + [queue.get_async() for queue in queues]
            await asyncio.gather(*waits)
        with ThreadPoolExecutor(32) as pool:
            calls = [pool.submit(queue.get) for queue in queues for _ in range(2)]
            barrier.wait(30)
            calls += [pool.submit(queue.put, b"") for queue in queues for _ in range(2)]
            asyncio.run(main())
            for call in calls:
                call.result()
        barrier.wait(30)

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(16)
    children = [context.Process(target=work, args=[barrier], daemon=True) for _ in range(16)]
    for child in children:
        child.start()
    for child in children:
        child.join(40)
    print([child.exitcode for child in children])
"""


def test_sixteen_processes_with_eight_queues_each_fit_a_default_store(path):
    queues = [quoit.Queue(path, str(number), limit=4) for number in range(8)]
    with python(CROWD, path) as crowd:
        assert crowd.stdout.read() == f"{[0] * 16}\n"
    assert [(stats.pushed, stats.finished) for stats in map(quoit.Queue.stats, queues)] == [(48, 48)] * 8
    assert queues[0].settings.peers == 256


def test_a_busy_process_with_eight_queues_stays_within_fifteen_peers(path):
    queues, most = [quoit.Queue(path, str(number), limit=1) for number in range(8)], 0
    with ThreadPoolExecutor(64) as pool:
        calls = [pool.submit(queue.put, queue.name, timeout=PATIENCE) for queue in queues for _ in range(6)]
        calls += [pool.submit(lambda its: [its.get().decode() for _ in range(6)], queue) for queue in queues]
        while not all(call.done() for call in calls):
            most = max(most, queues[0].stats().peers_used)
    assert [call.result() for call in calls][48:] == [[queue.name] * 6 for queue in queues]
    assert max(most, queues[0].stats().peers_used) <= 15


def test_each_queue_keeps_its_own_messages_and_rules(memory):
    queues = [quoit.Queue(memory.path, str(number), fifo=number == 0) for number in range(3)]
    for number in range(3000):
        for queue in queues:
            queue.put(f"{queue.name} {number}")
    with pytest.raises(quoit.Conflict, match="fifo"):
        queues[0].put(b"", priority=9)
    queues[1].put(b"first", priority=9)
    assert queues[1].get() == b"first"
    for queue in queues:
        assert [queue.get_nowait().decode() for _ in range(3000)] == [f"{queue.name} {n}" for n in range(3000)]


@pytest.mark.parametrize("peers", [6, 32])
def test_idle_consumers_make_way_and_busy_ones_stay(memory, peers):
    with contextlib.ExitStack() as stack:
        path = f"{memory.path}.small"
        queues = [stack.enter_context(quoit.Queue(path, str(number), peers=peers, capacity=64)) for number in range(40)]
        queues[0].put(b"held")
        job = queues[0].take()
        for queue in queues * 2:
            queue.put(queue.name)
            assert queue.get_nowait().decode() == queue.name
        assert queues[0].stats().peers_used == min(peers, 10)
        job.finish()
