"""Putting and getting: bodies, headers, batches and time-outs."""

import array
import asyncio
import ctypes
import math
import queue
import re
import socket
import threading
import time
from datetime import timedelta

import numpy
import pytest

import quoit
from support import PATIENCE, counts


def test_bodies_come_back_in_order_as_bytes(q):
    bodies = [b"", b"\0\xff", bytes(range(256)) * 2000, "naïve", bytearray(b"ba"), memoryview(b"abcd")[::2]]
    ids = [q.put(body) for body in [*bodies, array.array("H", [1])]]
    assert len(set(ids)) == 7 and all(re.fullmatch("[0-9a-f]{32}", id) for id in ids)
    assert [q.get() for _ in ids] == [*bodies[:3], b"na\xc3\xafve", b"ba", b"ac", b"\1\0"]
    assert counts(q) == (0, 0, 0, 0)


def test_higher_priorities_go_first(q):
    for priority in (1, None, 10, 9):
        q.put(str(priority), priority=priority)
    assert q.stats().ready_by_priority == dict.fromkeys(range(1, 11), 0) | {1: 1, 5: 1, 9: 1, 10: 1}
    assert q.get_batch(9) == [b"10", b"9", b"None", b"1"]


@pytest.mark.parametrize("priority", [0, 11, -1, 2**32 + 9, 10**30])
def test_a_priority_out_of_range_is_ignored_with_a_warning(q, priority):
    with pytest.warns(UserWarning, match=f"priority {priority} is ignored") as caught:
        q.put(b"a", priority=priority)
        q.put_batch([b"b"], priority=priority)
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert [job.priority for job in q.take_batch(2)] == [5, 5]


def test_headers_arrive_and_outlive_the_job(q):
    properties = {"n": -(2**63), "x": 1.0, "s": "7\0é", "yes": True, "no": False, "one": 1}
    before = time.time() * 1000
    id = q.put(b"z" * 9000, priority=7, key="k", correlation_id="c", trace_id="t", properties=properties, ttl=60)
    with q.take() as job:
        pass
    q.put_batch([b"y" * 9000] * 100, key="other")
    assert (job.id, job.body, job.priority, job.destination) == (id, b"z" * 9000, 7, "default")
    assert (job.key, job.correlation_id, job.trace_id, job.note, job.delay) == ("k", "c", "t", None, None)
    assert (job.delivery_count, job.requeue_count, job.persistent) == (1, 0, q.settings.durable)
    assert repr(job.properties) == repr(properties)
    assert job.born_host == socket.gethostname()
    assert before - 100 < job.born_timestamp <= job.queue_timestamp < job.expires_at - 59_000


def test_a_compressed_body_can_exceed_the_heap(q):
    q.put(b"a" * (2 << 20), compress=True)
    assert q.get() == b"a" * (2 << 20)


def test_a_delay_is_never_short_and_a_time_to_live_ends(q):
    q.put(b"stale", ttl=0.3)
    time.sleep(0.32)
    start = time.time()
    q.put(b"later", delay=0.1)
    with q.take(PATIENCE) as job:
        assert (job.body, job.delay) == (b"later", 0.1)
    assert time.time() - start >= 0.1


def persistence(q, **headers):
    """Whether each form of put makes a persistent message."""
    q.put(b"", **headers)
    q.put_nowait(b"", key="k", **headers)
    q.put_batch([b"", (b"", {"key": "k"})], **headers)
    q.submit(b"", **headers)
    asyncio.run(q.put_async(b"", **headers))
    asyncio.run(q.submit_async(b"", **headers))
    found = [seen.persistent for seen in q.list()]
    assert q.remove_all() == 7
    return set(found)


def test_on_a_disk_a_put_is_persistent_unless_it_says_otherwise(disk):
    assert persistence(disk) == persistence(disk, persistent=None) == persistence(disk, persistent=True) == {True}
    assert persistence(disk, persistent=False) == {False}
    disk.sync()


def test_in_memory_a_put_cannot_be_persistent(memory):
    assert persistence(memory) == persistence(memory, persistent=False) == {False}
    with pytest.raises(quoit.Error, match="power cut"):
        memory.put(b"a", persistent=True)


def test_a_time_to_live_of_zero_is_never_and_a_negative_delay_is_now(q):
    for delay, ttl in ((-0.01, 0), (timedelta(days=-1), timedelta(0))):
        q.put(b"a", delay=delay, ttl=ttl)
        time.sleep(0.01)
        q.take(0).requeue(delay)
        q.take(0).postpone(delay)
        q.take(0).retry_after(delay)
        with q.take(0) as job:
            assert job.expires_at is None


