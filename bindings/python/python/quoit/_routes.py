"""Kombu's exchanges: which queues get a message, and which queues end with their connections.

Each binding, and each owner of such a queue, is a record: a message in `_RECORDS`. Listing those reads every slot, so a
process keeps its list for as long as the message `_VERSION` is the same. Whoever changes a record removes that.

An owner holds a message of `_OWNERS` in flight, and so the store tells when it has died.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from ._errors import Empty, Forked, Full, Lost
from ._growing import GONE, Queues
from ._queue import Queue
from ._quoit import Delivery, look_up
from ._table import PATIENCE, SETTINGS, erase

_RECORDS, _OWNERS, _VERSION = "kombu.routes", "kombu.owners", "version"


class Binding(NamedTuple):
    queue: str
    exchange: str
    key: str
    pattern: str | None
    """A regular expression for the routing keys, unless only `key` matches."""
    ttl: float | None

    def matches(self, exchange: str, key: str) -> bool:
        if exchange != self.exchange:
            return False
        return key == self.key if self.pattern is None else re.match(self.pattern, key) is not None


class Owner(NamedTuple):
    queue: str
    token: str
    """The id of the message that it holds."""
    mark: str
    """That message's progress text, which tells it from a later holder."""


Record = Binding | Owner
_KINDS: dict[str, Callable[..., Record]] = {"Binding": Binding, "Owner": Owner}


class Routes:
    """One connection's view."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._version: str | None = None
        self._records: dict[str, Record] = {}
        self._token: Delivery | None = None
        self._mark, self._pid = "", 0

    def _read(self) -> dict[str, Record]:
        """The records, by the ids of their messages."""
        self._queues.use(_RECORDS, SETTINGS, self._refresh)
        return self._records

    def _refresh(self, queue: Queue) -> None:
        version = None
        if found := look_up(queue, _VERSION):
            version = found[0]
        else:
            with suppress(Full):
                version = queue.put(b"", False, dedup=_VERSION, persistent=False)
        if version is not None and version == self._version:
            return
        records = {}
        for message in queue.list():
            with suppress(ValueError, TypeError, KeyError):  # It is the version, or a stranger's.
                kind, *fields = json.loads(message.body)
                records[message.id] = _KINDS[kind](*fields)
        # Each client has a queue for replies, and a worker must not keep them all open.
        for name in {old.queue for old in self._records.values()} - {new.queue for new in records.values()}:
            self._queues.forget(name)
        self._version, self._records = version, records

    def _change(self, change: Callable[[Queue], object]) -> None:
        def work(queue: Queue) -> None:
            # The first is for a caller that is killed before the second.
            erase(queue, _VERSION)
            change(queue)
            erase(queue, _VERSION)

        self._queues.use(_RECORDS, SETTINGS, work)

    def add(self, record: Record) -> None:
        body = json.dumps([type(record).__name__, *record]).encode()
        key = hashlib.sha256(body).hexdigest()
        if not self._queues.use(_RECORDS, SETTINGS, lambda queue: look_up(queue, key)):
            self._change(lambda queue: queue.put(body, True, PATIENCE, dedup=key))

    def _remove(self, ids: Iterable[str]) -> None:
        if ids := list(ids):
            self._change(lambda queue: [queue.remove(id) for id in ids])

    def bindings(self) -> list[Binding]:
        return [record for record in self._read().values() if isinstance(record, Binding)]

    def unbind(self, unwanted: Callable[[Binding], bool]) -> None:
        self._remove(id for id, record in self._read().items() if isinstance(record, Binding) and unwanted(record))

    def targets(self, exchange: str, key: str) -> dict[str, float | None]:
        """The queues that get a message, each with its time to live there."""
        found = {binding.queue: binding.ttl for binding in self.bindings() if binding.matches(exchange, key)}
        for name in self._sweep(found.__contains__):
            del found[name]
        return found

    def is_owned(self, name: str) -> bool:
        """Whether the queue ends with a connection, as of the last look."""
        return any(isinstance(record, Owner) and record.queue == name for record in self._records.values())

    def own(self, name: str) -> None:
        """Has the queue end with this connection and its other owners. What dead owners have left is deleted first."""
        self._sweep(lambda _: True)
        # The token can be a parent's, or be gone with its file.
        if self._token is None or self._pid != os.getpid() or not self._is_alive(self._token.id, self._mark):
            self._token = self._queues.use(_OWNERS, {"max_attempts": "unlimited", "transient": True}, _take_token)
            self._mark, self._pid = uuid.uuid4().hex, os.getpid()
            self._token.progress(self._mark)
        self.add(Owner(name, self._token.id, self._mark))

    def _is_alive(self, token: str, mark: str) -> bool:
        return self._queues.use(_RECORDS, SETTINGS, lambda store: store.standing(token)).progress == mark

    def _sweep(self, wanted: Callable[[str], bool]) -> set[str]:
        """Deletes those of the `wanted` queues whose owners have all ended, and gives their names."""
        records = self._read()
        owners = {id: record for id, record in records.items() if isinstance(record, Owner) and wanted(record.queue)}
        dead = {id for id, owner in owners.items() if not self._is_alive(owner.token, owner.mark)}
        ended = {owners[id].queue for id in dead} - {owner.queue for id, owner in owners.items() if id not in dead}
        for name in ended:
            self._delete(name, records)
        self._remove(id for id in dead if owners[id].queue not in ended)
        return ended

    def delete(self, name: str) -> None:
        """Deletes a queue with its messages and its records."""
        self._delete(name, self._read())

    def _delete(self, name: str, records: dict[str, Record]) -> None:
        self._queues.use_if_there(name, lambda queue: queue.delete(force=True))
        self._queues.forget(name)
        # Owners go last, so that someone else finishes this after a kill.
        its = [id for id, record in records.items() if record.queue == name]
        self._remove(sorted(its, key=lambda id: isinstance(records[id], Owner)))

    def close(self) -> None:
        token, self._token = self._token, None
        if token is not None:
            with suppress(Forked, Lost, *GONE):
                token.finish()
                self._sweep(lambda _: True)


def _take_token(queue: Queue) -> Delivery:
    while True:
        try:
            return queue.take(0)
        except Empty:
            queue.put(b"", True, PATIENCE)
