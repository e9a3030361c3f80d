"""Stores that grow by themselves, for callers that give no sizes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ._errors import Deleted, NoSuchQueue, NotFound, Replaced
from ._queue import Queue

_T = TypeVar("_T")

StorePath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# A store that has no maximum size gets this one.
MAX_SIZE = 16 << 30
# The most bytes in a queue's name.
_NAME = 64
# After either of these, opening the queue again gives one that works.
GONE = (Deleted, Replaced)


def open_growing(path: StorePath, name: str, **options: Any) -> Queue:
    """Opens a queue, and gives its store a maximum size unless that has one."""
    queue = Queue(path, name, **options)
    if queue.settings.max_size is None:
        queue.resize(max_size=max(MAX_SIZE, queue.settings.file_size))
    return queue


def short_name(name: str) -> str:
    """`name` if a queue can have it, and else its start and a digest."""
    text = name.encode()
    if len(text) <= _NAME:
        return name
    digest = hashlib.sha256(text).hexdigest()[:24]
    return f"{text[: _NAME - 1 - len(digest)].decode(errors='ignore')}~{digest}"


class Queues:
    """A store's queues, each opened at its first use. `options` are for every opening."""

    def __init__(self, path: StorePath, **options: Any) -> None:
        self.path = str(Path(os.fsdecode(path)).absolute())
        self._options = options
        self._open: dict[str, Queue] = {}

    def find(self, name: str) -> Queue | None:
        """The queue, if there is one."""
        if (queue := self._open.get(name)) is None:
            try:
                queue = self._open[name] = open_growing(self.path, short_name(name), create=False, **self._options)
            except (NotFound, NoSuchQueue):
                return None
        return queue

    def make(self, name: str, settings: dict[str, Any]) -> Queue:
        """The queue. Only a new one gets `settings`, so that an operator's changes last."""
        if (queue := self.find(name)) is None:
            queue = self._open[name] = open_growing(self.path, short_name(name), **self._options, **settings)
        return queue

    def use(self, name: str, settings: dict[str, Any], work: Callable[[Queue], _T]) -> _T:
        """Runs `work` on the queue, and again on a new one if that or its file has been deleted."""
        try:
            return work(self.make(name, settings))
        except GONE:
            self.close()
            return work(self.make(name, settings))

    def use_if_there(self, name: str, work: Callable[[Queue], _T]) -> _T | None:
        """The same, but it gives None instead of making the queue."""
        for _ in range(2):
            try:
                queue = self.find(name)
                return None if queue is None else work(queue)
            except GONE:
                self.close()
        return None

    def forget(self, name: str) -> None:
        """Has the next use open it again."""
        self._open.pop(name, None)

    def close(self) -> None:
        """Lets go of the file until the next use. Deliveries go on working."""
        self._open.clear()
