"""Deliveries: the ways to settle, leases, results and managing."""

import asyncio
import contextlib
import threading
import time

import pytest

import quoit
from support import PATIENCE, counts, eventually


def test_a_block_finishes_and_an_exception_retries_later(q):
    q.put_batch([b"a", b"b"])
    with pytest.raises(ZeroDivisionError), q.take():
        start = time.time()
        raise ZeroDivisionError("why")
    assert q.get() == b"b"
    with q.take(PATIENCE) as job:
        assert time.time() - start >= 1
        assert (job.body, job.delivery_count, job.requeue_count, job.note) == (b"a", 2, 1, "ZeroDivisionError('why')")
    assert counts(q) == (0, 0, 0, 0)


def test_the_last_exception_is_the_dead_letters_note(path):
    q = quoit.Queue(path, max_attempts=2)
    q.put(b"a")
    for attempt in (1, 2):
        with pytest.raises(KeyError), q.take(PATIENCE):
            raise KeyError(attempt)
    [dead] = q.list("dead")
    assert (dead.state, dead.reason, dead.note) == ("dead", "max-attempts", "KeyError(2)")


def test_an_outage_of_two_seconds_makes_no_dead_letter_and_keeps_a_fifo_queues_order(path):
    q, done = quoit.Queue(path, fifo=True), []
    q.put_batch([b"debit", b"close"])
    back = time.monotonic() + 2
    while len(done) < 2:
        with contextlib.suppress(ConnectionError), q.take(PATIENCE) as job:
            if job.body == b"debit" and time.monotonic() < back:
                raise ConnectionError("the database is down")
            done.append(job.body)
    assert (done, counts(q)) == ([b"debit", b"close"], (0, 0, 0, 0))


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit, GeneratorExit, asyncio.CancelledError])
def test_a_block_that_is_stopped_releases(path, stop):
    q = quoit.Queue(path, max_attempts=1)
    q.put_batch([b"a", b"b"])
    with pytest.raises(stop), q.take():
        raise stop
    job = q.take(0)
    assert (job.body, job.requeue_count, job.note) == (b"a", 0, None)


def test_an_exception_that_cannot_be_shown_is_still_retried(q):
    class Odd(Exception):
        def __repr__(self):
            raise RuntimeError

    q.put(b"a", priority=9)
    with pytest.raises(Odd), q.take():
        raise Odd
    assert q.take(PATIENCE).note == "Odd"


def test_large_jobs_with_large_results_run_once(path):
    q = quoit.Queue(path)
    tickets = [q.submit(bytes([number]) * (5 << 20)) for number in range(3)]
    for _ in tickets:
        with q.take(0) as job:
            job.finish(job.body[: 2 << 20])
    assert [ticket.result(0) for ticket in tickets] == [bytes([number]) * (2 << 20) for number in range(3)]
    assert counts(q) == (0, 0, 0, 0)


def test_a_result_that_can_never_fit_is_lost_and_the_work_is_not_repeated(q):
    ticket = q.submit(b"a")
    with pytest.raises(quoit.TooLarge), q.take() as job:
        job.finish(bytes(2 << 20))
    with pytest.raises(quoit.ResultLost, match="was finished") as caught:
        ticket.result(0)
    assert (caught.value.id, caught.value.reason, counts(q)) == (ticket.id, "result-lost", (0, 0, 0, 0))


def test_other_threads_settle_and_make_room_while_a_result_waits(memory):
    ticket = memory.submit(b"a")
    memory.put_batch([b"b", bytes(memory.settings.max_body - 1000)])
    job = memory.take()
    other = threading.Timer(0.2, lambda: (memory.take().dead_letter(), memory.get()))
    other.start()
    job.finish(bytes(200_000))
    other.join()
    assert ticket.result(0) == bytes(200_000)


@pytest.mark.parametrize(
    ("verb", "arguments", "order", "failures", "note"),
    [
        ("requeue", (), b"ba", 1, None),
        ("requeue", (0.02,), b"ba", 1, None),
        ("retry", ("why",), b"ba", 1, "why"),
        ("retry_after", (0.02, "why"), b"ba", 1, "why"),
        ("requeue_silent", (), b"ba", 0, None),
        ("postpone", (0.02,), b"ba", 0, None),
        ("release", (), b"ab", 0, None),
        ("fail", (), b"ab", 1, None),
        ("fail", ("why",), b"ab", 1, "why"),
        ("update", (b"c",), b"cb", 0, None),
    ],
)
def test_each_verb_has_its_place_and_its_count(q, verb, arguments, order, failures, note):
    id, _ = q.put_batch([b"a", b"b"])
    with q.take() as job:
        getattr(job, verb)(*arguments)
    jobs = [q.take(PATIENCE), q.take(PATIENCE)]
    assert b"".join(job.body for job in jobs) == order
    assert [(job.requeue_count, job.note) for job in jobs if job.id == id] == [(failures, note)]


