"""Celery on Quoit, with real workers."""

import contextlib
import itertools
import os
import pickle
import signal
import time
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from celery import Celery, chord, group
from celery.exceptions import ChordError, TaskRevokedError
from celery.exceptions import TimeoutError as ResultTimeout

import celery_app
import quoit
from support import PATIENCE, counts, eventually
from workers import holder, let_go, notes, storm, worker

POOLS = ["prefork", "threads"]


@contextlib.contextmanager
def site_in(folder, options=""):
    path = folder / "celery.quoit"
    with celery_app.make(f"quoit://{path}{options}") as app:
        app.set_current()
        yield SimpleNamespace(app=app, path=path, **{name: task for name, task in app.tasks.items() if "." not in name})


def start(site, pool, concurrency=2, name="one@test"):
    options = [f"--pool={pool}", f"--concurrency={concurrency}", f"--hostname={name}"]
    return worker("celery", "--app=celery_app:app", "--quiet", "worker", *options, QUOIT_URL=site.app.conf.broker_url)


@pytest.fixture
def alone(tmp_path):
    with site_in(tmp_path) as site:
        yield site


@pytest.fixture(scope="module", params=POOLS)
def served(request, tmp_path_factory):
    with site_in(tmp_path_factory.mktemp("celery")) as site, start(site, request.param):
        site.pool = request.param
        assert site.add.delay().get(PATIENCE) == 0
        yield site


@pytest.fixture
def site(served):
    served.app.set_current()
    return served


def test_results_and_failures(site):
    value = {"when": datetime(2030, 1, 2, tzinfo=timezone.utc), "text": "né\n\x1b[2J", "large": "x" * 100_000}
    assert site.echo.apply_async([value], compression="zlib").get(PATIENCE) == value
    failed = site.fail.delay()
    with pytest.raises(KeyError, match="no such thing"):
        failed.get(PATIENCE)
    again = site.app.AsyncResult(failed.id)
    assert again.state == "FAILURE" and "in fail" in again.traceback
    again.forget()
    assert site.app.AsyncResult(failed.id).state == "PENDING"


def test_progress_and_a_late_acknowledgement(site, tmp_path):
    result, seen = site.hold.delay(file := str(tmp_path / "hold")), []
    holder(file)
    assert (result.state, result.info) == ("HOLDING", {"file": file})
    assert counts(quoit.Queue(site.path, "celery"))[2] == 1
    with pytest.raises(ResultTimeout):
        result.get(0.01)
    assert result.get(PATIENCE, on_message=lambda meta: (seen.append(meta["status"]), let_go(file))) is False
    assert seen == ["HOLDING", "SUCCESS"]
    quoit.Queue(site.path, "celery").wait(PATIENCE)


def test_countdown_and_eta(site):
    begun = time.time()
    eta = datetime.now(timezone(timedelta(hours=-7))) + timedelta(seconds=0.3)
    results = [site.now.apply_async(countdown=0.3), site.now.apply_async(eta=eta)]
    assert min(result.get(PATIENCE) for result in results) >= begun + 0.3
    site.now.apply_async(countdown=3600), site.now.apply_async(eta=datetime(9000, 1, 1, tzinfo=timezone.utc))
    assert counts(quoit.Queue(site.path, "celery"))[1] == 2, "they wait in the store, and not in a worker"
    assert site.app.control.purge() == 2


def test_a_task_that_has_expired_is_revoked(site):
    with pytest.raises(TaskRevokedError):
        site.now.apply_async(countdown=0.05, expires=0.01).get(PATIENCE)


def test_retries(site):
    assert site.flaky.delay(2).get(PATIENCE) == 2
    with pytest.raises(OSError, match="not yet"):
        site.flaky.delay(3).get(PATIENCE)


def test_a_rejected_task_comes_again_or_is_a_dead_letter(site):
    site.reject.delay()
    store = quoit.Queue(site.path, "celery")
    eventually(lambda: store.list("dead"))
    assert [(letter.note, letter.delivery_count) for letter in store.list("dead")] == [("rejected", 2)]
    store.remove_all("dead")


