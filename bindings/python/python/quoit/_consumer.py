"""The Consumer class."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, final

from ._errors import Closed
from ._loop import Waiters
from ._queue import Queue
from ._quoit import Delivery, Taker
from ._types import Properties, Seconds

if TYPE_CHECKING:
    from typing_extensions import Self


@final
class Consumer:
    """Takes from several queues of one store in turn, and sleeps until any of them has a message.

    With `key` or `properties` it takes only the messages that have them, and the others keep their places. It holds at
    most `max_in_flight` at once. Listings show `name` as the holder. It works from any thread and after a fork, and it
    pickles.
    """

    def __init__(
        self,
        queues: Queue | Iterable[Queue],
        name: str = "python",
        *,
        key: str | None = None,
        properties: Properties | None = None,
        max_in_flight: int | None = None,
    ) -> None:
        listed = [queues] if isinstance(queues, Queue) else list(queues)
        self._taker: Taker | None = Taker(listed, name, key, properties, max_in_flight)
        self._request = (listed, name, key, dict(properties or {}), max_in_flight)
        self._waiters = Waiters()
        self._closed = False

    def _open(self) -> Taker:
        if self._closed:
            raise Closed("this Consumer has been closed")
        if not self._taker or self._taker.is_inherited:
            self._taker = Taker(*self._request)
        return self._taker

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_taker": None}

    def take(self, timeout: Seconds | None = None, *, copy: bool = True) -> Delivery:
        """Like Queue.take. The delivery's `destination` names its queue."""
        return self._open().take(1, timeout, copy)[0]

    def take_batch(self, limit: int, timeout: Seconds | None = None, *, copy: bool = True) -> list[Delivery]:
        """Like Queue.take_batch."""
        return self._open().take(limit, timeout, copy)

    async def take_async(self, timeout: Seconds | None = None, *, copy: bool = True) -> Delivery:
        """Like `take`. If it is cancelled, it has taken nothing."""
        return (await self.take_batch_async(1, timeout, copy=copy))[0]

    async def take_batch_async(
        self, limit: int, timeout: Seconds | None = None, *, copy: bool = True
    ) -> list[Delivery]:
        """Like `take_batch`. If it is cancelled, it has taken nothing."""
        taker = self._open()
        return await self._waiters.until(lambda: taker.take(limit, 0, copy), taker.pollable, timeout)

    def fileno(self) -> int:
        """A descriptor for selectors. It is readable when there may be a message, until a take has raised Empty."""
        return self._open().fileno()

    def close(self) -> None:
        """Calls that wait raise Closed. Its deliveries and its queues go on working."""
        self._closed = True
        if self._taker:
            self._taker.close()
        self._waiters.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"quoit.Consumer({self._request[0]!r}, {self._request[1]!r})"
