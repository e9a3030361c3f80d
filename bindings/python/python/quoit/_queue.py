"""The Queue class. What has to be fast is in its native base."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._loop import Waiters
from ._quoit import Delivery, Get, GetAtOnce, GetBatch, Handle, Parcel
from ._ticket import Ticket
from ._types import Body, Headers, Seconds, Settings, Standing, Stats, WhenFull

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_T = TypeVar("_T")

# After a call, unlike a subscript, a signal's handler could raise and so drop what has been finished.
_GET, _GET_AT_ONCE, _GET_BATCH = Get(), GetAtOnce(), GetBatch()


class Queue(Handle):
    """A named queue in the store at `path`. Both are made if they are missing, unless `create` is false.

    It works from any thread and after a fork, and it pickles by path. Listings show `consumer` as the holder of its
    messages. An existing store grows to a larger `capacity`, `heap`, `peers` or `max_size`; `slot_size` and `mode`
    matter only when the file is made. The rest are the queue's settings: giving another value than an existing queue
    has raises Conflict, and `set` changes them. With `read_only` nothing is made or written, and only looking works.
    """

    def __init__(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        name: str = "default",
        *,
        create: bool = True,
        consumer: str = "python",
        capacity: int | None = None,
        slot_size: int | None = None,
        heap: int | None = None,
        peers: int | None = None,
        max_size: int | None = None,
        mode: int | None = None,
        read_only: bool = False,
        prefault: bool = False,
        mlock: bool = False,
        fifo: bool | None = None,
        lease: Seconds | None = None,
        max_attempts: int | Literal["unlimited"] | None = None,
        retry: str | Seconds | None = None,
        transient: bool | None = None,
        limit: int | None = None,
        when_full: WhenFull | None = None,
        keep_dead: Seconds | None = None,
        fair: bool | None = None,
        dedup_window: Seconds | None = None,
        keep_results: Seconds | None = None,
    ) -> None:
        # An absolute path means the same in a child that has changed its directory.
        self._address = (str(Path(os.fsdecode(path)).absolute()), name, consumer)
        self._access: dict[str, Any] = {"read_only": read_only, "prefault": prefault, "mlock": mlock}
        self._takers, self._putters = Waiters(), Waiters()
        self._open(
            *self._address,
            bool(create),
            capacity=capacity,
            slot_size=slot_size,
            heap=heap,
            peers=peers,
            max_size=max_size,
            mode=mode,
            fifo=fifo,
            lease=lease,
            max_attempts=max_attempts,
            retry=retry,
            transient=transient,
            limit=limit,
            when_full=when_full,
            keep_dead=keep_dead,
            fair=fair,
            dedup_window=dedup_window,
            keep_results=keep_results,
            **self._access,
        )

    def _open_again(self) -> None:
        """The base calls this at the first use after a fork or unpickling."""
        self._open(*self._address, False, **self._access)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__

    def __reduce__(self) -> tuple[object, ...]:
        return _unopened, (type(self),), self.__getstate__()

    @property
    def path(self) -> str:
        """The store's absolute path."""
        return self._address[0]

    @property
    def name(self) -> str:
        """The queue's name."""
        return self._address[1]

    @property
    def settings(self) -> Settings:
        """The queue's settings and the store's sizes, as they are now."""
        return Settings(**self._settings())

    def put_nowait(self, body: Body, **headers: Unpack[Headers]) -> str:
        """Puts a message if there is room now, and else raises Full."""
        return self.put(body, False, **headers)

    def get(self, block: bool = True, timeout: Seconds | None = None) -> bytes:
        """Takes and finishes the next message, and returns its body. If the caller then dies, the message is gone."""
        return _GET[self, block, timeout]

    def get_batch(self, limit: int, timeout: Seconds | None = None) -> builtins.list[bytes]:
        """Gets from one to `limit` bodies. It waits only for the first."""
        return _GET_BATCH[self, limit, timeout]

    def get_nowait(self) -> bytes:
        """Gets a body if one is ready now, and else raises Empty."""
        return self.get(False)

    def submit(self, body: Body, timeout: Seconds | None = None, **headers: Unpack[Headers]) -> Ticket:
        """Like `put`, but it returns a Ticket for the message's result. `timeout` is for the wait for room."""
        parcel = self._wrap(body, **headers)
        try:
            return Ticket(self._submit(parcel, timeout))
        except BaseException as error:
            parcel.mark(error)
            raise

    def ticket(self, id: str) -> Ticket | None:
        """A Ticket for a message that is in this queue now, or None."""
        claim = self._claim(id)
        return Ticket(claim) if claim else None

    def standing(self, id: str) -> Standing:
        """What has become of a message, in whichever queue of the store. An end is known while `keep_results` lasts."""
        return Standing(**self._standing(id))

    def result(self, id: str, timeout: Seconds | None = None) -> bytes:
        """Like Ticket.result, for a message of any queue of the store. Raises Unknown if that is its standing."""
        with Ticket(self._claim_anywhere(id)) as ticket:
            return ticket.result(timeout)

    async def result_async(self, id: str, timeout: Seconds | None = None) -> bytes:
        """Like `result`, for asyncio."""
        with Ticket(self._claim_anywhere(id)) as ticket:
            return await ticket.result_async(timeout)

    async def put_async(self, body: Body, timeout: Seconds | None = None, **headers: Unpack[Headers]) -> str:
        """Like `put`. If it is cancelled too late to put nothing, the CancelledError's `ids` has the id."""
        if not headers and (id := self._put_at_once(body, timeout)):
            return id
        parcel = self._wrap(body, **headers)
        return await self._send(parcel, partial(self._put_nowait, parcel), timeout)

    async def submit_async(self, body: Body, timeout: Seconds | None = None, **headers: Unpack[Headers]) -> Ticket:
        """Like `submit`. If it is cancelled too late to put nothing, the CancelledError's `ids` has the id."""
        parcel = self._wrap(body, **headers)
        return await self._send(parcel, lambda: Ticket(self._submit(parcel, 0)), timeout)

    async def _send(self, parcel: Parcel, attempt: Callable[[], _T], timeout: Seconds | None) -> _T:
        try:
            return await self._putters.until(attempt, self._room, timeout, slow=parcel.syncs)
        except BaseException as error:
            parcel.mark(error)
            raise

    async def take_async(self, timeout: Seconds | None = None, *, copy: bool = True) -> Delivery:
        """Like `take`. If it is cancelled, it has taken nothing."""
        if (job := self._take_at_once(timeout, copy)) is not None:
            return job
        return await self._takers.until(partial(self.take, 0, copy=copy), self._messages, timeout)

    async def take_batch_async(
        self, limit: int, timeout: Seconds | None = None, *, copy: bool = True
    ) -> builtins.list[Delivery]:
        """Like `take_batch`. If it is cancelled, it has taken nothing."""
        return await self._takers.until(lambda: self.take_batch(limit, 0, copy=copy), self._messages, timeout)

    async def get_async(self, timeout: Seconds | None = None) -> bytes:
        """Like `get`. If it is cancelled, it has taken nothing."""
        if (body := _GET_AT_ONCE[self, timeout]) is not None:
            return body
        return await self._takers.until(partial(self.get, False), self._messages, timeout)

    def stats(self, *, all_queues: bool = False) -> Stats:
        """The sizes and totals of this queue or of all, and the store's usage. This reads every slot of the store."""
        return Stats(**self._stats(bool(all_queues)))

    def empty(self) -> bool:
        """Whether no message is ready."""
        return not self.qsize()

    def backup(self, path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> int:
        """Copies the whole store to a new file while it is in use, and says how many messages the copy has."""
        return self._backup(os.fsdecode(path))

    def close(self) -> None:
        """Lets go of the file. Calls that wait raise Closed; deliveries and tickets go on working.

        The queue stays open for everyone else; `close_queue` closes that.
        """
        self._close()
        self._takers.wake()
        self._putters.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"quoit.Queue({self.path!r}, {self.name!r})"


def _unopened(kind: type[Queue]) -> Queue:
    """Opening waits for the first use, because an error while unpickling would hang a process pool."""
    return kind.__new__(kind)
