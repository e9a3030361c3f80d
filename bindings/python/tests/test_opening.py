"""Opening, closing and pickling."""

import os
import pickle
import threading
import time

import pytest

import quoit
from support import PATIENCE, counts, eventually, python


def test_the_defaults(path):
    settings = quoit.Queue(path).settings
    assert (settings.capacity, settings.slot_size, settings.heap) == (16384, 256, 16 << 20)
    assert (settings.fifo, settings.lease, settings.max_attempts) == (False, None, 10)
    assert path.stat().st_mode & 0o777 == 0o600


def test_opening_changes_no_setting_and_shrinks_nothing(path):
    q = quoit.Queue(path, "a", capacity=10, mode=0o660, fifo=True, lease=1.5, max_attempts="unlimited")
    settings = quoit.Queue(path, "a", capacity=9).settings
    assert (settings.capacity, settings.fifo, settings.lease, settings.max_attempts) == (10, True, 1.5, "unlimited")
    assert path.stat().st_mode & 0o777 == 0o660
    with pytest.raises(quoit.Conflict, match="lease"):
        quoit.Queue(path, "a", lease=2)
    quoit.Queue(os.fsencode(path), "b")
    assert q.queue_names() == ["a", "b"]


def test_what_is_missing_or_foreign_is_named_and_left_alone(path):
    with pytest.raises(FileNotFoundError, match="quoit create"):
        quoit.Queue(path, create=False)
    path.write_text("a shopping list")
    with pytest.raises(quoit.BadStore, match=path.name):
        quoit.Queue(path)
    assert path.read_text() == "a shopping list"
    with pytest.raises(NotADirectoryError):
        quoit.Queue(path / "below")
    path.unlink()
    quoit.Queue(path, "here")
    with pytest.raises(quoit.NoSuchQueue, match="here"):
        quoit.Queue(path, "there", create=False)


@pytest.mark.parametrize(
    "setting",
    [{"capacity": 0}, {"capacity": -1}, {"heap": "1MiB"}, {"lease": -1}, {"name": ""}, {"limit": 0}, {"max_size": 1}],
)
def test_a_bad_setting_makes_no_file(path, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        quoit.Queue(path, **setting)
    assert not path.exists()


def test_a_pickle_holds_the_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    q = quoit.Queue("jobs.quoit", "named")
    pickled = pickle.dumps(q)
    monkeypatch.chdir("/")
    pickle.loads(pickled).put(b"a")
    assert q.get_nowait() == b"a"
    for value in (q.submit(b"b"), q.take()):
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(value)
    error = pickle.loads(pickle.dumps(quoit.Failed("1", "rejected", "why")))
    assert (type(error), error.note) == (quoit.Failed, "why")


def test_closing_ends_waits_and_leaves_deliveries_working(q, path):
    other = quoit.Queue(path)
    q.put(b"a")
    job = q.take()
    threading.Timer(0.05, q.close).start()
    for call in (lambda: q.take(PATIENCE), lambda: q.put(b"b"), q.stats):
        with pytest.raises(quoit.Closed):
            call()
    job.finish()
    assert counts(other) == (0, 0, 0, 0)


def test_many_objects_share_peers_and_leave_nothing_open(path):
    def resources():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    before = resources()
    queues = [quoit.Queue(path, peers=8) for _ in range(300)]
    assert all(queue.put(b"a") and queue.get() for queue in queues)
    del queues
    eventually(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))


@pytest.mark.parametrize("replace", [False, True])
def test_a_put_loop_hears_that_the_file_is_gone(q, memory, replace):
    for queue, persistent in ((q, False), (memory, None)):
        queue.put(b"a")
        os.unlink(queue.path)
        if replace:
            quoit.Queue(queue.path)
        if queue.settings.durable:
            for put, body in ((queue.put, b"b"), (queue.submit, b"b"), (queue.put_batch, [b"b"])):
                with pytest.raises(quoit.Replaced):
                    put(body)
        with pytest.raises(quoit.Replaced):
            for _ in range(500):
                queue.put(b"b", persistent=persistent)
                time.sleep(0.01)


def test_nothing_lands_on_descriptors_that_a_daemon_has_closed(q, path):
    source = """
        import asyncio, os
        async def main():
            out = os.dup(1)
            os.closerange(0, 3)
            q = quoit.Queue(sys.argv[2], capacity=1)
            ticket = await q.submit_async(b"a")
            waits = [ticket, q.put_async(b"b"), quoit.Queue(q.path, "other").get_async()]
            tasks = list(map(asyncio.ensure_future, waits))
            await asyncio.sleep(0.2)
            used = [number for number in range(3) if os.path.lexists(f"/proc/self/fd/{number}")]
            q.take().finish("done")
            os.write(out, repr((used, await tasks[0])).encode())
        asyncio.run(main())
    """
    with python(source, q.path, path.with_name("daemon.quoit")) as daemon:
        assert daemon.stdout.read() == "([], b'done')"


def test_a_wait_hears_that_the_file_was_replaced(q, path):
    path.unlink()
    new = quoit.Queue(path)
    new.put(b"new")
    with pytest.raises(quoit.Replaced):
        q.take(PATIENCE)
    assert new.get_nowait() == b"new"


def test_a_store_with_no_path_is_shared_until_it_is_closed():
    with quoit.AnonymousStore(capacity=64, heap=1 << 16) as store:
        q = quoit.Queue(store)
        with python("q.put(b'hello')", q.path) as program:
            assert program.wait() == 0
    q.maintain()
    assert (q.get(False), q.settings.capacity, q.settings.durable) == (b"hello", 64, False)
    with pytest.raises(quoit.Closed):
        quoit.Queue(store)
