"""Waiting in an event loop."""

import asyncio
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import quoit
from support import PATIENCE, counts, python


def in_loop(test):
    def run(q, full):
        asyncio.run(asyncio.wait_for(test(q, full), 2 * PATIENCE))

    return run


async def started(*calls):
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.sleep(0.03)
    assert not any(task.done() for task in tasks)
    return tasks


@in_loop
async def test_hundreds_of_tickets_share_a_descriptor(q, full):
    before = len(os.listdir("/proc/self/fd"))
    tasks = await started(*[await q.submit_async(str(number)) for number in range(500)])
    assert len(os.listdir("/proc/self/fd")) < before + 10
    with python("for _ in range(500): job = q.take(); job.finish(job.body + b'!')", q.path):
        assert await asyncio.gather(*tasks) == [b"%d!" % number for number in range(500)]


@in_loop
async def test_takers_are_served_in_order_from_another_process(q, full):
    tasks = await started(q.get_async(), q.take_async(), q.take_batch_async(5))
    with python("q.put_batch('a b c'.split())", q.path):
        first, second, [third] = await asyncio.gather(*tasks)
    assert (first, second.body, third.body) == (b"a", b"b", b"c")


@in_loop
async def test_putters_wait_for_room(q, full):
    tasks = await started(*[full.put_async(str(number), key="k") for number in range(50)])
    bodies = [await full.get_async() for _ in range(52)]
    assert sorted(map(int, bodies[2:])) == list(range(50))
    assert len(set(await asyncio.gather(*tasks))) == 50


@in_loop
async def test_a_small_put_overtakes_one_that_waits_for_the_heap(q, full):
    q.put(bytes(600_000))
    [large] = await started(q.put_async(bytes(600_000)))
    await q.put_async(b"small", PATIENCE)
    q.get()
    await large


@in_loop
async def test_a_delay_that_ends_wakes_a_taker(q, full):
    await q.put_async(b"later", delay=0.05)
    assert await q.get_async() == b"later"


@in_loop
async def test_time_outs(q, full):
    ticket = quoit.Queue(q.path, "other").submit(b"")
    for timeout, error in ((0, None), (0.03, None), (-1, ValueError)):
        with pytest.raises(error or quoit.Empty):
            await q.take_async(timeout)
        with pytest.raises(error or quoit.Full):
            await full.put_async(b"", timeout)
        with pytest.raises(error or quoit.TimedOut):
            await ticket.result_async(timeout)


@in_loop
async def test_cancelling_loses_nothing(q, full):
    chance, got = random.Random(1), []

    async def take():
        while True:
            got.append(int(await q.get_async()))

    tasks = [asyncio.create_task(take()) for _ in range(4)]
    for number in range(1000):
        q.put(str(number), persistent=False)
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
        tasks.pop(chance.randrange(4)).cancel()
        tasks.append(asyncio.create_task(take()))
    while len(got) < 1000:
        await asyncio.sleep(0.005)
    assert got == list(range(1000))

    [put] = await started(full.put_async(b"never"))
    put.cancel()
    assert full.get_batch(9) == [b"a", b"b"]
    await asyncio.sleep(0.03)
    assert full.empty()


@pytest.mark.parametrize("form", ["put_async", "submit_async"])
def test_a_cancelled_put_has_put_nothing_or_names_its_message(disk, form):
    chance, told, late = random.Random(1), [], []

    async def put():
        try:
            sent = await getattr(disk, form)(b"")
            told.append(getattr(sent, "id", sent))
        except asyncio.CancelledError as error:
            late.extend(error.ids)
            raise

    async def main():
        for _ in range(100):
            task = asyncio.create_task(put())
            await asyncio.sleep(chance.choice([0, 0, 0.001]))
            while task.cancel():
                await asyncio.sleep(0)
            assert {seen.id for seen in disk.list()} == {*told, *late}

    asyncio.run(main())
    assert late and sorted(seen.id for seen in disk.list()) == sorted(told + late)


def test_a_put_that_waits_for_a_thread_is_cancelled_at_once(disk):
    async def main():
        loop, busy = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, busy.wait)
        try:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(disk.put_async(b"never"), 0.05)
        finally:
            busy.set()

    asyncio.run(main())
    assert disk.empty()


@in_loop
async def test_an_idle_loop_sleeps(q, full):
    await started(q.get_async(), q.take_async(), quoit.Queue(q.path, "other").submit(b""))
    selector, turns = asyncio.get_running_loop()._selector, []
    select = selector.select
    selector.select = lambda timeout: turns.append(timeout) or select(timeout)
    await asyncio.sleep(0.6)
    assert 1 <= len(turns) <= 8


@in_loop
async def test_a_deep_queue_does_not_starve_other_tasks(q, full):
    q.put_batch([b""] * 1000)
    other = asyncio.create_task(asyncio.sleep(0))
    while not other.done():
        await q.get_async(0)
    assert q.qsize() > 500


@in_loop
async def test_closing_and_replacing_end_waits(q, full):
    ticket = quoit.Queue(q.path, "other").submit(b"")
    tasks = await started(q.get_async(), q.get_async(), ticket, full.put_async(b""))
    threading.Thread(target=q.close).start()
    ticket.close()
    os.unlink(full.path)
    errors = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(type, errors)) == [quoit.Closed] * 3 + [quoit.Replaced]


def test_loops_in_several_threads_share_a_queue(q):
    got = []

    async def take():
        got.extend([int(await q.get_async()) for _ in range(100)])

    threads = [threading.Thread(target=asyncio.run, args=[take()]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for number in range(300):
        q.put(str(number))
    for thread in threads:
        thread.join()
    assert sorted(got) == list(range(300))
    assert counts(q) == (0, 0, 0, 0)


def test_a_child_forked_in_a_loop_has_waits_of_its_own(q):
    source = """
        import asyncio, multiprocessing
        back = quoit.Queue(q.path, "back")
        async def echo():
            await back.put_async(await q.get_async())
        async def main():
            answer = asyncio.create_task(back.get_async())
            await asyncio.sleep(0.01)
            multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(echo())).start()
            await q.put_async(b"hello", delay=0.1)
            print(await answer)
        asyncio.run(main())
    """
    with python(source, q.path) as program:
        assert program.stdout.read() == "b'hello'\n"
