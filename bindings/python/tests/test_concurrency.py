"""Processes, forks, threads and signals."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import quoit
from support import PATIENCE, counts, eventually, python

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def double(q):
    while (job := q.take()).body:
        job.finish(job.body * 2)
    job.finish()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_queue_passes_to_a_child(q, method):
    q.put(b"used before")
    q.get()
    workers = [multiprocessing.get_context(method).Process(target=double, args=[q], daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    tickets = [q.submit(str(number)) for number in range(200)]
    assert [ticket.result(PATIENCE) for ticket in tickets] == [b"%d%d" % (number, number) for number in range(200)]
    q.put_batch([b"", b""])
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_a_killed_holders_message_comes_back_though_its_child_lives(q):
    q.put(b"a")
    source = """
        import os
        job = q.take()
        if os.fork() == 0:
            print(q.qsize())
        sys.stdin.read()
    """
    with python(source, q.path) as holder:
        assert holder.stdout.readline() == "0\n"
        holder.kill()
        job = q.take(PATIENCE)
    assert (job.body, job.delivery_count, job.requeue_count) == (b"a", 2, 1)


def test_a_child_cannot_settle_or_drop_its_parents_work(q):
    source = """
        import os
        ticket = q.submit(b"a")
        job = q.take()
        if os.fork() == 0:
            for call in (job.progress, ticket.done, job.finish):
                try:
                    call()
                except quoit.Forked:
                    print("refused")
            sys.exit()
        os.wait()
        job.finish("mine")
        print(ticket.result(0))
    """
    with python(source, q.path) as parent:
        assert parent.stdout.read().split() == ["refused"] * 3 + ["b'mine'"]


def test_forking_among_busy_threads(q):
    source = """
        import os, threading
        def forever(call):
            while True:
                call()
        echo = lambda: quoit.Queue(q.path).put(bytes(300_000))
        for call in (q.get, q.get, echo, q.stats):
            threading.Thread(target=forever, args=[call], daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                quoit.Queue(q.path, "children").put(b"")
                q.put(b"")
                os._exit(0)
            assert os.wait()[1] == 0
    """
    with python(source, q.path) as parent:
        assert parent.wait(2 * PATIENCE) == 0
    assert quoit.Queue(q.path, "children").qsize() == 20


def test_forking_during_another_threads_first_open(path):
    source = """
        import os, signal, sys, threading, quoit
        for _ in range(100):
            if os.fork() == 0:
                threading.Thread(target=quoit.Queue, args=[sys.argv[1]]).start()
                if os.fork() == 0:
                    signal.alarm(10)
                    quoit.Queue(sys.argv[1])
                    os._exit(0)
                os._exit(os.wait()[1] != 0)
            assert os.wait()[1] == 0
    """
    quoit.Queue(path).close()
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(source), path]
    assert subprocess.run(command, timeout=2 * PATIENCE).returncode == 0


def test_many_threads_on_a_small_store_with_few_peers(path):
    q = quoit.Queue(path, capacity=4, peers=8)

    def put(first):
        for number in range(first, first + 100):
            q.put(str(number))

    def take():
        numbers = []
        for _ in range(50):
            with q.take() as job:
                numbers.append(int(job.body))
            numbers.append(int(q.get()))
        return numbers

    with ThreadPoolExecutor(64) as pool:
        takers = [pool.submit(take) for _ in range(32)]
        list(pool.map(put, range(0, 3200, 100)))
        assert sorted(number for taker in takers for number in taker.result()) == list(range(3200))
    assert counts(q) == (0, 0, 0, 0)


def test_no_time_out_means_wait_and_other_threads_run(q, full):
    threading.Timer(0.3, q.put, [b"late"]).start()
    threading.Timer(0.6, full.get).start()
    assert q.get() == b"late"
    full.put(b"c")
    assert full.get_batch(9) == [b"b", b"c"]


@pytest.mark.parametrize("wait", ["q.get()", "q.take_batch(2)", "full.put(b'')", "ticket.result()", "full.wait()"])
def test_ctrl_c_ends_a_wait_and_changes_nothing(q, full, wait):
    source = f"""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        full, ticket = quoit.Queue(sys.argv[2]), quoit.Queue(q.path, "other").submit(b"")
        for _ in range(5):
            try:
                print("waiting")
                {wait}
            except KeyboardInterrupt:
                print(time.monotonic())
    """
    delays = []
    with python(source, q.path, full.path) as waiter:
        while waiter.stdout.readline():
            time.sleep(0.01)
            sent = time.monotonic()
            waiter.send_signal(signal.SIGINT)
            delays.append(float(waiter.stdout.readline()) - sent)
    # Each signal comes near the start of a slice, which is the worst case. Load can only make an answer later.
    assert len(delays) == 5 and min(delays) < 0.1
    assert (counts(q), counts(full)) == ((0, 0, 0, 0), (2, 0, 0, 0))


@pytest.mark.parametrize("wait", ["full.put(b'c')", "full.put_batch([b'c'])", "full.submit(b'c')", "q.get()"])
def test_ctrl_c_wins_over_room_or_a_message_that_comes_after_it(q, full, wait):
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        full = quoit.Queue(sys.argv[2])
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt as error:
            print(len(getattr(error, "ids", [])))
    """
    with python(source, q.path, full.path) as waiter:
        waiter.stdout.readline()
        # A futex wait is the only sleep that it has from here on.
        eventually(lambda: "futex" in Path(f"/proc/{waiter.pid}/wchan").read_text())
        waiter.send_signal(signal.SIGINT)
        full.get()
        q.put(b"kept")
        assert waiter.stdout.read() == "0\n"
    assert (counts(full), q.take(0).requeue_count) == ((1, 0, 0, 0), 0)


class Interrupted(BaseException):
    pass


@contextlib.contextmanager
def once_the_gil_is_released(action):
    """Has another thread do `action`. The switch interval is so long that it runs only if the block lets it."""
    old, go = sys.getswitchinterval(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and action())
    sys.setswitchinterval(1000)
    other.start()
    try:
        go.set()
        yield
    finally:
        sys.setswitchinterval(old)
        other.join()


@pytest.mark.parametrize("form", ["put", "put_batch", "submit"])
def test_a_signal_during_a_sync_leaves_the_id_with_the_exception(disk, form):
    def interrupt(*_):
        raise Interrupted

    def send():
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)

    call = {
        "put": lambda: [disk.put(b"")],
        "put_batch": lambda: disk.put_batch([b"", b""]),
        "submit": lambda: [disk.submit(b"").id],
    }[form]
    told, old = call(), signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(Interrupted) as caught, once_the_gil_is_released(send):
            for _ in range(500):
                told += call()
    finally:
        signal.signal(signal.SIGUSR1, old)
    assert caught.value.ids and [seen.id for seen in disk.list()] == told + caught.value.ids


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it runs handlers as any function returns")
@pytest.mark.parametrize("call", ["[q.get()]", "[q.get_nowait()]", "q.get_batch(7)"])
def test_a_signal_at_any_moment_of_a_get_loses_nothing(memory, call):
    source = f"""
        import random, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        bodies, got = [b"%d" % number for number in range(2000)], []
        for _ in range(300):
            q.put_batch(bodies)
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(20e-6, 80e-6))
                while len(got) < len(bodies):
                    got += {call}
                while True:
                    pass
            except KeyboardInterrupt:
                rest = q.list()
                assert got + [seen.body for seen in rest] == bodies
                assert not any(seen.requeue_count for seen in rest)
            got.clear()
            q.remove_all()
    """
    with python(source, memory.path) as getter:
        assert getter.wait(2 * PATIENCE) == 0


