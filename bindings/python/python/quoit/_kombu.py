"""The kombu transport. A message stays in flight in the store until it is acknowledged."""

# mypy: allow-untyped-calls

from __future__ import annotations

import itertools
import json
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from kombu.message import Message
from kombu.transport import base, virtual
from kombu.utils.json import JSONEncoder, object_hook

from ._address import Address
from ._errors import Deleted, Empty, Forked, Full, Lost, Replaced
from ._inbox import Inbox, wait_for_any
from ._queue import Queue
from ._quoit import VERSION, Delivery
from ._routes import Binding, Routes

_T = TypeVar("_T")

logger = logging.getLogger("quoit.celery")

# A kill counts as a failure of every task that the worker had fetched, so no number of them makes a dead letter.
_DURABLE = {"max_attempts": "unlimited", "keep_dead": 7 * 86400}
_TRANSIENT = {**_DURABLE, "transient": True}
# AMQP's delivery mode for a message that need not reach the disk.
_TRANSIENT_MODE = 1
# A worker holds a task for whatever is left after this many seconds.
_LONGEST_DELAY = 365 * 86400
# Seconds between two looks of `drain_events` at a consumer that has all it may fetch. Another thread may acknowledge.
_FULL_NAP = 0.005
# The most messages that one turn of a worker's event loop delivers.
_BURST = 16

_to_json = JSONEncoder(separators=(",", ":")).encode
_from_json = json.JSONDecoder(object_hook=object_hook).decode


def _encode(message: dict[str, Any]) -> bytes:
    """A line of JSON, and then the body as it is."""
    head = [message["content-type"], message["content-encoding"], message["headers"], message["properties"]]
    body = message["body"]
    return b"\n".join((_to_json(head).encode(), body.encode() if isinstance(body, str) else body))


def _delay(headers: dict[str, Any]) -> float | None:
    """Seconds until a task's ETA. One with no time zone is left to the worker, which knows what that means."""
    if eta := headers.get("eta"):
        with suppress(TypeError, ValueError, OverflowError):
            if (moment := datetime.fromisoformat(eta)).tzinfo:
                return min(moment.timestamp() - time.time(), _LONGEST_DELAY)
    return None


class QoS:
    """A channel's messages that are yet to be acknowledged, by their tags."""

    def __init__(self, channel: Channel) -> None:
        self.prefetch_count = 0
        self.held: dict[int, Delivery] = {}

    def can_consume(self) -> bool:
        return not self.prefetch_count or len(self.held) < self.prefetch_count

    def _settle(self, tag: int, verb: Callable[[Delivery], None]) -> None:
        if (job := self.held.pop(tag, None)) is not None:
            try:
                verb(job)
            except (Lost, Forked):
                # It was removed or its lease ended; or this is a child, which leaves its parent's messages alone.
                return

    def ack(self, tag: int) -> None:
        self._settle(tag, Delivery.finish)

    def reject(self, tag: int, requeue: bool = False) -> None:
        self._settle(tag, Delivery.requeue_silent if requeue else lambda job: job.dead_letter("rejected"))

    def restore_unacked_once(self) -> None:
        for tag in list(self.held):
            self._settle(tag, Delivery.release)

    restore_unacked = restore_unacked_once


class _Subscription:
    """A consumer of one queue."""

    def __init__(self, channel: Channel, name: str, no_ack: bool, callback: Callable[[Message], object]) -> None:
        self.channel, self.name, self.no_ack, self.callback = channel, name, no_ack, callback
        self.inbox = channel.use(name, Inbox)
        # Whether its queue was empty, and its descriptor has not been readable since.
        self.is_dry = False
        self.is_watched = False

    def has_room(self) -> bool:
        return self.no_ack or self.channel.qos.can_consume()


