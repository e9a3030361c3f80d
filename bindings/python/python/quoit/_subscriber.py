"""The Subscriber class. What has to be fast is in its native base."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, final

from ._errors import Empty
from ._loop import Waiters
from ._quoit import Reader, Record
from ._types import Seconds

if TYPE_CHECKING:
    from typing_extensions import Self

_loops = itertools.count()


@final
class Subscriber(Reader):
    """Reads one topic. Topic.subscriber and Topic.reader give one. One thread uses it at a time, and any may close it.

    A named one commits the records that it has dealt with, and after a kill it resumes at the first that it had not.
    Asking for a record commits those before it, unless commits are manual. Closing commits nothing.
    """

    @cached_property
    def _waiters(self) -> Waiters:
        return Waiters()

    def records(self, timeout: Seconds | None = None) -> Iterator[Record]:
        """Each record in turn, until none comes for `timeout` seconds. Iterating over the subscriber never ends.

        A record is dealt with once the loop comes back for the next. If the loop is left first, a named subscriber
        gives that record again, unless it has been committed.
        """
        number = next(_loops)
        while True:
            try:
                record = self._next(number, timeout)
            except Empty:
                return
            yield record

    async def records_async(self, timeout: Seconds | None = None) -> AsyncIterator[Record]:
        """Like `records`, for `async for`."""
        number = next(_loops)
        while True:
            try:
                record = await self._waiters.until(lambda: self._next(number, 0), self._records, timeout)
            except Empty:
                return
            yield record

    def __iter__(self) -> Iterator[Record]:
        return self.records()

    def __aiter__(self) -> AsyncIterator[Record]:
        return self.records_async()

    async def read_async(self, timeout: Seconds | None = None) -> Record:
        """Like `read`. If it is cancelled, it has read nothing."""
        return await self._waiters.until(lambda: self.read(0), self._records, timeout)

    async def read_batch_async(self, limit: int, timeout: Seconds | None = None) -> list[Record]:
        """Like `read_batch`. If it is cancelled, it has read nothing."""
        return await self._waiters.until(lambda: self.read_batch(limit, 0), self._records, timeout)

    def seek_time(self, time: int | datetime) -> int:
        """Like `seek`, to the first record that may have been published at `time` or later, in Unix milliseconds."""
        return self._seek_time(max(0, int(time.timestamp() * 1000)) if isinstance(time, datetime) else time)

    def close(self) -> None:
        """Lets another process open it. Nothing is committed, and calls that wait raise Closed."""
        self._close(False)
        self._waiters.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        # A BufferError would hide the block's own exception.
        self._close(kind is not None)
        self._waiters.wake()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Subscriber cannot be pickled; pass its Topic, and open it in the other process")

    def __repr__(self) -> str:
        return f"<quoit.Subscriber at offset {self.offset}>"
