"""Publishing and subscribing."""

import asyncio
import datetime
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import quoit
from support import PATIENCE, eventually, falls_quiet, is_readable, python


def bodies(records):
    return [record.body for record in records]


def committed(topic, name):
    return topic.stats().subscribers[name].offset


def fill(topic):
    with pytest.raises(quoit.Full, match=r'topic "ticks" is full: subscriber .* behind') as caught:
        topic.publish_batch([bytes(100)] * 1000, 0)
    return caught.value.offsets


def test_every_subscriber_gets_every_record(topic):
    before = time.time() * 1000
    assert topic.publish(b"a") == 0
    assert topic.publish_batch(["b", bytearray(b"c")]) == [1, 2]
    for subscriber in (topic.subscriber("risk"), topic.subscriber("audit", idle="spin"), topic.reader(idle="yield")):
        first = subscriber.read()
        assert (first.body, first.offset, first.missed, bytes(first.view())) == (b"a", 0, 0, b"a")
        assert before - 1000 <= first.timestamp <= time.time() * 1000
        assert bodies(subscriber.read_batch(9)) == [b"b", b"c"]
        assert subscriber.offset == 3
        with pytest.raises(quoit.Empty):
            subscriber.read(0.01)


def test_a_named_subscriber_resumes_where_it_committed(topic):
    topic.publish_batch(["a", "b", "c", "d"])
    with topic.subscriber("risk") as subscriber:
        assert bodies([subscriber.read(), subscriber.read()]) == [b"a", b"b"]
        assert topic.stats().subscribers == {"risk": quoit.SubscriberStats(offset=1, lag=3, pid=os.getpid())}
    with topic.subscriber("risk", manual_commit=True) as subscriber:
        assert bodies(subscriber.records(0)) == [b"b", b"c", b"d"]
        assert committed(topic, "risk") == 1
        with pytest.raises(ValueError, match="having read up to 4"):
            subscriber.commit(5)
        subscriber.commit(3)
    with topic.subscriber("risk") as subscriber:
        assert subscriber.read().body == b"d"
        subscriber.commit()
    assert topic.stats().subscribers == {"risk": quoit.SubscriberStats(offset=4, lag=0, pid=None)}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("again", ["loop", "read", "batch", "async", "reopen"])
def test_a_loop_that_raises_loses_nothing(topic, again, copy):
    topic.publish_batch(["a", "b", "c"])
    subscriber = topic.subscriber("risk", copy=copy)
    with pytest.raises(ZeroDivisionError):
        for record in subscriber:
            _ = 1 / (record.body != b"b")
    subscriber.commit(1)
    assert committed(topic, "risk") == 1
    if again == "reopen":
        subscriber.close()
        subscriber = topic.subscriber("risk")
    forms = {
        "read": subscriber.read,
        "batch": lambda: subscriber.read_batch(9)[0],
        "async": lambda: asyncio.run(subscriber.read_async()),
    }
    assert forms.get(again, lambda: next(iter(subscriber)))().body == b"b"
    assert committed(topic, "risk") == 1


def test_a_loop_that_is_left_can_commit_its_record(topic):
    topic.publish_batch(["a", "b", "c"])
    subscriber, reader = topic.subscriber("risk"), topic.reader()
    assert bodies([next(iter(subscriber)), next(iter(subscriber))]) == [b"a", b"a"]
    subscriber.commit()
    assert bodies(subscriber.records(0)) == [b"b", b"c"]
    assert committed(topic, "risk") == 3
    assert bodies([next(iter(reader)), next(iter(reader))]) == [b"a", b"b"]


def test_a_killed_loop_resumes_at_its_record(topic):
    topic.publish_batch(["a", "b", "c"])
    source = """
        for record in quoit.Topic(q.path, "ticks").subscriber("risk"):
            if record.body == b"b":
                print("at b")
                input()
    """
    with python(source, topic.path) as program:
        assert program.stdout.readline() == "at b\n"
        with pytest.raises(quoit.SubscriberInUse, match=str(program.pid)):
            topic.delete_subscriber("risk")
        program.kill()
    assert bodies(topic.subscriber("risk").records(0)) == [b"b", b"c"]


