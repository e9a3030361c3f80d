"""Dramatiq on one host: a broker whose messages stay in flight in the store until they are acknowledged."""

# mypy: allow-untyped-calls

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

try:
    import dramatiq
except ModuleNotFoundError as _missing:
    raise ModuleNotFoundError(
        "quoit.dramatiq needs Dramatiq: pip install 'quoit[dramatiq]'", name=_missing.name
    ) from _missing
from dramatiq.common import current_millis, q_name

from ._errors import Lost, TimedOut
from ._growing import GONE, Queues, StorePath
from ._inbox import Inbox, wait_for_any
from ._queue import Queue
from ._quoit import Delivery

__all__ = ["Broker"]

_T = TypeVar("_T")


class Broker(dramatiq.Broker):
    """Keeps each of Dramatiq's queues as a queue of the store at `path`, which is made if it is missing, and grows.

    A new queue keeps a dead letter for `dead_message_ttl` milliseconds, or for ever with None. With `transient`,
    sending does not wait for the disk. Other keywords are as in quoit.Queue: `max_size`, `mode` and the store's sizes.
    """

    def __init__(
        self,
        path: StorePath,
        *,
        middleware: list[dramatiq.Middleware] | None = None,
        dead_message_ttl: int | None = 7 * 86_400_000,
        transient: bool = False,
        **options: Any,
    ) -> None:
        if strange := sorted(options.keys() - {"max_size", "mode", "capacity", "heap", "peers", "slot_size"}):
            raise TypeError(f"Broker takes no keyword {strange[0]!r}")
        super().__init__(middleware=middleware)
        self._store = Queues(path, consumer="dramatiq", **options)
        self._persistent = False if transient else None
        # A kill counts as a failure of every message that the worker had fetched, and Dramatiq counts retries itself.
        keep_dead = None if dead_message_ttl is None else dead_message_ttl / 1000
        self._settings = {"max_attempts": "unlimited", "keep_dead": keep_dead}

    def _use(self, name: str, work: Callable[[Queue], _T]) -> _T:
        return self._store.use(name, self._settings, work)

    def declare_queue(self, queue_name: str) -> None:
        """Makes the queue known to workers. It needs no delay queue: the store keeps messages until they are due."""
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def enqueue(self, message: dramatiq.Message[Any], *, delay: int | None = None) -> dramatiq.Message[Any]:
        """Puts a message, to be delivered after `delay` milliseconds. Waits for room if the store can grow no more."""
        if (name := q_name(message.queue_name)) != message.queue_name:
            # It comes from another broker's delay queue or dead letters.
            message = message.copy(queue_name=name)
            if (eta := message.options.pop("eta", None)) and delay is None:
                delay = eta - current_millis()
        self.emit_before("enqueue", message, delay)
        body, seconds = message.encode(), None if delay is None else delay / 1000
        level = 1 + min(max(message.options.get("broker_priority") or 0, 0), 9)
        self._use(name, lambda queue: queue.put(body, priority=level, persistent=self._persistent, delay=seconds))
        self.emit_after("enqueue", message, delay)
        return message

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 30000) -> dramatiq.Consumer:
        """An iterator that holds up to `prefetch` messages, and gives None after `timeout` milliseconds with none."""
        if queue_name not in self.queues:
            raise dramatiq.QueueNotFound(queue_name)
        return _Consumer(self, queue_name, prefetch, timeout / 1000)

    def join(self, queue_name: str, *, interval: int | None = None, timeout: int | None = None) -> None:
        """Waits until no message is ready, delayed or being processed, or raises QueueJoinTimeout.

        `timeout` is in milliseconds. `interval` is the Redis broker's, and is ignored.
        """
        try:
            self._use(queue_name, lambda queue: queue.wait(None if timeout is None else timeout / 1000))
        except TimedOut:
            raise dramatiq.QueueJoinTimeout(queue_name) from None

    def dead_letters(self, queue_name: str) -> list[dramatiq.Message[Any]]:
        """Copies of the messages that have failed for good, leaving out any that cannot be decoded."""
        messages = []
        for letter in self._use(queue_name, lambda queue: queue.list("dead")):
            with suppress(dramatiq.DecodeError):
                messages.append(dramatiq.Message.decode(letter.body))
        return messages

    def flush(self, queue_name: str) -> None:
        """Removes all the queue's messages, with the delayed ones and the dead letters."""
        self._use(queue_name, Queue.remove_all)

    def flush_all(self) -> None:
        """Flushes every declared queue."""
        for name in self.get_declared_queues():
            self.flush(name)

    def close(self) -> None:
        """Lets go of the file until the next use."""
        self._store.close()


class _Held(dramatiq.MessageProxy):
    """A message with its delivery, since a worker that was paused settles it through a later consumer."""

    def __init__(self, message: dramatiq.Message[Any], job: Delivery, places: queue.SimpleQueue[None]) -> None:
        super().__init__(message)
        self._job: Delivery | None = job
        self._places = places

    def settle(self, verb: Callable[[Delivery], None]) -> None:
        job, self._job = self._job, None
        if job is None:
            return
        try:
            verb(job)
        except Lost:
            # It was flushed, or its lease ended.
            return
        finally:
            self._places.put(None)


def _held(message: dramatiq.MessageProxy) -> _Held:
    if not isinstance(message, _Held):
        raise TypeError(f"{message!r} did not come from a consumer of quoit.dramatiq.Broker")
    return message


class _Consumer(dramatiq.Consumer):
    def __init__(self, broker: Broker, name: str, prefetch: int, timeout: float) -> None:
        self._broker, self._name, self._timeout = broker, name, timeout
        self._inbox = broker._use(name, Inbox)
        # An item for each further message that it may hold. This is much quicker than threading.Semaphore.
        self._places: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(prefetch):
            self._places.put(None)

    def __next__(self) -> dramatiq.MessageProxy | None:
        try:
            self._places.get(True, self._timeout)
        except queue.Empty:
            return None
        held = None
        try:
            job = self._take() or self._wait()
            held = None if job is None else self._decode(job)
        finally:
            if held is None:
                self._places.put(None)
        return held

    def _take(self) -> Delivery | None:
        try:
            return self._inbox.take()
        except GONE:
            self._broker._store.close()
            self._inbox = self._broker._use(self._name, Inbox)
            return self._inbox.take()

    def _wait(self) -> Delivery | None:
        job, deadline = None, time.monotonic() + self._timeout
        while job is None and (left := deadline - time.monotonic()) > 0:
            wait_for_any([self._inbox], left)
            job = self._take()
        return job

    def _decode(self, job: Delivery) -> _Held | None:
        """The message in a delivery. If there is none, that becomes a dead letter."""
        try:
            message = dramatiq.Message.decode(job.body)
            if message.queue_name != self._name:
                # It was moved here, and a worker finds the consumer to acknowledge it by this name.
                message = message.copy(queue_name=self._name)
        except dramatiq.DecodeError as error:
            self._broker.logger.error("Message %s in queue %r is not Dramatiq's: %r", job.id, self._name, error.error)
            with suppress(Lost):
                job.dead_letter(f"not a Dramatiq message: {error.error!r}")
            return None
        return _Held(message, job, self._places)

    def ack(self, message: dramatiq.MessageProxy) -> None:
        _held(message).settle(Delivery.finish)

    def nack(self, message: dramatiq.MessageProxy) -> None:
        note = "rejected" if message._exception is None else repr(message._exception)
        _held(message).settle(lambda job: job.dead_letter(note))

    def requeue(self, messages: Iterable[dramatiq.MessageProxy]) -> None:
        for message in messages:
            _held(message).settle(Delivery.release)
