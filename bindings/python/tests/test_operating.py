"""Growing a store, changing a queue's settings, totals, the text of Full, and backups."""

import asyncio
import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import quoit
from support import PATIENCE, counts, eventually, python


def test_resizing_frees_a_put_that_waits_in_another_process(full):
    with python("print('waiting'); q.put(b'c'); print(q.settings.capacity)", full.path) as putter:
        putter.stdout.readline()
        before = full.settings
        full.resize(capacity=50, heap=1 << 20, peers=300)
        assert putter.stdout.read() == "50\n"
    after = full.settings
    assert (after.capacity, after.heap, after.peers) == (50, 1 << 20, 300)
    assert before.file_size < after.file_size <= os.path.getsize(full.path)
    full.put(bytes(200_000))
    assert full.get_batch(9) == [b"a", b"b", b"c", bytes(200_000)]


@pytest.mark.parametrize("is_open", [False, True])
def test_opening_grows_to_the_sizes_that_are_given(path, is_open):
    first = quoit.Queue(path, capacity=10, heap=1 << 16, peers=8)
    first.put(b"kept")
    if not is_open:
        first.close()

    def sizes(**given):
        settings = quoit.Queue(path, **given).settings
        return settings.capacity, settings.heap, settings.peers, settings.max_size

    assert sizes() == (10, 1 << 16, 8, None)
    assert sizes(capacity=20, heap=4096) == (20, 1 << 16, 8, None)
    assert sizes(heap=1 << 17, create=False) == (20, 1 << 17, 8, None)
    assert sizes(peers=16) == (20, 1 << 17, 16, None)
    assert sizes(max_size=1 << 26) == sizes(max_size=1 << 25) == (20, 1 << 17, 16, 1 << 26)
    assert quoit.Queue(path).get_nowait() == b"kept"


def test_a_store_grows_by_itself_until_that_is_turned_off(path):
    q = quoit.Queue(path, capacity=4, heap=1 << 16, max_size=1 << 24)
    q.put_batch([bytes(10_000)] * 100, timeout=0)
    assert q.qsize() == 100 and q.settings.file_size <= 1 << 24
    q.resize(max_size=None)
    capacity = q.settings.capacity
    with pytest.raises(quoit.Full):
        q.put_batch([b""] * capacity, timeout=0)
    assert (q.settings.max_size, q.settings.capacity) == (None, capacity)


def test_settings_are_given_read_and_changed(path):
    def read():
        now = other.settings
        return now.lease, now.max_attempts, now.retry, now.limit, now.when_full, now.keep_dead

    given = {"lease": 5, "max_attempts": 3, "retry": "1s,2*1m", "limit": 7, "when_full": "drop-oldest", "keep_dead": 60}
    q, other = quoit.Queue(path, **given), quoit.Queue(path)
    assert read() == tuple(given.values())
    quoit.Queue(path, **given)
    with pytest.raises(quoit.Conflict, match="limit 7"):
        quoit.Queue(path, limit=8)
    q.set(limit=8, retry=timedelta(seconds=1.5))
    assert read() == (5, 3, "1500ms", 8, "drop-oldest", 60)
    q.set(lease=None, max_attempts="unlimited", retry=None, limit=None, when_full="wait", keep_dead=None)
    assert read() == (None, "unlimited", None, None, "wait", None)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda q: q.resize(capacity=1, heap=1 << 24), ValueError, "cannot shrink"),
        (lambda q: q.resize(max_size=1), ValueError, "max_size is 1"),
        (lambda q: q.resize(heap="1GiB"), TypeError, "heap must be int"),
        (lambda q: q.resize(slot_size=512), TypeError, "slot_size"),
        (lambda q: q.set(lease=1, limit=0), ValueError, "limit is 0"),
        (lambda q: q.set(limit=-1), ValueError, "limit is -1"),
        (lambda q: q.set(when_full="drop"), ValueError, "drop-oldest"),
        (lambda q: q.set(retry="soon"), ValueError, "retry schedule"),
        (lambda q: q.set(retry=[1]), TypeError, "retry must be a schedule"),
        (lambda q: q.set(retry=-1), ValueError, "retry is -1"),
        (lambda q: q.set(keep_dead=0), ValueError, "keep_dead"),
        (lambda q: q.set(transient=None), TypeError, "transient must be bool"),
        (lambda q: q.set(fifo=True), quoit.Conflict, "cannot be changed"),
        (lambda q: q.set(colour=1), TypeError, "colour"),
        (lambda q: q.wait(-1), ValueError, "timeout is -1"),
    ],
)
def test_nonsense_is_named_and_changes_nothing(q, call, kind, text):
    before = q.settings
    with pytest.raises(kind, match=text):
        call(q)
    assert q.settings == before


def test_new_settings_apply_to_what_is_there(q):
    q.put(b"a")
    held = q.take()
    q.set(lease=0.01, retry=0, max_attempts=3)
    job = q.take(PATIENCE)
    q.set(lease=None)
    with pytest.raises(quoit.Lost):
        held.finish()
    del job
    with pytest.raises(KeyError), q.take(PATIENCE):
        raise KeyError
    eventually(lambda: counts(q) == (0, 0, 0, 1))
    q.set(keep_dead=0.001)
    eventually(lambda: q.stats().expired == 1)


