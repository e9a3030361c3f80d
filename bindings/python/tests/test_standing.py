"""Asking by id, and progress texts."""

import asyncio
import threading

import pytest

import quoit
from quoit import Standing
from support import PATIENCE, eventually, python


def test_a_job_is_followed_from_another_process_and_queue(q, path):
    q.set(keep_results=60)
    id, other = q.put("6 * 7"), quoit.Queue(path, "other")
    assert other.standing(id) == Standing(state="waiting")
    with pytest.raises(quoit.TimedOut):
        other.result(id, timeout=0.01)
    with python("job = q.take(); job.progress('half way'); print(); input(); job.finish('42')", path) as worker:
        worker.stdout.readline()
        assert other.standing(id) == Standing(state="running", progress="half way")
        assert [seen.progress for seen in q.list("in-flight")] == ["half way"]
        # This thread runs only if the wait releases the GIL.
        threading.Timer(0.05, lambda: print(file=worker.stdin, flush=True)).start()
        assert other.result(id, PATIENCE) == b"42"
    assert other.standing(id) == Standing(state="finished", result=b"42")
    with python("print(q.result(sys.argv[2], 0))", path, id) as asker:
        assert asker.stdout.read() == "b'42'\n"
    assert q.stats().results == 1


def test_the_ends_are_told_apart(q):
    forgotten = q.put("forgotten")
    q.get()
    assert q.standing(forgotten) == Standing(state="unknown")
    with pytest.raises(quoit.Unknown, match=forgotten):
        q.result(forgotten)
    with pytest.raises(ValueError, match="nonsense"):
        q.standing("nonsense")

    q.set(keep_results=60)
    plain, dead, lost, removed, expired = q.put_batch(["", "", "", "", ("", {"ttl": 0.2})])
    q.get()
    q.take(0).dead_letter("no such file")
    with pytest.raises(quoit.TooLarge):
        q.take(0).finish(bytes(2 << 20))
    q.remove(removed)
    eventually(lambda: q.standing(expired) == Standing(state="expired"))
    assert q.standing(plain) == Standing(state="finished", result=b"")
    assert q.standing(dead) == Standing(state="dead", reason="rejected", note="no such file")
    assert q.standing(lost) == Standing(state="finished", reason="result-lost")
    assert q.standing(removed) == Standing(state="removed")
    for id, reason in [(dead, "rejected"), (lost, "result-lost"), (removed, "removed"), (expired, "expired")]:
        with pytest.raises(quoit.Failed) as caught:
            q.result(id, 0)
        assert caught.value.reason == reason


def test_a_result_is_awaited_with_no_setting_and_leaves_nothing_behind(q, path):
    async def main():
        id = q.put("job")
        with pytest.raises(quoit.TimedOut):
            await q.result_async(id, 0.01)
        cancelled, waiting = (asyncio.create_task(q.result_async(id, PATIENCE)) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        with python("q.take().finish('done')", path):
            assert await waiting == b"done"
        with pytest.raises(quoit.Unknown):
            await q.result_async(id)

    asyncio.run(main())
    assert q.stats().slots_used == 0


def test_a_progress_text_is_replaced_cut_and_cleared(q):
    id, job = q.put("job"), q.take(0)
    for text, shown in [(None, None), ("é" * 200, "é" * 128), (None, "é" * 128), ("", None), ("last", "last")]:
        job.progress(text)
        assert q.standing(id) == Standing(state="running", progress=shown)
    with pytest.raises(TypeError, match="text must be str"):
        job.progress(50)
    job.release()
    assert q.list()[0].progress is None
    with pytest.raises(quoit.Lost):
        job.progress("late")
