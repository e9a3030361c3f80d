"""JoinableQueue, beyond what CPython's tests ask: kills, processes, serializers and growth."""

import json
import multiprocessing
import os
import pickle
import queue
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import quoit
from quoit import _turn
from support import PATIENCE, counts, eventually, python

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        yield f"{scratch}/jobs.quoit"


def holder(path, source):
    """Starts a program that has the JoinableQueue `j`, and waits for it to reach its end, where it stays."""
    child = python(f"j = quoit.JoinableQueue(sys.argv[1])\n{source}\nprint('there')\ninput()", path)
    assert child.stdout.readline() == "there\n"
    return child


def kill(child):
    with child:
        child.kill()


def drain(jobs):
    return [jobs.get_nowait() for _ in range(jobs.qsize())]


def test_what_a_killed_worker_had_not_done_comes_back_in_order(path):
    jobs = quoit.JoinableQueue(path)
    for number in range(4):
        jobs.put({"n": number})
    child = holder(path, "j.get(), j.get(), j.get(), j.task_done()")
    assert (jobs.qsize(), jobs.unfinished_tasks) == (1, 3)
    with pytest.raises(TimeoutError):
        jobs.join(0.01)
    kill(child)
    eventually(lambda: jobs.qsize() == 3)
    assert drain(jobs) == [{"n": 1}, {"n": 2}, {"n": 3}]
    for _ in range(3):
        jobs.task_done()
    jobs.join(PATIENCE)


def test_a_thread_finishes_its_own_item_first(path):
    jobs = quoit.JoinableQueue(path, serializer=json)
    for item in ("slow", "quick"):
        jobs.put(item)
    assert jobs.get() == "slow"
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: (jobs.get(), jobs.task_done())).result()
        assert [held.body for held in quoit.Queue(path).list("in-flight")] == [b'"slow"']
        other.submit(jobs.task_done).result()
    assert jobs.unfinished_tasks == 0


def test_an_item_outlasts_the_thread_that_got_it(path):
    jobs = quoit.JoinableQueue(path)
    for number in range(3):
        jobs.put(number)
        (thread := threading.Thread(target=jobs.get)).start()
        thread.join()
    assert counts(quoit.Queue(path)) == (0, 0, 3, 0)
    for _ in range(3):
        jobs.task_done()
    assert jobs.unfinished_tasks == 0


def double(jobs, answers):
    with pytest.raises(ValueError, match="not in the process"):
        jobs.task_done()
    answers.put(jobs.get() * 2)
    jobs.task_done()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_uses_it_and_leaves_the_parents_items_alone(path, method):
    jobs, answers = quoit.JoinableQueue(path, 5, serializer=json), quoit.JoinableQueue(path, name="answers")
    jobs.put(1), jobs.put(21), jobs.get()
    child = multiprocessing.get_context(method).Process(target=double, args=(jobs, answers))
    child.start()
    child.join()
    assert (child.exitcode, answers.get_nowait(), counts(quoit.Queue(path))) == (0, 42, (0, 0, 1, 0))


def fill(path, start, rounds):
    jobs = quoit.JoinableQueue(path, 3)
    # A gap between the count and the put lets the others in, if anything does.
    count = jobs._store.qsize
    jobs._store.qsize = lambda: (count(), time.sleep(0.0002))[0]
    start.wait()
    for _ in range(rounds):
        jobs.put(None)


def test_maxsize_holds_among_processes(path):
    jobs, store, start = quoit.JoinableQueue(path, 3), quoit.Queue(path), FORK.Barrier(4)
    children = [FORK.Process(target=fill, args=(path, start, 50), daemon=True) for _ in range(4)]
    for child in children:
        child.start()
    for _ in range(200):
        time.sleep(0.001)
        # Only this process takes, so a count is never too high.
        assert len(store.list()) <= 3
        jobs.get(timeout=PATIENCE), jobs.task_done()
    for child in children:
        child.join()


def test_a_large_maxsize_is_exact_after_a_rest_or_a_change(path):
    first, second = quoit.JoinableQueue(path, 500), quoit.JoinableQueue(path, 500)
    first.put(0)
    for number in range(499):
        second.put_nowait(number)
    for jobs in (first, second):
        with pytest.raises(queue.Full):
            jobs.put_nowait(0)
    first.maxsize = 10**9
    first.put(0)
    first.maxsize = 501
    with pytest.raises(queue.Full):
        first.put_nowait(0)


def test_a_paused_or_killed_producer_does_not_stop_the_others(path, monkeypatch):
    jobs = quoit.JoinableQueue(path, 5)
    child = holder(path, "j._turn.__enter__()")
    child.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(_turn, "_PATIENCE", 0.01)
    jobs.put_nowait("past a paused one")
    kill(child)
    monkeypatch.setattr(_turn, "_PATIENCE", None)
    jobs.put_nowait("past a killed one")
    assert jobs.qsize() == 2


