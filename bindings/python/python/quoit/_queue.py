"""The Queue class. What has to be fast is in its native base."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ._quoit import Handle
from ._types import Body, Headers, Settings, Stats

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Queue(Handle):
    """A named queue in the store at `path`. Both are made if they are missing, unless `create` is false.

    It works from any thread and after a fork, and it pickles by path. Listings show `consumer` as the holder of its
    jobs. The sizes and `mode` matter only when the file is made. `fifo`, `lease` and `max_attempts` are fixed when the
    queue is made, and giving another value later raises Conflict.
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
        mode: int | None = None,
        fifo: bool | None = None,
        lease: float | None = None,
        max_attempts: int | Literal["unlimited"] | None = None,
    ) -> None:
        # An absolute path means the same in a child that has changed its directory.
        self._address = (str(Path(os.fsdecode(path)).absolute()), name, consumer)
        self._open(
            *self._address,
            bool(create),
            capacity=capacity,
            slot_size=slot_size,
            heap=heap,
            peers=peers,
            mode=mode,
            fifo=fifo,
            lease=lease,
            max_attempts=max_attempts,
        )

    def _reopen(self) -> None:
        """The base calls this at the first use after a fork or unpickling."""
        self._open(*self._address, False)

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
        """What the queue and its store were made with."""
        return Settings(*self._settings())

    def put_nowait(self, body: Body, **headers: Unpack[Headers]) -> str:
        """Puts a message if there is room now, and else raises Full."""
        return self.put(body, False, **headers)

    def get_nowait(self) -> bytes:
        """Gets a body if one is ready now, and else raises Empty."""
        return self.get(False)

    def stats(self) -> Stats:
        """The queue's sizes. This reads every slot of the store."""
        counts = self._stats()
        return Stats(*counts[:-1], ready_by_priority=dict(enumerate(counts[-1], start=1)))

    def qsize(self) -> int:
        """How many messages are ready. This reads every slot of the store."""
        return self.stats().ready

    def empty(self) -> bool:
        """Whether no message is ready."""
        return not self.list("ready", 1)

    def close(self) -> None:
        """Lets go of the file. Calls that wait raise Closed; jobs and tickets go on working."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"quoit.Queue({self.path!r}, {self.name!r})"


def _unopened(kind: type[Queue]) -> Queue:
    """Opening waits for the first use, because an error while unpickling would hang a process pool."""
    return kind.__new__(kind)
