"""The Topic class. What has to be fast is in its native base."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._loop import Waiters
from ._quoit import TopicHandle
from ._subscriber import Subscriber
from ._types import Body, Idle, Seconds, SubscriberStats, TopicStats, WhenFull

if TYPE_CHECKING:
    from typing_extensions import Self


class Topic(TopicHandle):
    """A named topic in the store at `path`. Both are made if they are missing, unless `create` is false.

    Every subscriber gets every record, in one order. It works from any thread and after a fork, and it pickles by path.
    A topic's `size` and `when_full` cannot be changed: giving another value than an existing one has raises ValueError.
    `first_offset` matters only when the topic is made, and `mode` when the file is. `idle` is how publishing waits.
    """

    def __init__(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        name: str,
        *,
        create: bool = True,
        size: int | None = None,
        when_full: WhenFull | None = None,
        first_offset: int | None = None,
        idle: Idle = "sleep",
        mode: int | None = None,
        read_only: bool = False,
        prefault: bool = False,
        mlock: bool = False,
    ) -> None:
        # An absolute path means the same in a child that has changed its directory.
        self._address = (str(Path(os.fsdecode(path)).absolute()), name)
        self._manner: dict[str, Any] = {"idle": idle, "read_only": read_only, "prefault": prefault, "mlock": mlock}
        self._publishers = Waiters()
        self._open(
            *self._address,
            bool(create),
            size=size,
            when_full=when_full,
            first_offset=first_offset,
            mode=mode,
            **self._manner,
        )

    def _open_again(self) -> None:
        """The base calls this at the first use after a fork or unpickling."""
        self._open(*self._address, False, **self._manner)

    def __reduce__(self) -> tuple[object, ...]:
        return _unopened, (type(self),), self.__dict__

    @property
    def path(self) -> str:
        """The store's absolute path."""
        return self._address[0]

    @property
    def name(self) -> str:
        """The topic's name."""
        return self._address[1]

    async def publish_async(self, body: Body, timeout: Seconds | None = None) -> int:
        """Like `publish`. If it is cancelled too late to publish nothing, the CancelledError has `offsets`."""
        frozen = self._freeze(body)
        offsets: list[int] = []

        def attempt() -> int:
            offsets.append(self.publish(frozen, 0))
            return offsets[0]

        try:
            return await self._publishers.until(attempt, self._room, timeout, slow=self.durable)
        except BaseException as error:
            vars(error)["offsets"] = offsets or vars(error).get("offsets", [])
            raise

    def subscriber(
        self, name: str, *, manual_commit: bool = False, copy: bool = True, idle: Idle = "sleep"
    ) -> Subscriber:
        """The subscriber called `name`, where it last committed. A new one begins at the oldest record that is kept.

        Publishers wait for it until it is deleted, even while it is not open. It can be open only once.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be str, not {type(name).__name__}; reader() gives a subscriber with no name")
        return Subscriber(self, name, bool(manual_commit), bool(copy), idle)

    def reader(self, *, idle: Idle = "sleep") -> Subscriber:
        """A subscriber with no name, at the oldest record that is kept. Publishers never wait for it."""
        return Subscriber(self, None, False, True, idle)

    def stats(self) -> TopicStats:
        """Its offsets, and those of its named subscribers."""
        first, following, used, rows = self._stats()
        subscribers = {name: SubscriberStats(offset=offset, lag=lag, pid=pid) for name, offset, lag, pid in rows}
        return TopicStats(first_offset=first, next_offset=following, used=used, subscribers=subscribers)

    def backup(self, path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> int:
        """Like Queue.backup."""
        return self._backup(os.fsdecode(path))

    def close(self) -> None:
        """Lets go of the file. Calls that wait for room raise Closed; subscribers go on working."""
        self._close()
        self._publishers.wake()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"quoit.Topic({self.path!r}, {self.name!r})"


def _unopened(kind: type[Topic]) -> Topic:
    """Opening waits for the first use, because an error while unpickling would hang a process pool."""
    return kind.__new__(kind)
