"""Values by key, kept as the messages of a queue that nobody takes from."""

from __future__ import annotations

from collections.abc import Callable

from ._growing import Queues
from ._naps import naps
from ._queue import Queue
from ._quoit import look_up
from ._types import Duplicate

# A key is free again as soon as its message is removed.
SETTINGS = {"dedup_window": 0}
# Seconds that a write waits for room in a store that can grow no more.
PATIENCE = 10
# Seconds that a notice stays, and the most looks that it causes.
_NOTICE, _LOOKS = 60, 100


def erase(queue: Queue, key: str) -> None:
    if found := look_up(queue, key):
        queue.remove(found[0])


def _spare(key: str) -> str:
    return f"{key} (new)"


def _notice(key: str) -> str:
    return f"{key} (changing)"


class Table:
    """A key is its message's de-duplication key, so a value is replaced by a removal and a put.

    Meanwhile the new value is under a spare key, where it also survives its writer's death. A reader can miss both, as
    one replacement follows another, so the writer first leaves a notice, which has readers look again.
    """

    def __init__(self, queues: Queues, name: str) -> None:
        self._queues, self._name = queues, name

    def get(self, key: str) -> bytes | None:
        def find(queue: Queue) -> tuple[str, bytes] | None:
            for _ in range(_LOOKS):
                found = look_up(queue, key) or look_up(queue, _spare(key))
                if found or not look_up(queue, _notice(key)):
                    break
            return found

        found = self._queues.use(self._name, SETTINGS, find)
        return found[1] if found else None

    def set(
        self,
        key: str,
        value: bytes | str,
        ttl: float | None,
        persistent: bool | None,
        is_final: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        """A value that `is_final` is never replaced, even by a writer that races with its own."""

        def add(queue: Queue, key: str, persistent: bool | None) -> bool:
            return not isinstance(
                queue.put(value, True, PATIENCE, dedup=key, ttl=ttl, persistent=persistent), Duplicate
            )

        def replace(queue: Queue, key: str, persistent: bool | None) -> None:
            # A key can also be taken by a value that has expired, until that is swept.
            for _ in naps(None):
                if old := look_up(queue, key):
                    if is_final(old[1]):
                        return
                    queue.remove(old[0])
                if add(queue, key, persistent):
                    return

        def write(queue: Queue) -> None:
            if not add(queue, key, persistent):
                stay = min(ttl or _NOTICE, _NOTICE)
                queue.put(b"", True, PATIENCE, dedup=_notice(key), ttl=stay, persistent=False)
                replace(queue, _spare(key), False)
                replace(queue, key, persistent)
                erase(queue, _spare(key))

        self._queues.use(self._name, SETTINGS, write)

    def delete(self, key: str) -> None:
        def erase_all(queue: Queue) -> None:
            for one in (_notice(key), _spare(key), key):
                erase(queue, one)

        self._queues.use(self._name, SETTINGS, erase_all)
