"""Bytes that are read and written in place."""

import asyncio
import contextlib
import ctypes
import io
import pickle

import numpy
import pytest

import quoit
from support import counts

KEEPERS = {
    "slice": lambda view: view[1:],
    "cast": lambda view: view.cast("I"),
    "view": memoryview,
    "array": lambda view: numpy.frombuffer(view, "u1")[1:],
    "array that releases its buffer": lambda view: numpy.ndarray(4, "u1", buffer=view),
    "export": pickle.PickleBuffer,
    "exporter": lambda view: view.obj,
}
VERBS = {
    "finish": lambda job, q: job.finish(),
    "result": lambda job, q: job.finish(b"result"),
    "release": lambda job, q: job.release(),
    "update": lambda job, q: job.update(b"new"),
    "commit": lambda job, q: job.commit([(q, b"next")]),
    "block": lambda job, q: job.__exit__(None, None, None),
}


def mapped_file(view):
    address = numpy.frombuffer(view, "u1").ctypes.data
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if start <= address < end:
                return line.split()[-1]


@pytest.mark.parametrize("size", [0, 8, 180, 5000])
@pytest.mark.parametrize("copy", [True, False])
def test_a_view_shows_the_body_until_it_is_settled(memory, size, copy):
    body = bytes(number % 251 for number in range(size))
    id = memory.put(body, key="k")
    with memory.take(copy=copy) as job:
        view = job.view()
        assert (view, view.readonly, job.body, job.id, job.key) == (body, True, body, id, "k")
        assert isinstance(job, quoit.Delivery) and id in repr(job)
    with pytest.raises(ValueError, match="released"):
        bytes(view)
    with pytest.raises(quoit.Lost):
        job.view()
    with contextlib.nullcontext() if copy else pytest.raises(quoit.Lost):
        assert job.body == body
    assert counts(memory) == (0, 0, 0, 0)


def test_a_view_is_the_store_itself_and_cannot_be_written(memory):
    memory.put_batch([bytes(5000)] * 3)
    jobs = [*memory.take_batch(1, copy=False), asyncio.run(memory.take_async(copy=False))]
    for job in [*jobs, quoit.Consumer(memory).take(copy=False)]:
        assert mapped_file(job.view()) == memory.path
        for target in (job.view(), job.view().obj):
            with pytest.raises(TypeError):
                io.BytesIO(b"x").readinto(target)


@pytest.mark.parametrize(("keeper", "verb"), [*((name, "finish") for name in KEEPERS), *(("slice", n) for n in VERBS)])
def test_nothing_made_from_a_view_outlives_the_delivery(memory, keeper, verb):
    memory.put(b"12345678")
    job = memory.take(copy=False)
    kept = KEEPERS[keeper](job.view())
    with pytest.raises(BufferError, match="slice"):
        VERBS[verb](job, memory)
    assert counts(memory) == (0, 0, 1, 0) and bytes(memoryview(kept))[-1:] in (b"4", b"8")
    del kept
    VERBS[verb](job, memory)
    assert memory.stats().in_flight == 0


def test_a_slice_keeps_a_dropped_delivery_and_its_store(memory):
    memory.put(b"abc")
    with quoit.Queue(memory.path, consumer="other") as other:
        part = other.take(copy=False).view()[1:]
    assert (part, counts(memory)) == (b"bc", (0, 0, 1, 0))
    del part
    assert counts(memory) == (1, 0, 0, 0)


def test_a_block_that_raises_retries_once_its_slices_are_gone(memory):
    def work(part):
        raise KeyError("wrong")

    memory.put(b"abc")
    try:
        with memory.take(copy=False) as job:
            work(job.view()[1:])
    except KeyError:
        assert counts(memory) == (0, 0, 1, 0)
    assert [(seen.note, seen.requeue_count) for seen in memory.list("delayed")] == [("KeyError('wrong')", 1)]


def test_the_methods_of_a_block_can_be_called_in_any_way(memory):
    memory.put_batch([b""] * 2)
    with contextlib.ExitStack() as stack:
        stack.enter_context(memory.take())
    job = memory.take()
    enter, leave = job.__enter__, job.__exit__
    for call in (lambda: enter(1), lambda: leave(None), lambda: leave(None, None, None, x=1)):
        with pytest.raises(TypeError):
            call()
    assert enter() is job
    del job
    leave(*[None] * 3)
    assert (memory.stats().finished, counts(memory)) == (2, (0, 0, 0, 0))


def test_a_record_in_place_lasts_until_the_next_call(topic):
    topic.publish_batch(["abc", "def", "ghi"])
    subscriber = topic.subscriber("risk", copy=False)
    record = subscriber.read()
    view, part = record.view(), record.view()[1:]
    assert mapped_file(view) == topic.path
    for call in (subscriber.read, subscriber.commit, lambda: subscriber.seek("end"), subscriber.close):
        with pytest.raises(BufferError):
            call()
    assert part == b"bc" and topic.stats().subscribers["risk"].offset == 0
    del part
    batch = subscriber.read_batch(2)
    assert [one.view() for one in batch] == [b"def", b"ghi"]
    for call in (view.tobytes, record.view, lambda: record.body):
        with pytest.raises(ValueError):
            call()

    with pytest.raises(KeyError), subscriber:
        part = batch[0].view()[1:]
        raise KeyError
    assert topic.stats().subscribers["risk"].pid
    del part
    assert topic.stats().subscribers["risk"].pid is None


def test_reserving_in_a_topic(topic):
    with topic.reserve(100) as room:
        view = room.view()
        view[:3] = b"abc"
        assert mapped_file(view) == topic.path and room.receipt is None
        room.truncate(3)
    with pytest.raises(ValueError, match="released"):
        view[0] = 0
    with pytest.raises(KeyError), topic.reserve(5):
        raise KeyError

    passed = topic.reserve(4)
    number = ctypes.c_uint32.from_buffer(passed.view())
    number.value = 0x7A7A7A7A
    topic.publish(b"first")
    with pytest.raises(BufferError):
        passed.commit()
    del number
    assert (room.receipt, passed.commit()) == (0, 2)
    assert [record.body for record in topic.reader().records(0)] == [b"abc", b"first", b"zzzz"]
    for call in (passed.commit, passed.view):
        with pytest.raises(ValueError, match="already"):
            call()


def test_reserving_in_a_queue(q, full):
    receipts = []
    for _ in range(2):
        with q.reserve(5000, priority=9, dedup="once") as room:
            room.view()[:] = b"x" * 5000
            room.truncate(4000)
        receipts.append(room.receipt)
    q.reserve(3).abort()
    [seen] = q.list()
    assert (seen.body, seen.priority, [seen.id] * 2) == (b"x" * 4000, 9, receipts)
    assert list(map(type, receipts)) == [str, quoit.Duplicate]
    with pytest.raises(quoit.Full):
        full.reserve(1, 0.01)