def test_chains_groups_and_chords(site):
    add = site.add
    summed = chord([add.s(n, n) for n in range(5)], site.total.s()).delay()
    broken = chord([add.s(1), site.fail.s()], site.total.s()).delay()
    assert (add.s(1, 2) | add.s(3) | add.s(4)).delay().get(PATIENCE) == 10
    with pytest.raises(KeyError):
        (site.fail.s() | add.s(1)).delay().get(PATIENCE)
    many = group(add.s(n) for n in range(50)).delay()
    many.save()
    assert site.app.GroupResult.restore(many.id).get(PATIENCE) == list(range(50))
    assert summed.get(PATIENCE) == 20
    with pytest.raises(ChordError, match="no such thing"):
        broken.get(PATIENCE, follow_parents=False)


def test_topic_and_broadcast_routes(site):
    assert site.add.apply_async([1], exchange="topics", routing_key="news.sport").get(PATIENCE) == 1
    assert site.add.apply_async([2], exchange="everyone", routing_key="any").get(PATIENCE) == 2


def test_remote_control(site, tmp_path):
    control, one = site.app.control, {"destination": ["one@test"], "timeout": PATIENCE}

    def ask(command, **arguments):
        return control.broadcast(command, arguments, reply=True, **one)[0]["one@test"]

    assert control.ping(**one) == [{"one@test": {"ok": "pong"}}]
    held = site.hold.delay(file := str(tmp_path / "hold"))
    holder(file)
    assert [task["id"] for task in ask("active")] == [held.id] and held.id in ask("query_task", ids=[held.id])
    assert "add" in ask("registered") and ask("stats")["broker"]["transport"] == "quoit"
    assert ask("reserved") == ask("scheduled") == [] and "quoit" in ask("report")["ok"]
    assert ask("conf")["task_track_started"] and ask("clock")["clock"]
    if site.pool == "prefork":
        ask("terminate", signal="KILL", task_id=held.id)
        with pytest.raises(TaskRevokedError):
            held.get(PATIENCE)
        assert "ok" in ask("pool_grow")
    let_go(file)

    waiting = site.note.apply_async([tmp_path.joinpath("never").as_posix(), "ran"], queue="extra")
    assert "ok" in ask("revoke", task_id=waiting.id) and waiting.id in ask("revoked")
    assert "ok" in ask("add_consumer", queue="extra")
    assert site.add.apply_async([1], queue="extra").get(PATIENCE) == 1
    assert waiting.state == "REVOKED" and not notes(tmp_path / "never")
    assert "ok" in ask("cancel_consumer", queue="extra")
    assert "extra" not in [queue["name"] for queue in ask("active_queues")]
    assert "ok" in ask("rate_limit", task_name="now", rate_limit="1000/s")
    assert "ok" in ask("time_limit", task_name="now", hard=60)
    assert not [name for name in quoit.Queue(site.path, "celery").queue_names() if "reply" in name]


def test_events(site):
    one, seen = {"destination": ["one@test"], "timeout": PATIENCE, "reply": True}, []
    with site.app.connection() as connection:
        receiver = site.app.events.Receiver(connection, {"*": seen.append}, routing_key="task.#")
        with receiver.consumer_context(wakeup=False) as (listening, _, _):
            site.app.control.enable_events(**one)
            site.add.delay(1)
            while len(seen) < 3:
                listening.drain_events(timeout=PATIENCE)
            site.app.control.disable_events(**one)
    assert [event["type"] for event in seen] == ["task-received", "task-started", "task-succeeded"]