def test_a_default_put_lets_other_threads_run_during_its_sync(disk):
    ran = []
    with once_the_gil_is_released(lambda: ran.append(True)):
        assert any(disk.put(b"") and ran for _ in range(1000))


@pytest.mark.parametrize("cause", ["group", "dedup", "keep_results"])
@pytest.mark.parametrize("form", ["finish", "with", "get"])
def test_a_finish_that_syncs_lets_other_threads_run(disk, cause, form):
    def finish():
        if form == "get":
            return disk.get()
        with disk.take() as job:
            return job.finish() if form == "finish" else None

    disk.set(keep_results=60 if cause == "keep_results" else None)
    disk.put_batch([(b"", {} if cause == "keep_results" else {cause: str(number)}) for number in range(500)])
    ran = []
    # The first take makes the consumer.
    finish()
    with once_the_gil_is_released(lambda: ran.append(True)):
        assert any(finish() or ran for _ in range(499))


def test_a_handler_that_returns_lets_the_wait_go_on(q):
    old = signal.signal(signal.SIGUSR1, lambda *_: q.put(b"from the handler"))
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        assert q.get(timeout=PATIENCE) == b"from the handler"
    finally:
        signal.signal(signal.SIGUSR1, old)


def test_the_interpreter_exits_past_waiting_daemon_threads(q):
    source = """
        import threading, time
        held = q.take()
        def poll():
            while True:
                try:
                    q.get(timeout=0.0001)
                except quoit.Empty:
                    pass
        for target in (q.get, poll, poll):
            threading.Thread(target=target, daemon=True).start()
        time.sleep(0.05)
    """
    q.put(b"a")
    with python(source, q.path) as program:
        assert program.wait(PATIENCE) == 0
    eventually(lambda: q.qsize() == 1)


@pytest.mark.parametrize("call", ["q.put_batch(slowly(b''))", "q.take().commit(slowly((q, b'')))"])
def test_the_interpreter_exits_past_a_daemon_thread_in_a_generator(q, call):
    source = f"""
        import threading, time
        def slowly(item):
            while True:
                time.sleep(0.0001)
                yield item
        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)
        sys.lingering = Lingering()
        threading.Thread(target=lambda: {call}, daemon=True).start()
        time.sleep(0.05)
    """
    q.put(b"a")
    with python(source, q.path) as program:
        assert program.wait(PATIENCE) == 0