def test_a_retry_follows_the_queues_schedule(q):
    q.set(retry="0s,1h")
    q.put(b"a")
    q.take(0).retry()
    q.take(0).retry()
    [seen] = q.list("delayed")
    assert seen.due_at - seen.born_timestamp >= 3_599_000


def test_the_queue_says_whether_a_put_is_persistent(disk, memory):
    disk.put(b"")
    disk.set(transient=True)
    assert disk.settings.transient and memory.settings.transient
    disk.put(b"")
    disk.put(b"", key="k")
    disk.put(b"", persistent=True)
    disk.set(transient=False)
    disk.put(b"")
    assert [seen.persistent for seen in disk.list()] == [True, False, False, True, True]
    with pytest.raises(quoit.Error, match="tmpfs"):
        memory.set(transient=False)


def test_a_limit_holds_up_only_its_own_queue(q):
    log = quoit.Queue(q.path, "log", limit=1)
    log.put(b"a")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(log.put, b"b", timeout=PATIENCE)
        q.put_nowait(b"order")
        assert (log.qsize(), log.get(), log.get(timeout=PATIENCE)) == (1, b"a", b"b")
        waiting.result()


def test_drop_oldest_drops_and_never_waits(path):
    q = quoit.Queue(path, limit=2, when_full="drop-oldest")
    q.put_batch([b"a", b"b", b"c"])
    jobs = q.take_batch(2)
    assert ([job.body for job in jobs], q.stats().dropped) == ([b"b", b"c"], 1)
    for put in (q.put, q.submit, lambda body: q.put_batch([body]), lambda body: asyncio.run(q.put_async(body))):
        with pytest.raises(quoit.Full, match="would not make room"):
            put(b"d")


def test_full_says_what_is_full_and_what_holds_it(full, q):
    other = quoit.Queue(full.path, "other")
    for put in (other.put_nowait, lambda body: other.submit(body, 0.001), lambda b: asyncio.run(other.put_async(b, 0))):
        with pytest.raises(quoit.Full, match='2 slots are in use: 2 ready in queue "default"'):
            put(b"")
    with pytest.raises(quoit.Full, match='heap are in use: 1 ready in queue "default"'):
        q.put_batch([bytes(600_000)] * 2, timeout=0)

    log = quoit.Queue(q.path, "log", limit=1)
    log.put(b"")
    for settle in (lambda job: job.forward(log), lambda job: job.commit([(q, b""), (log, b"")])):
        with pytest.raises(quoit.Full, match='queue "log" is at its limit of 1'):
            settle(q.take(0))


def test_the_text_of_full_is_made_when_it_is_first_read(full):
    with pytest.raises(quoit.Full) as caught:
        full.put_nowait(b"")
    error, job = caught.value, full.take()
    text = str(error)
    assert "1 in-flight" in text
    job.finish()
    for same in (error, copy.deepcopy(error), pickle.loads(pickle.dumps(error))):
        assert (str(same), repr(same), same.ids) == (text, f"Full({text!r})", [])
    assert (str(quoit.Full()), str(quoit.Full("mine"))) == ("", "mine")


def test_totals_and_usage(q):
    ticket = q.submit(b"")
    q.take().finish("result")
    q.remove(q.put(b""))
    q.put(bytes(10_000))
    q.take().fail()
    stats = q.stats()
    assert (stats.pushed, stats.finished, stats.failed, stats.removed) == (3, 1, 1, 1)
    assert (stats.expired, stats.dropped, stats.slots_used, stats.results) == (0, 0, 2, 1)
    assert stats.heap_used >= 10_000 and stats.peers_used >= 3 and stats.format >= 2
    assert ticket.result() == b"result" and q.stats().results == 0


def test_qsize_and_empty_count_only_what_is_ready(q):
    quoit.Queue(q.path, "other").put(b"")
    q.put(b"", delay=3600)
    q.put_batch([b""] * 3)
    assert (q.qsize(), q.empty()) == (3, False)
    dead, held, finished = q.take_batch(3)
    dead.dead_letter()
    finished.finish()
    assert (q.qsize(), q.empty()) == (0, True)
    held.release()
    assert (q.qsize(), q.empty()) == (1, False)


def test_a_backup_has_every_queue_and_replaces_nothing(q, tmp_path):
    ids, copied = q.put_batch([b"held", b"ready"]), tmp_path / "copy.quoit"
    quoit.Queue(q.path, "log", limit=5).put(b"line")
    with q.take():
        assert q.backup(copied) == 3
    with pytest.raises(FileExistsError, match="already exists") as caught:
        q.backup(os.fsencode(copied))
    assert isinstance(caught.value, quoit.AlreadyExists)
    assert [seen.id for seen in quoit.Queue(copied).list()] == ids
    assert quoit.Queue(copied, "log", limit=5, create=False).get_nowait() == b"line"