@pytest.mark.parametrize("pool", POOLS)
def test_priorities_and_kills(alone, pool, tmp_path):
    order, file = str(tmp_path / "order"), str(tmp_path / "hold")
    for priority in (3, None, 9, 200, 1):
        alone.note.apply_async([order, priority], priority=priority)
    result = alone.hold.delay(file)
    tasks = quoit.Queue(alone.path, "celery")

    with start(alone, pool, 1) as first:
        tries, pid = 1, holder(file)
        assert notes(order) == ["9", "200", "3", "1", "None"]
        if pool == "prefork":
            os.kill(pid, signal.SIGKILL)
            holder(file, tries := 2)
        first.kill()
        eventually(lambda: counts(tasks) == (1, 0, 0, 0))

    # Its mailbox goes too, so the next worker of that name does not obey this.
    alone.app.control.shutdown()
    assert not [name for name in tasks.queue_names() if name.endswith("pidbox")]

    with start(alone, pool, 1) as second:
        holder(file, tries + 1)
        # A worker that is stopped finishes its task and acknowledges it.
        second.terminate() if pool == "threads" else alone.app.control.shutdown()
        let_go(file)
        assert result.get(PATIENCE) is True and second.wait(PATIENCE) == 0
    assert counts(tasks) == (0, 0, 0, 0) and len(notes(file)) == tries + 1
    assert not [name for name in tasks.queue_names() if name.endswith("pidbox") or name.startswith("bcast")]


@pytest.mark.skipif(not os.environ.get("QUOIT_LONG"), reason="it runs with QUOIT_LONG=1")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("pool", POOLS)
def test_no_task_is_lost_in_a_storm_of_kills(alone, pool):
    results = group(alone.sure.s(number) for number in range(300)).delay()
    tasks, names = quoit.Queue(alone.path, "celery"), map("w{}@test".format, itertools.count())
    kills = storm(
        lambda: start(alone, pool, name=next(names)), lambda: counts(tasks)[2], lambda: not any(counts(tasks))
    )
    assert kills > 2 and tasks.stats().failed and results.get(0) == list(range(300))


def test_the_store_grows_for_tasks_and_results(tmp_path):
    quoit.Queue(tmp_path / "celery.quoit", capacity=16, heap=1 << 16).close()
    with site_in(tmp_path, "?transient=true") as site:
        for number in range(100):
            site.app.backend.mark_as_done(site.echo.delay("x" * 2000).id, number)
        assert quoit.Queue(site.path, "celery").qsize() == quoit.Queue(site.path, "celery.results").qsize() == 100
        assert not any(quoit.Queue(site.path, name).list()[0].persistent for name in ("celery", "celery.results"))


def test_a_task_and_its_outcome_wait_for_the_disk(alone):
    result, backend = alone.add.delay(), alone.app.backend
    tasks, results = quoit.Queue(alone.path, "celery"), quoit.Queue(alone.path, "celery.results", dedup_window=0)
    if not tasks.settings.durable:
        pytest.skip("the temporary directory is not on a disk")
    alone.add.apply_async(delivery_mode="transient")
    backend.mark_as_done(result.id, 0), backend.mark_as_started("other")
    assert [message.persistent for message in tasks.list() + results.list()] == [True, False] * 2


def test_a_late_state_does_not_replace_a_success(alone, monkeypatch):
    backend = alone.app.backend
    backend.mark_as_started("raced"), backend.mark_as_done("raced", 7)
    with monkeypatch.context() as patch:
        # It looked just before the success was stored.
        patch.setattr(backend, "_get_task_meta_for", lambda _: {"status": "STARTED"})
        backend.mark_as_retry("raced", OSError())
    assert alone.app.AsyncResult("raced").get(0) == 7


def test_results_expire(alone):
    alone.app.conf.result_expires = timedelta(seconds=0.05)
    backend = pickle.loads(pickle.dumps(alone.app.backend))
    backend.mark_as_done("old", 1)
    eventually(lambda: not backend.task_result_exists("old"))
    backend.expires = None
    backend.mark_as_done("old", 2)
    assert alone.app.AsyncResult("old").result == 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("quoit://jobs.quoit", "absolute path"),
        ("quoit:///", "absolute path"),
        ("quoit:///tmp/x?speed=1", "the options are"),
        ("quoit:///tmp/x?transient=maybe", "must be true or false"),
        ("quoit:///tmp/x?mode=9", "octal"),
    ],
)
def test_a_bad_url_is_explained(url, cause):
    app = Celery(broker=url, backend=url, set_as_current=False)
    for use in (lambda: app.backend, lambda: app.connection().connect()):
        with pytest.raises(ValueError, match=cause):
            use()
