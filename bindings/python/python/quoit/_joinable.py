"""The JoinableQueue class: the standard library's interface to a queue."""

from __future__ import annotations

import math
import os
import pickle
import sys
import weakref
from time import monotonic
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from ._errors import Closed, Empty, Full
from ._growing import StorePath, open_growing
from ._naps import naps
from ._queue import Queue
from ._quoit import Held
from ._turn import Turn

if sys.version_info >= (3, 13):
    from queue import ShutDown as _StandardShutDown
else:
    _StandardShutDown = Exception

_T = TypeVar("_T")

# Seconds between two looks of a waiting `get` at whether the queue was shut down.
_SLICE = 0.25
# A put takes one of a bounded queue's last places under a lock. Otherwise it needs none, and no new count for as long
# as all producers together, at this many puts a second, could not have reached those places.
_LAST_PLACES, _FASTEST, _LONGEST_TRUST = 16, 10e6, 0.001


class ShutDown(Closed, _StandardShutDown):
    """A JoinableQueue has been shut down. From Python 3.13 this is also a queue.ShutDown."""


class Serializer(Protocol):
    """Such as the modules pickle, json and marshal."""

    def dumps(self, item: Any, /) -> bytes | memoryview | str: ...
    def loads(self, body: bytes, /) -> Any: ...