def test_dropping_is_a_failure_and_settling_twice_is_lost(q):
    q.put(b"a")
    q.take()
    job = q.take(0)
    assert job.requeue_count == 1
    job.finish()
    for call in (job.finish, job.release, job.progress):
        with pytest.raises(quoit.Lost, match="already been settled"):
            call()


def test_a_mistaken_argument_leaves_the_message_held(q, full):
    q.put(b"a")
    job = q.take()
    for call in (
        lambda: job.finish(7),
        lambda: job.requeue("soon"),
        lambda: job.retry(7),
        lambda: job.forward("other"),
        lambda: job.forward(full),
        lambda: job.commit([(full, b"x")]),
        lambda: job.commit([(q, 7)]),
    ):
        with pytest.raises((TypeError, ValueError)):
            call()
        assert counts(q) == (0, 0, 1, 0)
    job.finish()


def test_forwarding_and_committing_reach_other_queues_by_any_path(q, path):
    alias = path.with_name("alias.quoit")
    alias.symlink_to(path)
    for other in (quoit.Queue(path, "other"), quoit.Queue(alias, "other")):
        id, _ = q.put_batch([b"a", b"b"])
        q.take().forward(other)
        ids = q.take().commit([(other, b"c"), (other, (b"d", {"key": "own"}))], key="all")
        found = [(seen.id, seen.body, seen.key, seen.destination) for seen in other.list()]
        assert found == [(id, b"a", None, "other"), (ids[0], b"c", "all", "other"), (ids[1], b"d", "own", "other")]
        assert (counts(q), other.remove_all()) == ((0, 0, 0, 0), 3)


def test_progress_keeps_a_lease_and_silence_loses_it(path):
    q = quoit.Queue(path, lease=1)
    q.put_batch([b"kept", b"lost"])
    kept, lost = q.take(), q.take()
    eventually(lambda: kept.progress() or q.qsize())
    with pytest.raises(quoit.Lost), lost:
        assert lost.body == b"lost"
    kept.finish()
    assert q.take(0).requeue_count == 1


def test_a_lost_message_does_not_hide_the_blocks_exception(q):
    q.put(b"a")
    with pytest.raises(KeyError), q.take() as job:
        q.remove(job.id)
        raise KeyError


def test_a_ticket_gives_the_result_and_frees_its_slot(full):
    full.get()
    ticket = full.submit(b"question")
    assert not ticket.done()
    with pytest.raises(TimeoutError):
        ticket.result(0.01)
    full.get()
    threading.Timer(0.05, full.take().finish, ["answer"]).start()
    assert ticket.result() == ticket.result(0) == b"answer"
    full.put_batch([b"a", b"b"], timeout=PATIENCE)


def test_a_ticket_says_why_there_is_no_result(q):
    rejected, removed, expired = q.submit(b"a"), q.submit(b"b"), q.submit(b"c", ttl=0.3)
    q.take().dead_letter("no good")
    q.remove(removed.id)
    time.sleep(0.32)
    with pytest.raises(quoit.Empty):
        q.take(0)
    for ticket, why in (
        (rejected, ("rejected", "no good")),
        (removed, ("removed", None)),
        (expired, ("expired", None)),
    ):
        with pytest.raises(quoit.Failed) as caught:
            ticket.result(PATIENCE)
        assert (caught.value.id, caught.value.reason, caught.value.note) == (ticket.id, *why)


def test_a_ticket_can_be_had_by_id_and_closed_under_a_wait(q):
    id = q.put(b"a")
    ticket, closed = q.ticket(id), q.ticket(id)
    threading.Timer(0.05, closed.close).start()
    with pytest.raises(quoit.Closed):
        closed.result(PATIENCE)
    q.get()
    assert (ticket.result(0), q.ticket(id)) == (b"", None)


def test_listing_and_managing(path):
    q = quoit.Queue(path, consumer="me")
    dead, held, _, second = q.put_batch([b"dead", b"held", b"first", b"second"])
    delayed = q.put(b"delayed", delay=60)
    q.take().dead_letter()
    job = q.take()
    assert counts(q) == (2, 1, 1, 1)
    assert [(seen.id, seen.holder) for seen in q.list("in-flight")] == [(held, "me")]
    assert q.list("delayed")[0].due_at > time.time() * 1000
    assert q.promote(second) and [seen.body for seen in q.list(limit=1)] == [b"second"]
    assert q.requeue(dead) and q.requeue_all("delayed") == 1
    assert q.remove(delayed) and not q.remove(delayed)
    assert (q.remove_all("ready"), q.remove_all()) == (3, 1)
    with pytest.raises(quoit.Lost):
        job.finish()
