"""The Ticket class."""

from __future__ import annotations

from collections.abc import Generator
from typing import final

from ._loop import until_done
from ._quoit import Claim
from ._types import Seconds


@final
class Ticket:
    """A claim on a message's result, from whichever process finishes it. Queue.submit and Queue.ticket give one."""

    def __init__(self, _claim: Claim, /) -> None:
        self._claim = _claim

    @property
    def id(self) -> str:
        """The message's id. It is a Duplicate if the submission added nothing."""
        return self._claim.id

    def done(self) -> bool:
        """Whether `result` would not wait."""
        return self._claim.done()

    def result(self, timeout: Seconds | None = None) -> bytes:
        """Waits for the result. Raises Failed if there will be none, and TimedOut after `timeout` seconds."""
        return self._claim.result(timeout)

    async def result_async(self, timeout: Seconds | None = None) -> bytes:
        """Like `result`, for asyncio. Awaiting the ticket does the same. After a cancellation it still works."""
        await until_done(self._claim, timeout)
        return self._claim.result(0)

    def __await__(self) -> Generator[object, None, bytes]:
        return self.result_async().__await__()

    def close(self) -> None:
        """Gives up the claim, as dropping the ticket does. The message stays queued, and waiting calls raise Closed."""
        self._claim.close()

    def __enter__(self) -> Ticket:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Ticket cannot be pickled; pass its id, and call Queue.ticket in the other process")

    def __repr__(self) -> str:
        return f"<quoit.Ticket {self.id}>"
