"""Ordered groups, de-duplication and fair shares."""

import asyncio
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import quoit
from support import PATIENCE, counts, python

FORMS = {
    "put": lambda q, **headers: q.put(b"body", **headers),
    "put_nowait": lambda q, **headers: q.put_nowait(b"body", **headers),
    "put_async": lambda q, **headers: asyncio.run(q.put_async(b"body", **headers)),
    "put_batch": lambda q, **headers: q.put_batch([b"body"], **headers)[0],
    "a pair": lambda q, **headers: q.put_batch([(b"body", headers)])[0],
    "submit": lambda q, **headers: q.submit(b"body", **headers).id,
    "submit_async": lambda q, **headers: asyncio.run(q.submit_async(b"body", **headers)).id,
}


def duplicates(ids):
    return [isinstance(id, quoit.Duplicate) for id in ids]


@pytest.mark.parametrize("form", FORMS)
def test_every_put_takes_both_keys_and_tells_a_duplicate(q, form):
    first, again = (FORMS[form](q, group="g", dedup="k") for _ in range(2))
    assert (type(first), type(again), again) == (str, quoit.Duplicate, first)
    assert type(FORMS[form](q, key="no dedup")) is str
    [seen, plain], job = q.list(), q.take(0)
    assert (seen.group, seen.dedup, job.group, job.dedup, job.id) == ("g", "k", "g", "k", first)
    assert (plain.group, plain.dedup) == (None, None)


def test_a_duplicate_serves_as_any_id(q):
    first, again = q.put_batch(["a", "b"], dedup="k")
    assert json.dumps({again: again}) == json.dumps({first: first}) and again in {first}
    assert duplicates(pickle.loads(pickle.dumps([first, again]))) == [False, True]
    assert q.remove(again)


def test_the_outputs_of_a_commit_take_both_keys(q):
    first = q.put("input", dedup="k")
    ids = q.take(0).commit([(q, ("left out", {"dedup": "k"})), (q, "one"), (q, "two")], group="g")
    assert ids[0] == first
    assert [(job.body, job.group) for job in q.take_batch(9, 0)] == [(b"one", "g")]


def test_a_group_keeps_its_order_through_a_kill(q, path):
    q.put_batch(["open", ("close", {"priority": 9})], group="a")
    with python("job = q.take(); print(job.body); input()", path) as holder:
        assert holder.stdout.readline() == "b'open'\n"
        q.put("other", group="b")
        assert [seen.waits_for_group for seen in q.list()] == [True, False]
        assert q.get_batch(9, 0) == [b"other"]
        holder.kill()
    assert [q.get(timeout=PATIENCE), q.get(timeout=PATIENCE)] == [b"open", b"close"]


@pytest.mark.parametrize("persistent", [False, None])
def test_of_racing_processes_and_threads_one_is_told_that_it_was_first(q, path, persistent):
    keys, other = [str(key) for key in range(40)], quoit.Queue(path, "other")
    source = f"""
        import json
        print(); input()
        ids = [q.put("", dedup=key, persistent={persistent}) for key in {keys}]
        print(json.dumps([id for id in ids if not isinstance(id, quoit.Duplicate)]))
    """

    def put_all(queue):
        ids = [queue.put("", dedup=key, persistent=persistent) for key in keys]
        return [id for id in ids if not isinstance(id, quoit.Duplicate)]

    with python(source, path) as racer, ThreadPoolExecutor(6) as pool:
        racer.stdout.readline()
        print(file=racer.stdin, flush=True)
        firsts = [id for ids in pool.map(put_all, [q, other] * 3) for id in ids] + json.loads(racer.stdout.readline())
    assert len(firsts) == 80 and sorted(firsts) == sorted(seen.id for seen in q.list() + other.list())


def test_a_batch_tells_its_duplicates_around_a_wait_and_after_full(q):
    q.set(limit=1)
    batch = [(key, {"dedup": key}) for key in "aababcc"]
    taker = threading.Thread(target=q.get)
    taker.start()
    ids = q.put_batch(batch[:5], timeout=PATIENCE)
    taker.join()
    assert duplicates(ids) == [False, True, False, True, True] and ids[3:] == [ids[0], ids[2]]
    with pytest.raises(quoit.Full) as caught:
        q.put_batch(batch, timeout=0)
    assert caught.value.ids == ids and all(duplicates(caught.value.ids))


def test_a_duplicate_submission_gets_the_first_ones_result(q):
    first, again = q.submit("job", dedup="k"), q.submit("job", dedup="k")
    q.take(0).finish("done")
    assert (first.result(0), again.result(0)) == (b"done", b"done")
    with pytest.raises(quoit.ResultLost, match="not kept"):
        q.submit("job", dedup="k").result(0)

    q.set(keep_results=60)
    q.put("job", dedup="kept")
    q.take(0).finish("kept")
    assert asyncio.run(q.submit("job", dedup="kept").result_async(PATIENCE)) == b"kept"


@pytest.mark.parametrize("name", ["group", "dedup"])
def test_a_bad_key_is_refused(q, name):
    for value, error, words in [("", ValueError, "empty"), (7, TypeError, name), ("x" * 1025, quoit.TooLarge, "1024")]:
        with pytest.raises(error, match=words):
            q.put("", **{name: value})
    assert counts(q) == (0, 0, 0, 0)


def test_the_settings_are_given_changed_and_read_back(q, path):
    def settings(queue):
        return queue.settings.fair, queue.settings.dedup_window, queue.settings.keep_results

    made = quoit.Queue(path, "made", fair=True, dedup_window=timedelta(hours=1), keep_results=2.5)
    assert (settings(q), settings(made)) == ((False, 300, None), (True, 3600, 2.5))
    with pytest.raises(quoit.Conflict, match="dedup_window"):
        quoit.Queue(path, "made", dedup_window=1)
    with pytest.raises(ValueError, match="fifo"):
        quoit.Queue(path, "line", fifo=True, fair=True)
    for name in ("fair", "dedup_window"):
        with pytest.raises(TypeError, match=name):
            made.set(**{name: None})
    made.set(fair=False, dedup_window=0, keep_results=None)
    assert settings(made) == (False, 0, None)


def test_a_fair_queue_serves_the_lower_priority_too(memory):
    memory.set(fair=True)
    memory.put_batch([("high", {"priority": 6}), "low"] * 300)
    assert 80 <= [memory.get_nowait() for _ in range(300)].count(b"low") <= 120


def test_the_table_of_keys_is_sized_and_counted(q):
    assert (q.stats().keys, q.stats().keys_used) == (0, 0)
    q.resize(keys=100)
    q.put_batch([("a", {"group": "g"}), ("b", {"dedup": "k"})])
    assert (q.settings.keys, q.stats().keys, q.stats().keys_used) == (100, 100, 2)
    with pytest.raises(ValueError, match="cannot shrink"):
        q.resize(keys=10)