@pytest.mark.parametrize("maxsize", [0, 1])
def test_a_shutdown_reaches_every_process(path, maxsize):
    jobs = quoit.JoinableQueue(path, maxsize)
    jobs.put("last")
    kill(holder(path, "j.shutdown()"))
    assert jobs.is_shutdown
    with pytest.raises(quoit.ShutDown, match="is shut down") as refusal:
        jobs.put("late")
    assert isinstance(refusal.value, getattr(queue, "ShutDown", Exception))
    assert jobs.get() == "last"
    with pytest.raises(quoit.ShutDown):
        jobs.get()
    quoit.Queue(path).reopen()
    jobs.put("again")


def test_a_shutdown_wakes_those_who_wait(path):
    empty, full = quoit.JoinableQueue(path), quoit.JoinableQueue(path, 1, name="full")
    full.put(1)
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(empty.get), pool.submit(full.put, 2)]
        empty.shutdown(), full.shutdown(immediate=True)
        assert [type(call.exception(PATIENCE)) for call in calls] == [quoit.ShutDown] * 2
    assert full.unfinished_tasks == 0


def test_after_a_shutdown_only_an_idle_worker_waits_for_what_others_hold(path):
    jobs = quoit.JoinableQueue(path)
    jobs.put("theirs"), jobs.put("mine")
    child = holder(path, "j.get()")
    jobs.get(), jobs.shutdown()
    with pytest.raises(quoit.ShutDown):
        jobs.get()
    jobs.task_done()
    with pytest.raises(queue.Empty):
        jobs.get_nowait()
    kill(child)
    assert jobs.get() == "theirs"


def test_closing_leaves_join_and_task_done(path):
    jobs = quoit.JoinableQueue(path)
    jobs.put(1), jobs.get(), jobs.close(), jobs.join_thread(), jobs.cancel_join_thread()
    for call in (jobs.get, lambda: jobs.put(2), lambda: pickle.dumps(jobs)):
        with pytest.raises(ValueError, match="is closed"):
            call()
    jobs.task_done()
    jobs.join(PATIENCE)


def test_what_cannot_be_serialized_is_the_callers_error(path):
    jobs, plain = quoit.JoinableQueue(path), quoit.Queue(path)
    with pytest.raises(TypeError, match="pickle"):
        jobs.put(threading.Lock())
    plain.put("not a pickle"), jobs.put("next")
    with pytest.raises(pickle.UnpicklingError):
        jobs.get()
    assert "UnpicklingError" in plain.list("dead")[0].note
    assert plain.get() == pickle.dumps("next"), "a Queue never unpickles"
    jobs.join(PATIENCE)


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_get_has_taken_nothing(path, interrupt):
    interrupts = [interrupt]

    def loads(body):
        if interrupts:
            raise interrupts.pop()
        return body

    jobs = quoit.JoinableQueue(path, serializer=SimpleNamespace(dumps=bytes, loads=loads))
    jobs.put(b"first"), jobs.put(b"second")
    with pytest.raises(interrupt):
        jobs.get()
    assert drain(jobs) == [b"first", b"second"] and counts(quoit.Queue(path)) == (0, 0, 2, 0)


def test_task_done_accepts_an_item_that_was_removed(path):
    jobs = quoit.JoinableQueue(path)
    jobs.put(1), jobs.get()
    assert quoit.Queue(path).remove_all() == 1
    jobs.task_done()
    with pytest.raises(ValueError, match="too many times"):
        jobs.task_done()


def test_the_store_grows_by_itself(path):
    jobs, large = quoit.JoinableQueue(path, capacity=16, heap=1 << 16), os.urandom(1 << 20)
    for item in [*range(100), large]:
        jobs.put_nowait(item)
    assert drain(jobs) == [*range(100), large]


@pytest.mark.parametrize("maxsize", [0, 1000])
def test_a_maximum_size_that_the_store_has_is_kept(path, maxsize):
    store = quoit.Queue(path, capacity=16, heap=1 << 16)
    store.resize(max_size=store.settings.file_size)
    jobs = quoit.JoinableQueue(path, maxsize)
    with pytest.raises(queue.Full):
        for number in range(100):
            jobs.put_nowait(number)


def test_bad_arguments_are_named(path):
    with pytest.raises(TypeError, match="maxsize comes second"):
        quoit.JoinableQueue(10)
    with pytest.raises(TypeError, match="maxsize must be a number"):
        quoit.JoinableQueue(path, "jobs")
    with pytest.raises(TypeError, match="must have dumps and loads"):
        quoit.JoinableQueue(path, serializer="json")
    assert not os.path.exists(path)


def test_importing_quoit_imports_no_framework(path):
    with python("print({'celery', 'kombu', 'dramatiq'} & sys.modules.keys())", path) as child:
        assert child.stdout.read() == "set()\n"