def test_a_timedelta_is_a_length_of_time_everywhere(path):
    short, long = timedelta(milliseconds=20), timedelta(days=1, seconds=1.5)
    q = quoit.Queue(path, lease=long)
    assert q.settings.lease == 86401.5
    for call in (q.take, lambda timeout: q.get(True, timeout), lambda timeout: asyncio.run(q.get_async(timeout))):
        with pytest.raises(quoit.Empty):
            call(short)
    ticket = q.submit(b"a", short, delay=short, ttl=long)
    for call in (ticket.result, lambda timeout: asyncio.run(ticket.result_async(timeout))):
        with pytest.raises(quoit.TimedOut):
            call(short)
    [job] = q.take_batch(1, long)
    assert job.delay == 0.02 and abs(job.expires_at - job.born_timestamp - 86_401_500) < 1000
    job.postpone(long)
    q.put(b"b", timeout=short)
    q.put_batch([b"c"], short)
    assert q.get_batch(9, short) == [b"b", b"c"]


PUTS = {
    "put": lambda q, **headers: q.put(b"c", **headers),
    "put_batch": lambda q, **headers: q.put_batch([b"c"], **headers),
    "submit": lambda q, **headers: q.submit(b"c", **headers),
    "put_async": lambda q, **headers: asyncio.run(q.put_async(b"c", **headers)),
    "submit_async": lambda q, **headers: asyncio.run(q.submit_async(b"c", **headers)),
}


@pytest.mark.parametrize("form", PUTS)
def test_a_delay_and_a_time_to_live_count_from_the_call(full, form):
    late = threading.Timer(0.5, full.get)
    late.start()
    with pytest.raises(quoit.Expired):
        PUTS[form](full, ttl=0.15)
    late.join()
    assert counts(full) == (1, 0, 0, 0)

    full.put(b"filler")
    threading.Timer(0.7, full.get).start()
    start = time.time()
    PUTS[form](full, delay=60)
    assert 60 <= full.list("delayed")[0].due_at / 1000 - start < 60.5


class Named(ctypes.Structure):
    _fields_ = (("Oz_P", ctypes.c_int), ("Z", ctypes.c_double))


class Linked(ctypes.Structure):
    _fields_ = (("next", ctypes.POINTER(ctypes.c_int)),)


class Derived(Linked):
    _fields_ = (("number", ctypes.c_int),)


class Either(ctypes.Union):
    _fields_ = (("number", ctypes.c_int), ("name", ctypes.c_char_p))


@pytest.mark.parametrize(
    "body",
    [
        numpy.array(["a", None], dtype=object),
        numpy.zeros(2, dtype=[("number", "i4"), ("thing", "O")]),
        memoryview(numpy.array([{}, {}]))[1:],
        memoryview(bytes(8)).cast("P"),
        (ctypes.py_object * 2)("a", "b"),
        (ctypes.c_void_p * 2)(),
        ctypes.c_char_p(b"text"),
        ctypes.c_wchar_p("text"),
        ctypes.pointer(ctypes.c_int(7)),
        ctypes.CFUNCTYPE(None)(),
        Linked(),
        Derived(),
        (Either * 2)(),
    ],
    ids=lambda body: type(body).__name__,
)
def test_a_buffer_of_pointers_or_objects_is_refused(q, body):
    q.put(b"held")
    job = q.take()
    calls = [q.put, q.submit, job.finish, job.update]
    for call in [*calls, lambda body: q.put_batch([body]), lambda body: job.commit([(q, body)])]:
        with pytest.raises(TypeError, match="pointers or objects"):
            call(body)
    assert counts(q) == (0, 0, 1, 0)


def test_a_buffer_of_data_is_stored_whatever_its_fields_are_called(q):
    arrays = [numpy.arange(6.0).reshape(2, 3).T, numpy.array([1j]), numpy.array(["ab"]), numpy.ones(2, [("O", "i4")])]
    structures = [Named(1, 2), ctypes.create_string_buffer(b"text"), ctypes.c_int(7)]
    q.put_batch(arrays + structures)
    assert q.get_batch(9) == [array.tobytes() for array in arrays] + list(map(bytes, structures))