def test_an_interrupted_read_loses_nothing(topic):
    subscriber = topic.subscriber("risk")

    def interrupt(*_):
        raise KeyboardInterrupt

    def disturb():
        # The reader is asleep, and the record wakes it with the signal still to be handled.
        time.sleep(0.01)
        signal.raise_signal(signal.SIGUSR1)
        topic.publish(b"a")

    earlier, thread = signal.signal(signal.SIGUSR1, interrupt), threading.Thread(target=disturb)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.start()
            subscriber.read(PATIENCE)
    finally:
        thread.join()
        signal.signal(signal.SIGUSR1, earlier)
    subscriber.commit()
    assert (committed(topic, "risk"), subscriber.offset, subscriber.read(0).body) == (0, 0, b"a")


def test_seeking(topic):
    for offset, body in enumerate("abc"):
        topic.import_record(offset, 1_700_000_000_000 + 1000 * offset, body)
    subscriber = topic.subscriber("risk")
    next(iter(subscriber))
    assert [subscriber.seek(to) for to in ("end", "start", 1)] == [3, 0, 1]
    assert (subscriber.read().body, committed(topic, "risk")) == (b"b", 1)
    assert subscriber.seek_time(1_700_000_001_500) == 2
    assert subscriber.seek_time(datetime.datetime.fromtimestamp(1_700_000_001)) == 1
    with pytest.raises(quoit.NoSuchOffset, match="offset 9"):
        subscriber.seek(9)
    assert subscriber.read().timestamp == 1_700_000_001_000


def test_copying_a_topic(topic):
    topic.publish_batch(["a", "b", "c"])
    copy = quoit.Topic(topic.path, "copy", size=topic.size_of_copy(3), first_offset=1)
    for record in topic.reader().read_batch(9)[1:]:
        copy.import_record(record.offset, record.timestamp, record.body)
    copy.import_subscriber("risk", 2)
    assert bodies(copy.subscriber("risk").records(0)) == [b"c"]


def test_publishers_wait_for_a_subscriber_until_it_is_deleted(topic):
    topic.subscriber("gone").close()
    offsets = fill(topic)
    assert offsets and offsets == list(range(topic.stats().next_offset))
    for call in (lambda: topic.publish(bytes(100), 0.01), lambda: topic.reserve(100, 0.01)):
        with pytest.raises(quoit.Full):
            call()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(topic.publish, bytes(100))
        assert [topic.delete_subscriber("gone"), topic.delete_subscriber("gone")] == [True, False]
        assert waiting.result(PATIENCE) == len(offsets)


def test_an_overtaken_subscriber_is_told_what_it_missed(memory):
    topic = quoit.Topic(memory.path, "lossy", size=4096, when_full="drop-oldest", first_offset=7)
    subscriber = topic.subscriber("slow", copy=False)
    topic.publish_batch([bytes(100)] * 200, 0)
    record = subscriber.read()
    assert record.offset == topic.stats().first_offset == 7 + record.missed > 7
    assert record.view() == bytes(100)
    assert (topic.when_full, topic.size, topic.max_record) == ("drop-oldest", 4096, 512)


@pytest.mark.parametrize("place", ["memory", "q"])
def test_threads_publish_through_a_small_topic_in_their_own_order(place, request):
    topic = quoit.Topic(request.getfixturevalue(place).path, "ticks", size=4096)
    subscriber = topic.subscriber("all")

    def publish(thread):
        messages = [f"{thread} {number:100}" for number in range(30)]
        for message in messages[:10]:
            topic.publish(message)
        for message in messages[10:20]:
            with topic.reserve(len(message)) as room:
                room.view()[:] = message.encode()
        topic.publish_batch(messages[20:])

    with ThreadPoolExecutor(3) as pool:
        done = pool.map(publish, range(3))
        got = [tuple(map(int, subscriber.read(PATIENCE).body.split())) for _ in range(90)]
        list(done)
    assert sorted(got, key=lambda pair: pair[0]) == [(thread, number) for thread in range(3) for number in range(30)]


def test_descriptors(topic):
    subscriber = topic.subscriber("risk")
    assert is_readable(subscriber) and is_readable(topic)
    falls_quiet(subscriber, lambda: subscriber.read(0), quoit.Empty)
    count = len(fill(topic))
    assert is_readable(subscriber, PATIENCE)
    falls_quiet(topic, lambda: topic.publish(bytes(100), 0), quoit.Full)
    assert len(list(subscriber.records(0))) == count
    assert is_readable(topic, PATIENCE) and topic.publish(bytes(100), 0) == count


