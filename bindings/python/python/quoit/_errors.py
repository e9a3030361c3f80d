"""Everything that can go wrong."""

import queue
import sys
import warnings
from collections.abc import Sequence


class Error(Exception):
    """The base of Quoit's exceptions."""


class Empty(Error, queue.Empty):
    """No message was ready in time, or there was no new record or event."""


class Full(Error, queue.Full):
    """There was no room in time. Its text says what is full and what holds it, as of when that is first read."""

    ids: Sequence[str] = ()
    """From put_batch: the ids of the messages that did go in."""

    offsets: Sequence[int] = ()
    """From publish_batch: the offsets of the records that did go in."""

    # Making this a string reads every slot, once.
    _cause: object = ""
    # Whether the put must not wait for room.
    _is_final = False

    def __str__(self) -> str:
        return ": ".join(filter(None, [super().__str__(), str(self._cause)]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})" if self._cause else super().__repr__()


class TooLarge(Error, ValueError):
    """It could never fit, however long the caller waited."""


class Expired(Error, ValueError):
    """The message would expire before it could be delivered, and was not put."""


class Lost(Error):
    """The message is no longer held: its lease ended, it was moved or removed, or it is settled."""


class TimedOut(Error, TimeoutError):
    """A ticket had no result in time, or a queue did not drain."""


class Failed(Error):
    """A ticket's message ended with no result."""

    def __init__(self, id: str, reason: str, note: str | None) -> None:
        super().__init__(id, reason, note)
        self.id = id
        self.reason = reason
        """One of "max-attempts", "rejected", "damaged", "expired", "removed" and "result-lost"."""
        self.note = note
        """What its last holder said."""

    def __str__(self) -> str:
        return f"message {self.id} was not finished: {self.reason}" + (f": {self.note!r}" if self.note else "")


class ResultLost(Failed):
    """A ticket's message was finished, and its result had no room or was not kept. The work is done."""

    def __str__(self) -> str:
        return f"message {self.id} was finished, but the store had no room for its result, or has not kept it"


class Unknown(Error, LookupError):
    """The store never had a message with this id, or has not kept its outcome."""


class NotFound(Error, FileNotFoundError):
    """There is no such file."""


class AlreadyExists(Error, FileExistsError):
    """A backup never replaces a file."""


class NoSuchQueue(Error, LookupError):
    """The store has no such queue."""


class NoSuchTopic(Error, LookupError):
    """The store has no such topic."""


class NoSuchOffset(Error, LookupError):
    """The topic does not keep a record with that offset, and will not give it to its next one."""


class SubscriberInUse(Error):
    """A named subscriber can be open only once, and cannot be deleted meanwhile."""


class InFlightCap(Error):
    """The consumer holds as many messages as it may."""


class ReadOnly(Error):
    """The call would write to a store that was opened for reading only."""


class Deleted(Error):
    """The queue or topic has been deleted. One that has its name now is another."""


class NotEmpty(Error):
    """The queue has messages, so it is deleted only by force."""


class Conflict(Error):
    """The request contradicts the queue's settings."""


class BadStore(Error):
    """The file is not a store, is damaged, or needs a newer Quoit."""


class Replaced(Error):
    """The file was deleted or replaced. Open it again."""


class Forked(Error):
    """The delivery, ticket, reservation, subscriber or listener belongs to the parent process."""


class Closed(Error, ValueError):
    """The queue is closed, and for a take it has also drained. Or the object that was used is closed."""


def warn(text: str) -> None:
    """Warns about the caller's line, however many of the package's frames lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
