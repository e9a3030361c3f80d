"""Taking from a queue in somebody else's event loop."""

import select
from collections.abc import Sequence

from ._errors import Closed, Empty
from ._queue import Queue
from ._quoit import Delivery


class Inbox:
    """A queue with a descriptor, which is readable until `take` gives None, and again once a message may be ready."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._pollable = queue._messages()

    def fileno(self) -> int:
        return self._pollable.fileno()

    def take(self) -> Delivery | None:
        """The next message, if one is ready now. A closed queue is just empty, since it may be reopened."""
        try:
            return self._queue.take(0)
        except (Empty, Closed):
            self._pollable.arm()
        try:
            return self._queue.take(0)
        except (Empty, Closed):
            return None


def wait_for_any(inboxes: Sequence[Inbox], seconds: float) -> None:
    """Sleeps until one is readable. Under gevent and eventlet, which replace these calls, other greenlets go on."""
    if not hasattr(select, "poll"):
        select.select(inboxes, [], [], seconds)
        return
    poll = select.poll()
    for inbox in inboxes:
        poll.register(inbox.fileno(), select.POLLIN)
    poll.poll(seconds * 1000)
