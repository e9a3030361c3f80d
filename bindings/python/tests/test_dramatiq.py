"""Dramatiq on Quoit, with real workers."""

import functools
import os
import signal
import time

import dramatiq
import pytest

import dramatiq_app
import quoit
from support import PATIENCE, counts, eventually
from workers import holder, let_go, notes, storm, worker

MILLIS = PATIENCE * 1000


def start(site, *options):
    arguments = ["dramatiq_app", "--skip-logging", "--worker-shutdown-timeout=20000", *options]
    return worker("dramatiq", *arguments, QUOIT_PATH=str(site.path), dramatiq_worker_timeout="100")


@pytest.fixture
def alone(path):
    return dramatiq_app.make(path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = dramatiq_app.make(tmp_path_factory.mktemp("dramatiq") / "jobs.quoit", transient=True)
    with start(site, "--processes=2", "--threads=2"):
        yield site


@pytest.fixture
def site(served):
    dramatiq.set_broker(served.broker)
    served.broker.flush_all()
    return served


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "notes")


def test_each_message_is_processed_once(site, file):
    for number in range(300):
        site.note.send(file, number)
    site.broker.join("default", timeout=MILLIS)
    assert sorted(map(int, notes(file))) == list(range(300))


def test_a_delay_is_kept_and_join_waits_for_it(site, file):
    begun = time.time()
    site.stamp.send_with_options(args=(file,), delay=300)
    site.broker.join("default", timeout=MILLIS)
    assert float(*notes(file)) >= begun + 0.3
    site.stamp.send_with_options(args=(file,), delay=3_600_000)
    with pytest.raises(dramatiq.QueueJoinTimeout):
        site.broker.join("default", timeout=10)
    assert counts(quoit.Queue(site.path)) == (0, 1, 0, 0)
    site.broker.flush("default")
    site.broker.join("default", timeout=0)


def test_retries_end_in_success_or_a_dead_letter(site, file):
    site.flaky.send(file, 2)
    doomed = site.flaky.send(f"{file}.doomed", 3)
    site.broker.join("default", timeout=MILLIS)
    assert len(notes(file)) == len(notes(f"{file}.doomed")) == 3
    assert [message.message_id for message in site.broker.dead_letters("default")] == [doomed.message_id]

    store = quoit.Queue(site.path)
    assert (store.list("dead")[0].note, store.settings.keep_dead) == ("OSError('not yet')", 7 * 86400)
    store.requeue_all("dead")
    site.broker.join("default", timeout=MILLIS)
    assert len(notes(f"{file}.doomed")) == 4 and not site.broker.dead_letters("default")


def test_what_no_actor_can_take_is_a_dead_letter(site, file):
    store = quoit.Queue(site.path)
    store.put_batch([b"\xff", b"{}"])
    site.broker.enqueue(site.note.message().copy(actor_name="nobody"))
    site.broker.join("default", timeout=MILLIS)
    assert sorted(letter.note[:13] for letter in store.list("dead")) == ["ActorNotFound", *["not a Dramati"] * 2]
    assert [message.actor_name for message in site.broker.dead_letters("default")] == ["nobody"]


def test_a_pipeline(site, file):
    (site.double.message(1) | site.double.message() | site.note.message(file)).run()
    site.broker.join("default", timeout=MILLIS)
    assert notes(file) == ["4"]


def test_a_message_from_another_queue_or_broker_is_taken(site, file):
    quoit.Queue(site.path).put(site.note.message(file, "moved").copy(queue_name="elsewhere").encode())
    eta = time.time() * 1000 + 50
    site.broker.enqueue(site.note.message(file, "delayed").copy(queue_name="default.DQ", options={"eta": eta}))
    site.broker.join("default", timeout=MILLIS)
    assert sorted(notes(file)) == ["delayed", "moved"]


def test_workers_outlast_the_deletion_of_their_queue(site, file):
    quoit.Queue(site.path).delete(force=True)
    site.note.send(file, "after")
    eventually(lambda: notes(file) == ["after"])


def test_a_killed_workers_messages_come_back_and_a_stopped_ones_are_given_back(alone, file):
    for _ in range(3):
        alone.hold.send(file)
    store = quoit.Queue(alone.path, "slow")
    with start(alone, "--processes=1", "--threads=1"):
        eventually(lambda: counts(store) == (1, 0, 2, 0))
        os.kill(holder(file), signal.SIGKILL)
        eventually(lambda: counts(store) == (3, 0, 0, 0))
    with start(alone, "--processes=1", "--threads=1") as second:
        holder(file, 2)
        second.terminate()
        let_go(file)
        assert second.wait(PATIENCE) == 0
    left = store.list()
    assert len(notes(file)) - 1 + len(left) == 3 and counts(store)[1:] == (0, 0, 0)
    assert all(message.requeue_count <= 1 for message in left), "only the kill is a failure"


@pytest.mark.skipif(not os.environ.get("QUOIT_LONG"), reason="it runs with QUOIT_LONG=1")
@pytest.mark.timeout(600)
def test_no_message_is_lost_in_a_storm_of_kills(alone, file):
    for number in range(600):
        alone.sure.send(file, number)
    store = quoit.Queue(alone.path)
    begin = functools.partial(start, alone, "--processes=1", "--threads=2")
    kills = storm(begin, lambda: counts(store)[2], lambda: not any(counts(store)))
    assert kills > 2 and store.stats().failed and set(map(int, notes(file))) == set(range(600))


def test_a_consumer_keeps_its_prefetch_and_the_priorities(alone, file):
    for priority in (None, 9, 3, 3):
        alone.note.send_with_options(args=(file, priority), broker_priority=priority)
    consumer = alone.broker.consume("default", prefetch=2, timeout=10)
    first, second, third = next(consumer), next(consumer), next(consumer)
    assert (first.args[1], second.args[1], third) == (9, 3, None)
    # A worker that was paused settles through a new consumer.
    consumer.close()
    later = alone.broker.consume("default", prefetch=9, timeout=10)
    later.ack(first), later.ack(first), later.requeue([second])
    held = list(iter(later.__next__, None))
    assert [message.args[1] for message in held] == [3, 3, None] and held[0].message_id == second.message_id
    alone.broker.flush_all()
    later.nack(held[0])
    assert counts(quoit.Queue(alone.path)) == (0, 0, 0, 0)


def test_the_store_grows_and_keeps_an_operators_settings(path, file):
    store = quoit.Queue(path, capacity=16, heap=1 << 16, max_attempts=3)
    site = dramatiq_app.make(path, transient=True)
    for _ in range(100):
        site.note.send(file, "x" * 2000)
    assert (store.qsize(), store.settings.max_attempts, store.list()[0].persistent) == (100, 3, False)


def test_mistakes_are_named(alone, path):
    with pytest.raises(dramatiq.QueueNotFound):
        alone.broker.consume("undeclared")
    with pytest.raises(TypeError, match="no keyword 'url'"):
        quoit.dramatiq.Broker(path, url="redis://")
    with pytest.raises(TypeError, match="did not come from"):
        alone.broker.consume("default").ack(dramatiq.MessageProxy(alone.note.message()))