class Channel(virtual.Channel):
    QoS = QoS  # type: ignore[assignment]
    supports_fanout = True

    def __init__(self, connection: Transport, **options: Any) -> None:
        super().__init__(connection, **options)
        self._address, self._queues, self._routes = connection.address, connection.queues, connection.routes
        self._declared = connection.declared
        self._subscriptions: dict[str, _Subscription] = {}
        self._tags = itertools.count(1)

    def _settings(self, name: str) -> dict[str, Any]:
        return _DURABLE if self._declared.get(name, {}).get("durable", True) else _TRANSIENT

    def use(self, name: str, work: Callable[[Queue], _T]) -> _T:
        """Runs `work` on a queue, which is made if it is missing."""
        return self._queues.use(name, self._settings(name), work)

    # Queues and exchanges

    def prepare_queue_arguments(self, arguments: dict[str, Any], **options: Any) -> Any:
        return base.to_rabbitmq_queue_arguments(arguments, **options)

    def _has_queue(self, queue: str, **options: Any) -> bool:
        return self._queues.use_if_there(queue, Queue.qsize) is not None

    def _new_queue(self, queue: str, **options: Any) -> None:
        self._declared.setdefault(queue, {}).update(options)
        if options.get("exclusive"):
            self._routes.own(queue)
        self.use(queue, Queue.qsize)

    def _size(self, queue: str) -> int:
        return self._queues.use_if_there(queue, Queue.qsize) or 0

    def _purge(self, queue: str) -> int:
        return (
            self._queues.use_if_there(queue, lambda found: found.remove_all("delayed") + found.remove_all("ready")) or 0
        )

    def queue_delete(self, queue: str, if_unused: bool = False, if_empty: bool = False, **options: Any) -> None:
        if not (if_empty and self._size(queue)):
            self._routes.delete(queue)
            self._declared.pop(queue, None)

    def queue_bind(
        self, queue: str, exchange: str | None = None, routing_key: str = "", arguments: Any = None, **options: Any
    ) -> None:
        exchange, key = exchange or "amq.direct", routing_key or ""
        kind = self.typeof(exchange)
        pattern = "" if kind.type == "fanout" else kind.prepare_bind(queue, exchange, key, arguments)[1]
        millis = (self._declared.get(queue, {}).get("arguments") or {}).get("x-message-ttl")
        self._routes.add(Binding(queue, exchange, key, pattern, millis / 1000 if millis else None))

    def queue_unbind(
        self, queue: str, exchange: str | None = None, routing_key: str = "", arguments: Any = None, **options: Any
    ) -> None:
        self._routes.unbind(lambda binding: binding[:3] == (queue, exchange or "amq.direct", routing_key or ""))

    def exchange_delete(self, exchange: str, if_unused: bool = False, nowait: bool = False) -> None:
        self._routes.unbind(lambda binding: binding.exchange == exchange)
        self.state.exchanges.pop(exchange, None)

    def get_table(self, exchange: str) -> list[tuple[str, str | None, str]]:
        return [(one.key, one.pattern, one.queue) for one in self._routes.bindings() if one.exchange == exchange]

    # Publishing

    def basic_publish(
        self, message: dict[str, Any], exchange: str, routing_key: str, timeout: float | None = None, **options: Any
    ) -> None:
        properties = message["properties"]
        properties["delivery_info"].update(exchange=exchange, routing_key=routing_key)
        is_transient = properties.get("delivery_mode") == _TRANSIENT_MODE
        body, delay = _encode(message), _delay(message["headers"])
        priority = 1 + self._get_message_priority(message, reverse=self._address.zero_first)
        persistent = False if is_transient or self._address.transient else None

        def put(queue: Queue, ttl: float | None = None, timeout: float | None = timeout) -> str:
            return queue.put(body, True, timeout, priority=priority, persistent=persistent, delay=delay, ttl=ttl)

        if exchange:
            for name, ttl in self._routes.targets(exchange, routing_key or "").items():
                stay = ttl and ttl + max(delay or 0, 0)
                if self._routes.is_owned(name):
                    # A worker sends events and replies from its main loop, which must go on taking tasks.
                    with suppress(Full):
                        self._queues.use_if_there(name, partial(put, ttl=stay, timeout=0))
                else:
                    self.use(name, partial(put, ttl=stay))
        elif is_transient and routing_key not in self._declared:
            # A reply must not bring back the queue of a client that has gone.
            self._queues.use_if_there(routing_key, put)
        else:
            self.use(routing_key, put)

    # Consuming

    def receive(self, job: Delivery, no_ack: bool) -> Message | None:
        """The message in a delivery. If there is none, that becomes a dead letter."""
        tag = next(self._tags)
        try:
            head, _, body = job.body.partition(b"\n")
            content_type, encoding, headers, properties = _from_json(head.decode())
            info = properties["delivery_info"]
            info["redelivered"] = job.delivery_count > 1
            message = Message(body, tag, content_type, encoding, info, properties, headers, channel=self)
        except Exception as error:
            logger.error("Message %s in queue %r is not kombu's: %r", job.id, job.destination, error)
            with suppress(Lost):
                job.dead_letter(f"not a kombu message: {error!r}")
            return None
        self.qos.held[tag] = job
        if no_ack:
            self.qos.ack(tag)
        return message

    def message_to_python(self, raw_message: Message) -> Message:
        return raw_message

    def basic_get(self, queue: str, no_ack: bool = False, **options: Any) -> Message | None:
        with suppress(Empty):
            while (job := self._queues.use_if_there(queue, lambda found: found.take(0))) is not None:
                if message := self.receive(job, no_ack):
                    return message
        return None

    def basic_consume(
        self, queue: str, no_ack: bool, callback: Callable[[Message], object], consumer_tag: str, **options: Any
    ) -> None:
        declared = self._declared.get(queue, {})
        if declared.get("auto_delete") and not declared.get("exclusive"):
            self._routes.own(queue)
        self.basic_cancel(consumer_tag)
        subscription = self._subscriptions[consumer_tag] = _Subscription(self, queue, no_ack, callback)
        self._consumers.add(consumer_tag)
        self.connection.subscriptions.append(subscription)

    def basic_cancel(self, consumer_tag: str) -> None:
        if subscription := self._subscriptions.pop(consumer_tag, None):
            self._consumers.discard(consumer_tag)
            self.connection.subscriptions.remove(subscription)
            self.connection.unwatch(subscription)

    def basic_ack(self, delivery_tag: int, multiple: bool = False) -> None:
        if multiple:
            for tag in [tag for tag in self.qos.held if tag < delivery_tag]:
                self.qos.ack(tag)
        self.qos.ack(delivery_tag)

    def drain_events(self, timeout: float | None = None, callback: object = None) -> None:
        self.connection.drain_events(self.connection, timeout)


