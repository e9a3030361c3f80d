"""Closing a queue, waiting for it to drain, and deleting it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import quoit
from support import PATIENCE, counts, python


def test_a_closed_queue_refuses_puts_drains_and_reopens(q):
    q.put_batch([b"a", b"b"])
    q.close_queue()
    assert quoit.Queue(q.path).settings.closed
    for put in (q.put, q.submit, lambda body: q.put_batch([body]), lambda body: asyncio.run(q.put_async(body))):
        with pytest.raises(quoit.Closed, match='queue "default" is closed'):
            put(b"c")
    assert q.get() == b"a"
    with q.take():
        for take in (q.get, q.get_nowait, q.take, lambda: q.get_batch(2), lambda: asyncio.run(q.take_async())):
            with pytest.raises(quoit.Closed, match='queue "default" is closed'):
                take()
    q.reopen()
    q.put(b"d")
    assert (q.settings.closed, q.get()) == (False, b"d")


def test_closing_the_object_leaves_the_queue_open(q):
    quoit.Queue(q.path).close()
    assert q.put(b"") and not q.settings.closed


@pytest.mark.parametrize(
    ("end", "kind"), [(quoit.Queue.close_queue, quoit.Closed), (lambda q: q.delete(force=True), quoit.Deleted)]
)
def test_calls_that_wait_are_told(full, end, kind):
    idle = quoit.Queue(full.path, "idle")

    async def main():
        blocked = [idle.get, idle.take, lambda: full.put(b""), lambda: full.put(b""), lambda: full.submit(b"")]
        waits = [idle.get_async(), idle.take_async(), full.put_async(b""), full.submit_async(b"")]
        tasks = asyncio.gather(*map(asyncio.to_thread, blocked), *waits, return_exceptions=True)
        await asyncio.sleep(0.1)
        end(idle)
        end(full)
        return await asyncio.wait_for(tasks, PATIENCE)

    assert [type(outcome) for outcome in asyncio.run(main())] == [kind] * 9


@pytest.mark.parametrize("take", [lambda q, timeout: q.get(timeout=timeout), lambda q, t: asyncio.run(q.get_async(t))])
def test_a_queue_has_not_drained_while_another_consumer_holds_a_message(q, take):
    q.put(b"a")
    job = quoit.Queue(q.path, consumer="other").take()
    q.close_queue()
    with pytest.raises(quoit.Empty):
        take(q, 0.01)
    threading.Timer(0.1, job.finish).start()
    with pytest.raises(quoit.Closed):
        take(q, None)


def test_wait_returns_once_only_dead_letters_are_left(q):
    q.wait(0)
    q.put(b"a")
    job = q.take()
    for timeout in (0, 0.01):
        with pytest.raises(quoit.TimedOut, match='queue "default" still has'):
            q.wait(timeout)
    threading.Timer(0.1, job.dead_letter).start()
    q.wait()
    assert counts(q) == (0, 0, 0, 1)


def test_closing_the_object_ends_its_wait(full):
    threading.Timer(0.05, full.close).start()
    with pytest.raises(quoit.Closed, match="this Queue"):
        full.wait()


def test_deleting_needs_force_and_frees_the_name(q):
    old = quoit.Queue(q.path, "temporary", limit=5)
    ticket, job = old.submit(b"a"), old.take()
    with pytest.raises(quoit.NotEmpty, match="temporary"):
        old.delete()
    assert counts(old) == (0, 0, 1, 0)
    old.delete(force=True)
    assert q.queue_names() == ["default"]
    with pytest.raises(quoit.Lost):
        job.finish()
    with pytest.raises(quoit.Failed, match="removed"):
        ticket.result(PATIENCE)

    new = quoit.Queue(q.path, "temporary")
    new.put(b"new")
    for call in (old.get, old.qsize, old.stats, old.wait, old.delete, lambda: old.put(b""), lambda: old.settings):
        with pytest.raises(quoit.Deleted, match="temporary"):
            call()
    assert (new.settings.limit, new.get_nowait()) == (None, b"new")
    new.delete()
    with pytest.raises(quoit.NoSuchQueue):
        quoit.Queue(q.path, "temporary", create=False)


def test_a_deletion_by_another_process_ends_a_wait(full):
    with ThreadPoolExecutor(1) as pool, python("q.delete(force=True)", full.path):
        assert isinstance(pool.submit(full.put, b"").exception(PATIENCE), quoit.Deleted)


def test_queues_come_and_go_for_ever(memory):
    for number in range(1100):
        with quoit.Queue(memory.path, "reply") as reply:
            reply.put(str(number))
            assert int(reply.get_nowait()) == number
            reply.delete()
    assert memory.stats().peers_used == 2