@pytest.mark.parametrize("place", ["memory", "q"])
def test_asyncio(place, request):
    topic = quoit.Topic(request.getfixturevalue(place).path, "ticks", size=4096)
    subscriber = topic.subscriber("risk")

    async def publish():
        return [await topic.publish_async(f"{number:100}") for number in range(60)]

    async def main():
        cancelled = asyncio.create_task(subscriber.read_async())
        await asyncio.sleep(0)
        cancelled.cancel()
        publisher, got = asyncio.create_task(publish()), []
        async for record in subscriber:
            if int(record.body) == 50:
                break
            got.append(int(record.body))
        while len(got) < 60:
            got += [int(record.body) for record in await subscriber.read_batch_async(4)]
        assert got == await publisher == list(range(60))
        assert [record async for record in subscriber.records_async(0.01)] == []

        fill(topic)
        with pytest.raises(quoit.Full) as caught:
            await topic.publish_async(bytes(100), 0.01)
        assert caught.value.offsets == []

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_closing_and_deleting_end_waits(topic):
    first, second, third = topic.subscriber("first"), topic.subscriber("second"), topic.reader()
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(first.read), pool.submit(asyncio.run, second.read_async()), pool.submit(third.read)]
        eventually(lambda: all(wait.running() for wait in waits))
        time.sleep(0.02)
        first.close()
        second.close()
        assert [type(wait.exception(PATIENCE)) for wait in waits[:2]] == [quoit.Closed] * 2
        assert [one.pid for one in topic.stats().subscribers.values()] == [None, None]
        topic.delete()
        assert isinstance(waits[2].exception(PATIENCE), quoit.Deleted)
    with pytest.raises(quoit.Deleted):
        topic.publish(b"")
    assert topic.topic_names() == []
    topic.close()
    with pytest.raises(quoit.Closed):
        topic.publish(b"")


def test_a_topic_goes_to_other_processes_and_a_subscriber_does_not(topic):
    assert pickle.loads(pickle.dumps(topic)).publish(b"pickled") == 0
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(topic.reader())
    source = """
        import os
        topic = quoit.Topic(q.path, "ticks")
        subscriber = topic.subscriber("risk")
        topic.publish(b"parent")
        if not os.fork():
            try:
                subscriber.read(0)
            except quoit.Forked:
                topic.publish(b"child")
            sys.exit()
        os.wait()
        print(*(record.body.decode() for record in subscriber.records(0)))
    """
    with python(source, topic.path) as program:
        assert program.stdout.read() == "pickled parent child\n"


def test_a_backup_can_be_read_without_writing(topic, tmp_path):
    topic.publish(b"a")
    topic.sync()
    topic.backup(tmp_path / "copy")
    with quoit.Topic(tmp_path / "copy", "ticks", read_only=True) as copy:
        assert bodies(copy.reader().records(0.01)) == [b"a"]
        for call in (lambda: copy.publish(b""), lambda: copy.subscriber("risk"), copy.reader().fileno):
            with pytest.raises(quoit.ReadOnly):
                call()


def test_bad_input(topic, memory):
    held = topic.subscriber("held")
    assert memory.topic_names() == ["ticks"]
    for call, error, words in [
        (lambda: quoit.Topic(topic.path, "other", create=False), quoit.NoSuchTopic, '"ticks"'),
        (lambda: quoit.Topic(topic.path + "2", "ticks", create=False), quoit.NotFound, "no store"),
        (lambda: quoit.Topic(topic.path, "ticks", size=8192), ValueError, "cannot be changed"),
        (lambda: quoit.Topic(topic.path, "tiny", size=1), ValueError, "at least 4096"),
        (lambda: quoit.Topic(topic.path, "ticks", when_full="never"), ValueError, "when_full"),
        (lambda: topic.publish(bytes(513)), quoit.TooLarge, "the limit is 512"),
        (lambda: topic.reserve(513), quoit.TooLarge, "the limit is 512"),
        (lambda: topic.publish(1), TypeError, "bytes-like"),
        (lambda: topic.publish_batch("abc"), TypeError, "an iterable"),
        (lambda: topic.subscriber(None), TypeError, "reader"),
        (lambda: topic.subscriber(""), ValueError, "empty"),
        (lambda: topic.subscriber("held"), quoit.SubscriberInUse, "held"),
        (lambda: topic.reader(idle="nap"), ValueError, "idle"),
        (lambda: held.seek("middle"), ValueError, "middle"),
        (lambda: held.seek(-1), ValueError, "out of range"),
        (lambda: held.read_batch(0), ValueError, "limit"),
        (lambda: held.read(-1), ValueError, "timeout"),
    ]:
        with pytest.raises(error, match=words):
            call()
