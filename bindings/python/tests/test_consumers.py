"""Several queues, filters, descriptors, renewed leases, and listeners."""

import asyncio
import pickle
import selectors
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import quoit
from support import PATIENCE, counts, eventually, falls_quiet, is_readable, python


def test_a_consumer_takes_from_its_queues_in_turn(memory):
    other = quoit.Queue(memory.path, "other")
    memory.put_batch(["a", "b"])
    other.put_batch(["c", "d"])
    with quoit.Consumer([memory, other], "both") as consumer:
        jobs = [consumer.take(), *consumer.take_batch(9)]
        with pytest.raises(quoit.Empty):
            consumer.take(0.01)
    assert [(job.destination, job.body) for job in jobs[:2]] == [("default", b"a"), ("other", b"c")]
    assert [seen.holder for seen in other.list("in-flight")] == ["both"] * 2
    for job in jobs:
        job.finish()
    assert memory.stats(all_queues=True).finished == 4


def test_waiting_threads_and_tasks_are_woken_by_any_queue_and_by_closing(memory):
    other = quoit.Queue(memory.path, "other")
    consumer = quoit.Consumer([memory, other])
    with ThreadPoolExecutor(3) as pool:

        def waiting():
            calls = [pool.submit(consumer.take), pool.submit(consumer.take)]
            return [*calls, pool.submit(asyncio.run, consumer.take_async())]

        waits = waiting()
        other.put_batch(["a", "b", "c"], delay=0.03)
        for wait in waits:
            wait.result(PATIENCE).finish()
        waits = waiting()
        time.sleep(0.02)
        consumer.close()
        assert [type(wait.exception(PATIENCE)) for wait in waits] == [quoit.Closed] * 3


def test_filters_and_caps(memory):
    memory.put_batch([("small", {"properties": {"size": 1}}), ("large", {"properties": {"size": 9}, "key": "k"}), "x"])
    assert [seen.body for seen in memory.list(properties={"size": 9})] == [b"large"]
    consumer = pickle.loads(pickle.dumps(quoit.Consumer(memory, properties={"size": 9}, max_in_flight=1)))
    job = consumer.take(0)
    with pytest.raises(quoit.InFlightCap):
        consumer.take(0)
    job.release()
    assert (job.body, memory.remove_all(key="k"), memory.peek().body) == (b"large", 1, b"small")
    with pytest.raises(quoit.Empty):
        consumer.take(0)


def test_a_consumer_works_in_a_child(memory):
    source = """
        import os
        consumer = quoit.Consumer(q)
        q.put("hello")
        if not os.fork():
            print(consumer.take(0).body)
    """
    with python(source, memory.path) as program:
        assert program.stdout.read() == "b'hello'\n"


def test_a_consumer_refuses_bad_queues(memory, q):
    for queues, error, words in [
        ([], ValueError, "one"),
        ([memory, q], ValueError, "another"),
        ("q", TypeError, "Queue"),
    ]:
        with pytest.raises(error, match=words):
            quoit.Consumer(queues)


def test_a_selector_waits_for_queues_of_several_stores(memory, q):
    sources = [memory, quoit.Consumer(q)]
    with selectors.DefaultSelector() as selector:
        for source, queue in zip(sources, (memory, q), strict=True):
            selector.register(source, selectors.EVENT_READ)
            falls_quiet(source, lambda source=source: source.take(0), quoit.Empty)
            queue.put_batch(["a", "b"])
            assert is_readable(source, PATIENCE)
            for _ in range(2):
                assert source in [key.fileobj for key, _ in selector.select(PATIENCE)]
                source.take(0).finish()
    falls_quiet(memory, memory.get_nowait, quoit.Empty)
    memory.close_queue()
    assert is_readable(memory, PATIENCE)


def test_a_block_renews_its_lease(memory):
    silences = [0]

    def is_renewed():
        silences.append(memory.peek(job.id).silent_for)
        return silences[-1] < max(silences) - 0.1

    memory.set(lease=PATIENCE)
    memory.put_batch(["a", "b"])
    with memory.take().renewing() as job:
        job.progress("half way")
        eventually(is_renewed)
        assert memory.peek(job.id).progress == "half way"
    with pytest.raises(KeyError), memory.take().renewing():
        raise KeyError
    assert (memory.stats().finished, counts(memory)) == (1, (0, 1, 0, 0))


def test_a_renewing_block_learns_of_a_loss_and_its_thread_ends(memory):
    memory.put(b"")
    with pytest.raises(quoit.Lost), memory.take().renewing() as job:
        memory.remove(job.id)
    eventually(lambda: "quoit-leases" not in [thread.name for thread in threading.enumerate()])


def test_listening(memory):
    other = quoit.Queue(memory.path, "other")
    with memory.listen() as own, memory.listen(["push"], key="k", all_queues=True, fetch_bodies=False) as keyed:
        id = memory.put(b"a")
        memory.get()
        other.put(bytes(1000), key="k")
        assert [(event.kind, event.id, event.body) for event in (own.recv(), own.recv(0), next(own))] == [
            (kind, id, b"a") for kind in ("push", "take", "finish")
        ]
        event = keyed.recv(0)
        assert (event.destination, event.has_whole_body, event.stored_len) == ("other", False, 1000)
        with pytest.raises(quoit.Empty):
            own.recv(0.01)
        memory.put_batch([b""] * 10_000)
        assert own.recv(0).kind == "push" and own.missed > 0
    with pytest.raises(quoit.Closed):
        own.recv()
    with pytest.raises(ValueError, match="not a kind"):
        memory.listen(["pop"])


def test_looking_without_writing(q):
    id = q.put(bytes(1000), compress=True)
    q.promote(id)
    q.maintain()
    with pickle.loads(pickle.dumps(quoit.Queue(q.path, read_only=True))) as viewer:
        seen = viewer.peek()
        assert (seen.id, seen.compressed, seen.promoted, viewer.settings.read_only) == (id, True, True, True)
        for call in (lambda: viewer.put(b""), viewer.get_nowait):
            with pytest.raises(quoit.ReadOnly):
                call()
    assert quoit.check(q.path) == quoit.Check(
        problems=[], messages=1, set_aside=0, topics=0, in_use=True, awaits_rebuild=False
    )
    assert quoit.Queue(q.path, prefault=True).get() == bytes(1000)
    assert q.peek(id) is None
