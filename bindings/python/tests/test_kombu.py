"""The transport under Celery, through kombu's own interface; and the table that keeps results."""

import os
import stat
import threading
from urllib.parse import quote

import pytest
from kombu import Connection, Exchange, Queue
from kombu.exceptions import ChannelError

import quoit
import quoit.celery
from quoit._growing import Queues
from quoit._table import Table
from support import PATIENCE, counts, eventually, python


@pytest.fixture
def url(path):
    return f"quoit://{path}?transient=true"


@pytest.fixture
def connection(url):
    with Connection(url) as connection:
        yield connection


def send(connection, queue, *bodies, **options):
    for body in bodies:
        connection.Producer().publish(body, routing_key=queue, **options)


def drain(queue):
    return [message.payload for message in iter(lambda: queue.get(no_ack=True), None)]


def test_a_body_and_its_headers_come_back_as_they_were(connection):
    body = b"\n\x00\xff" * 3
    send(connection, "q", body, content_type="application/data", headers={"text": "a\nb\ud800"}, correlation_id="7")
    message = Queue("q")(connection).get(no_ack=True)
    assert (message.body, message.headers, message.properties["correlation_id"]) == (body, {"text": "a\nb\ud800"}, "7")


def test_bindings_are_shared_among_connections(connection, url):
    topics, queues = Exchange("topics", "topic"), {}
    with Connection(url) as other:
        # The publisher has seen the routes before they change.
        send(other, "a.b", "nobody's", exchange="topics")
        for name, exchange, key in [("a", topics, "a.*"), ("all", topics, "#"), ("direct", Exchange("d"), "a.b")]:
            queues[name] = Queue(name, exchange, key)(connection)
            queues[name].declare()
        for key in ("a.b", "a.b.c"):
            send(other, key, key, exchange="topics"), send(other, key, key, exchange="d")
        queues["all"].unbind_from(topics, "#")
        send(other, "z", "z", exchange="topics")
    assert [drain(queue) for queue in queues.values()] == [["a.b"], ["a.b", "a.b.c"], ["a.b"]]


def test_prefetch_is_kept_and_queues_take_turns(connection, path):
    send(connection, "a", "a1", "a2", "a3"), send(connection, "b", "b1", "b2")
    got = []
    with connection.Consumer([Queue("a"), Queue("b")], on_message=got.append, prefetch_count=3):
        with pytest.raises(TimeoutError):
            while True:
                connection.drain_events(timeout=0)
        assert [message.payload for message in got] == ["a1", "b1", "a2"]
        threading.Timer(0.02, got[1].ack, [True]).start()
        connection.drain_events(timeout=PATIENCE)
    connection.close()
    assert [counts(quoit.Queue(path, name)) for name in "ab"] == [(2, 0, 0, 0), (1, 0, 0, 0)]


def test_zero_can_be_the_highest_priority(url):
    with Connection(f"{url}&zero_first=true") as connection:
        for priority in (5, 9, 0):
            send(connection, "q", priority, priority=priority)
        assert drain(Queue("q")(connection)) == [0, 5, 9]


def test_an_exclusive_queue_ends_with_its_last_owner(connection, url, path):
    source = f"""
        import kombu, quoit.celery
        connection = kombu.Connection({url!r})
        for name in ("theirs", "both"):
            kombu.Queue(name, kombu.Exchange("all", "fanout"), exclusive=True)(connection).declare()
        print("there", input())
    """
    both, store = Queue("both", Exchange("all", "fanout"), exclusive=True)(connection), quoit.Queue(path)
    both.declare()
    with python(source, path) as child:
        eventually(lambda: len(connection.default_channel.get_table("all")) == 2)
        send(connection, "", "first", exchange="all")
        assert quoit.Queue(path, "theirs").qsize() == 1
        child.kill()
    eventually(lambda: send(connection, "", "later", exchange="all") or "theirs" not in store.queue_names())
    assert drain(both)[:2] == ["first", "later"]
    connection.close()
    assert "both" not in store.queue_names() and not any(one.body for one in quoit.Queue(path, "kombu.routes").list())


def test_a_queues_message_ttl_is_kept(connection, path):
    Queue("q", Exchange("e"), "q", message_ttl=3600)(connection).declare()
    send(connection, "q", "brief", exchange="e")
    assert quoit.Queue(path, "q").list()[0].expires_at is not None


def test_a_reply_does_not_bring_a_queue_back(connection):
    send(connection, "gone", "reply", delivery_mode="transient")
    with pytest.raises(ChannelError, match="NOT_FOUND"):
        Queue("gone")(connection).queue_declare(passive=True)


def test_long_names_stay_apart(connection):
    names = ["é" * 40 + end for end in "ab"]
    for name in names:
        send(connection, name, name)
    assert [drain(Queue(name)(connection)) for name in names] == [[name] for name in names]


def test_a_strangers_message_becomes_a_dead_letter(connection, path):
    plain = quoit.Queue(path, "q")
    plain.put_batch([b"\xff", b"[1, 2, 3, 4]"], priority=9), send(connection, "q", "ours")
    assert drain(Queue("q")(connection)) == ["ours"]
    assert [letter.note[:19] for letter in plain.list("dead")] == ["not a kombu message"] * 2


def test_a_consumer_outlasts_its_queues_closing_and_deletion(connection, path):
    with connection.SimpleQueue("q") as simple:
        simple.put(1), simple.get(timeout=PATIENCE).ack()
        quoit.Queue(path, "q").close_queue()
        with pytest.raises(simple.Empty):
            simple.get(timeout=0.01)
        quoit.Queue(path, "q").delete()
        threading.Timer(0.05, send, [connection.clone(), "q", 2]).start()
        assert simple.get(timeout=PATIENCE).payload == 2


def test_a_deleted_file_is_a_lost_connection(connection, path):
    mailbox = Queue("mailbox", Exchange("all", "fanout"), exclusive=True)(connection)
    mailbox.declare()
    with connection.SimpleQueue("q") as simple:
        os.unlink(path)
        with pytest.raises(connection.connection_errors):
            simple.get(timeout=PATIENCE)
    send(connection, "q", "again")
    assert quoit.Queue(path, "q", create=False).qsize() == 1
    mailbox.declare(), send(connection, "", "hello", exchange="all")
    assert drain(mailbox) == ["hello"]


def test_the_url_gives_the_files_mode_and_size(tmp_path):
    path = tmp_path / "a b?.quoit"
    with Connection(f"quoit://{quote(str(path))}?mode=660&max_size=1000000000") as connection:
        send(connection, "q", 1)
    assert (stat.S_IMODE(path.stat().st_mode), quoit.Queue(path, "q").settings.max_size) == (0o660, 10**9)


def test_a_value_is_never_missing_while_it_is_replaced_or_its_writer_is_killed(memory):
    table = Table(Queues(memory.path), "table")
    table.set("key", b"0", None, None)
    source = """
        import itertools
        from quoit._growing import Queues
        from quoit._table import Table
        table = Table(Queues(q.path), "table")
        for number in itertools.count(1):
            table.set("key", str(number), None, None)
    """
    with python(source, memory.path) as writer:
        try:
            eventually(lambda: table.get("key") != b"0")
            while int(table.get("key")) < 1000:
                pass
        finally:
            writer.kill()
    assert int(table.get("key")) >= 1000
    table.set("key", b"last", None, None)
    assert table.get("key") == b"last"
    table.delete("key")
    assert table.get("key") is None