class Transport(virtual.Transport):
    Channel = Channel
    can_parse_url = True
    driver_type = driver_name = "quoit"
    implements = virtual.Transport.implements.extend(
        asynchronous=True, exchange_type=frozenset(["direct", "topic", "fanout"])
    )
    # A worker then connects again, and so makes a new file.
    connection_errors = (*virtual.Transport.connection_errors, Replaced)  # type: ignore[assignment]

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.address = Address.parse(client.hostname)
        self.queues = self.address.queues()
        self.routes = Routes(self.queues)
        # What this connection has said of each queue.
        self.declared: dict[str, dict[str, Any]] = {}
        # The first has the next turn.
        self.subscriptions: deque[_Subscription] = deque()
        self._hub: Any = None
        self._hub_pid = 0

    def driver_version(self) -> str:
        return VERSION

    def as_uri(self, uri: str, include_password: bool = False, mask: str = "**") -> str:
        return uri

    def close_connection(self, connection: object) -> None:
        super().close_connection(connection)
        self.unregister_from_event_loop(connection, self._hub)
        self.routes.close()
        self.queues.close()

    def _deliver_one(self, *, skip_dry: bool) -> bool:
        """Gives the next consumer in turn a message, and says whether any had both room and a message."""
        for _ in range(len(self.subscriptions)):
            subscription = self.subscriptions[0]
            self.subscriptions.rotate(-1)
            if (skip_dry and subscription.is_dry) or not subscription.has_room():
                continue
            while (job := self._take(subscription)) is not None:
                if message := subscription.channel.receive(job, subscription.no_ack):
                    subscription.callback(message)
                    return True
            subscription.is_dry = True
        return False

    def _take(self, subscription: _Subscription) -> Delivery | None:
        try:
            return subscription.inbox.take()
        except Deleted:
            self.unwatch(subscription)
            self.queues.forget(subscription.name)
            subscription.inbox = subscription.channel.use(subscription.name, Inbox)
            return subscription.inbox.take()

    def drain_events(self, connection: object, timeout: float | None = None, **options: Any) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._deliver_one(skip_dry=False):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            inboxes = [subscription.inbox for subscription in self.subscriptions if subscription.has_room()]
            wait_for_any(inboxes, min(left, 1 if len(inboxes) == len(self.subscriptions) else _FULL_NAP))

    # A worker's event loop watches the descriptors of the consumers that have room.

    def register_with_event_loop(self, connection: object, loop: Any) -> None:
        self._hub, self._hub_pid = loop, os.getpid()
        loop.on_tick.add(self._watch_those_with_room)

    def unregister_from_event_loop(self, connection: object, loop: object) -> None:
        if self._hub is not None:
            for subscription in self.subscriptions:
                self.unwatch(subscription)
            self._hub.on_tick.discard(self._watch_those_with_room)
            self._hub = None

    def _watch_those_with_room(self) -> None:
        for subscription in self.subscriptions:
            if subscription.has_room() != subscription.is_watched:
                if subscription.is_watched:
                    self.unwatch(subscription)
                else:
                    self._hub.add_reader(subscription.inbox.fileno(), self._on_readable, subscription)
                    subscription.is_watched = True

    def unwatch(self, subscription: _Subscription) -> None:
        # A forked child shares its parent's selector.
        if subscription.is_watched and self._hub_pid == os.getpid():
            self._hub.remove(subscription.inbox.fileno())
        subscription.is_watched = False

    def _on_readable(self, subscription: _Subscription) -> None:
        subscription.is_dry = False
        for _ in range(_BURST):
            if not self._deliver_one(skip_dry=True):
                return