class JoinableQueue(Generic[_T]):
    """Like queue.Queue and multiprocessing.JoinableQueue, for the queue `name` in the store at `path`.

    An item is in flight from `get` to `task_done`, and goes back to its place if its process ends in between. Items are
    pickled, unless there is a `serializer`. The store grows by itself. Other keywords are those of quoit.Queue.
    """

    def __init__(
        self,
        path: StorePath,
        maxsize: int = 0,
        *,
        name: str = "default",
        serializer: Serializer = pickle,
        **options: Any,
    ) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"path must be the store's path, not {type(path).__name__}; maxsize comes second")
        if not all(callable(getattr(serializer, method, None)) for method in ("dumps", "loads")):
            raise TypeError(f"serializer must have dumps and loads, as json does, and {serializer!r} has not")
        self.maxsize = maxsize
        self._dumps, self._loads = serializer.dumps, serializer.loads
        # `close` closes only the first, since counting and joining go on after it.
        self._items = open_growing(path, name, **options)
        self._store = Queue(path, name, create=False, consumer=options.get("consumer", "python"))
        self._is_closed = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Makes what belongs to one process."""
        self._held = Held()
        self._turn, self._roomy_until = Turn(self._store.path), 0.0
        _instances[id(self)] = self

    def __getstate__(self) -> dict[str, object]:
        if self._is_closed:
            self._refuse()
        return {name: value for name, value in vars(self).items() if name not in ("_held", "_turn")}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._start_afresh()

    @property
    def maxsize(self) -> int:
        """The most items that this object's puts let be ready. Zero or less means any number."""
        return self._maxsize

    @maxsize.setter
    def maxsize(self, maxsize: int) -> None:
        if not isinstance(maxsize, int | float):
            raise TypeError(f"maxsize must be a number, not {type(maxsize).__name__}")
        self._maxsize, self._roomy_until = maxsize, 0.0

    def _refuse(self) -> NoReturn:
        raise (Closed(f"{self!r} is closed") if self._is_closed else ShutDown(f"{self!r} is shut down")) from None

    def put(self, item: _T, block: bool = True, timeout: float | None = None) -> None:
        """Puts an item. Waits while `maxsize` items are ready, or raises Full after `timeout` seconds."""
        body = self._dumps(item)
        try:
            if self._maxsize > 0 and monotonic() >= self._roomy_until:
                self._put_bounded(body, timeout if block else 0)
            elif block and timeout is None:
                self._items._put_plain(body)
            else:
                self._items.put(body, block, timeout)
        except Closed:
            self._refuse()

    def _put_bounded(self, body: bytes | memoryview | str, timeout: float | None) -> None:
        # A queue's own limit would count the items in flight too.
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is {timeout}, and must be zero or more seconds")
        if self._put_if_room(body):
            return
        for _ in naps(timeout):
            if self._put_if_room(body):
                return
            if self.is_shutdown:
                self._refuse()
        raise Full(f"{self!r} is full" if self.full() else f"the store of {self!r} is full")

    def _put_if_room(self, body: bytes | memoryview | str) -> bool:
        start = monotonic()
        room = self._maxsize - self._items.qsize() if self._maxsize > 0 else math.inf
        self._roomy_until = start + min((room - _LAST_PLACES) / _FASTEST, _LONGEST_TRUST)
        try:
            if monotonic() < self._roomy_until:
                self._items.put(body, False)
                return True
            if room > 0:
                with self._turn:
                    if not self.full():
                        self._items.put(body, False)
                        return True
        except Full:
            pass
        return False

    def put_nowait(self, item: _T) -> None:
        """Puts an item if there is room now, and else raises Full."""
        self.put(item, False)

    def get(self, block: bool = True, timeout: float | None = None) -> _T:
        """Takes the next item, which is in flight until `task_done`. Waits, or raises Empty after `timeout` seconds.

        A message that the serializer cannot load becomes a dead letter, and this raises the serializer's exception.
        """
        if not block:
            timeout = 0
        if timeout is not None:
            wait, deadline = min(timeout, _SLICE), monotonic() + timeout
        while True:
            try:
                body = self._held[self._items] if timeout is None else self._held[self._items, wait]
                break
            except Closed:
                self._refuse()
            except Empty:
                # The store has a take wait for what other processes hold. Two that both held some would wait for ever.
                if self._held and self.is_shutdown and self.empty():
                    self._refuse()
                if timeout is not None and (wait := min(deadline - monotonic(), _SLICE)) <= 0:
                    raise
        try:
            return self._loads(body)  # type: ignore[no-any-return]
        except BaseException as error:
            self._undo(body, error)
            raise

    def _undo(self, body: bytes, error: BaseException) -> None:
        """Settles an item that `get` cannot return. If it loads now, `error` came from a signal's handler."""
        note = None
        try:
            if isinstance(error, Exception):
                self._loads(body)
        except Exception:
            note = repr(error)
        finally:
            self._held.undo(note)

    def get_nowait(self) -> _T:
        """Gets an item if one is ready now, and else raises Empty."""
        return self.get(False)

    def task_done(self) -> None:
        """Finishes the oldest item that this thread has got, or else one that another thread of this process has."""
        if not self._held.finish():
            raise ValueError("task_done() called too many times, or not in the process that called get()")

    def join(self, timeout: float | None = None) -> None:
        """Waits until every item is done, or raises TimedOut after `timeout` seconds."""
        self._store.wait(timeout)

    def qsize(self) -> int:
        """How many items are ready."""
        return self._store.qsize()

    def empty(self) -> bool:
        """Whether no item is ready."""
        return not self.qsize()

    def full(self) -> bool:
        """Whether `maxsize` items are ready."""
        return 0 < self._maxsize <= self.qsize()

    @property
    def unfinished_tasks(self) -> int:
        """How many items `join` would wait for. This reads every slot of the store."""
        stats = self._store.stats()
        return stats.ready + stats.delayed + stats.in_flight

    def shutdown(self, immediate: bool = False) -> None:
        """For every process, puts raise ShutDown from now on, and gets do once the queue is empty.

        If `immediate`, the items that are ready are removed. The file remembers a shutdown until quoit.Queue.reopen.
        """
        self._store.close_queue()
        if immediate:
            self._store.remove_all("delayed")
            self._store.remove_all("ready")

    @property
    def is_shutdown(self) -> bool:
        """Whether any process has shut it down."""
        return self._store.settings.closed

    def close(self) -> None:
        """Has this object's puts and gets raise ValueError. The rest goes on working, and so do other processes."""
        self._is_closed = True
        self._items.close()

    def join_thread(self) -> None:
        """Does nothing: an item is in the store once `put` has returned."""

    def cancel_join_thread(self) -> None:
        """Does nothing, like `join_thread`."""

    def __repr__(self) -> str:
        return f"quoit.JoinableQueue({self._store.path!r}, {self.maxsize!r}, name={self._store.name!r})"


_instances: weakref.WeakValueDictionary[int, JoinableQueue[Any]] = weakref.WeakValueDictionary()


def _after_fork() -> None:
    for queue in list(_instances.values()):
        queue._turn.close()
        queue._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