def test_empty_and_full_are_those_of_the_standard_library(q, full):
    for call in (q.get_nowait, lambda: q.get(False, 99), lambda: q.take(0), lambda: q.take_batch(2, 0)):
        with pytest.raises(queue.Empty):
            call()
    for call in (lambda: full.put_nowait(b""), lambda: full.put(b"", False), lambda: full.submit(b"", 0)):
        with pytest.raises(queue.Full):
            call()
    assert (q.empty(), q.qsize(), full.empty(), full.qsize()) == (True, 0, False, 2)


def test_a_time_out_is_never_short(q, full):
    for call, error in ((q.get, quoit.Empty), (lambda timeout: full.put(b"", timeout=timeout), quoit.Full)):
        start = time.monotonic()
        with pytest.raises(error):
            call(timeout=0.07)
        assert time.monotonic() - start >= 0.07


def test_a_batch_has_common_headers_and_its_own(q):
    ids = q.put_batch(iter([b"a", ("b", {"key": "own", "properties": {"n": 2}}), b"c"]), key="all", properties={"m": 1})
    jobs = q.take_batch(2)
    assert [(job.id, job.key, job.properties) for job in jobs] == [
        (ids[0], "all", {"m": 1}),
        (ids[1], "own", {"m": 1, "n": 2}),
    ]
    assert counts(q) == (1, 0, 2, 0)
    assert q.put_batch([]) == []


def test_a_batch_that_stops_says_what_went_in(full):
    full.get()
    with pytest.raises(quoit.Full) as caught:
        full.put_batch([b"c", b"d"], timeout=0.01)
    assert caught.value.ids == [full.list()[1].id]
    assert full.get_batch(9) == [b"b", b"c"]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda q: q.put(7), TypeError, "bytes-like or str, not int"),
        (lambda q: q.put([1, 2]), TypeError, "not list"),
        (lambda q: q.put(None), TypeError, "not NoneType"),
        (lambda q: q.put("\ud800"), UnicodeEncodeError, "surrogates"),
        (lambda q: q.put(bytes(2 << 20)), quoit.TooLarge, "2097152 bytes"),
        (lambda q: q.put(b"", priority="9"), TypeError, "priority must be int"),
        (lambda q: q.put(b"", key=1), TypeError, "key must be str"),
        (lambda q: q.put(b"", key="k" * 2000), quoit.TooLarge, "1024"),
        (lambda q: q.put({}), TypeError, "body must be"),
        (lambda q: q.put(b"", key="\ud800"), UnicodeEncodeError, "in key"),
        (lambda q: q.put(b"", delay=math.nan), ValueError, "delay is NaN"),
        (lambda q: q.put(b"", ttl="1s"), TypeError, "ttl must be a number of seconds or a timedelta"),
        (lambda q: q.put(b"", ttl=-1), quoit.Expired, "ttl is -1"),
        (lambda q: q.put(b"", delay=2, ttl=1), quoit.Expired, "expire"),
        (lambda q: q.submit(b"", delay=2, ttl=1), ValueError, "expire"),
        (lambda q: q.put(b"", properties={"p": None}), TypeError, 'property "p" must be bool, int, float or str'),
        (lambda q: q.put(b"", properties={"p": "\ud800"}), UnicodeEncodeError, 'property "p"'),
        (lambda q: q.put_batch(7), TypeError, "messages must be"),
        (lambda q: q.take("1"), TypeError, "timeout must be"),
        (lambda q: q.take_batch("1"), TypeError, "limit must be int"),
        (lambda q: q.remove(7), TypeError, "id must be str"),
        (lambda q: q.put(b"", properties={"p": 2**63}), OverflowError, "64-bit"),
        (lambda q: q.put(b"", properties={str(n): n for n in range(10**5)}), quoit.TooLarge, "properties"),
        (lambda q: q.put_batch([b"fine", 7]), TypeError, "not int"),
        (lambda q: q.put_batch("abc"), TypeError, "iterable of bodies"),
        (lambda q: q.put_batch([b""], colour=1), TypeError, "colour"),
        (lambda q: q.take(-1), ValueError, "timeout is -1"),
        (lambda q: q.get(timeout=math.nan), ValueError, "timeout is NaN"),
        (lambda q: q.take_batch(0), ValueError, "at least 1"),
        (lambda q: q.remove("nonsense"), ValueError, "32 hex digits"),
        (lambda q: q.list("asleep"), ValueError, "in-flight"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(q, call, error, text):
    with pytest.raises(error, match=text):
        call(q)
    assert counts(q) == (0, 0, 0, 0)
