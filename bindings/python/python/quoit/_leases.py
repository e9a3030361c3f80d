"""Renewing leases from a thread, which exists only while some block needs it."""

import os
import threading
import time
from contextlib import suppress
from types import TracebackType

from ._errors import Error
from ._quoit import Delivery

# The longest wait in seconds between two renewals, since a queue may be given a shorter lease at any time.
_LONGEST = 1.0
# Renewals in the time of one lease.
_RENEWALS = 4


def _next_time(job: Delivery) -> float:
    return time.monotonic() + min(_LONGEST, (job._lease() or _LONGEST * _RENEWALS) / _RENEWALS)


class _Renewer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[Renewing, float] = {}
        self._thread: threading.Thread | None = None
        self._wakes_at = 0.0

    def add(self, block: "Renewing") -> None:
        with self._changed:
            if not self._thread:
                thread = threading.Thread(target=self._run, name="quoit-leases", daemon=True)
                thread.start()
                self._thread = thread
            due = self._due[block] = _next_time(block.job)
            if due < self._wakes_at:
                self._changed.notify()

    def remove(self, block: "Renewing") -> None:
        with self._changed:
            self._due.pop(block, None)

    def _renew(self) -> None:
        for block, due in list(self._due.items()):
            if due <= time.monotonic():
                # The block itself learns of a loss, when it settles.
                with suppress(Error, OSError):
                    block.job.progress()
                self._due[block] = _next_time(block.job)

    def _run(self) -> None:
        with self._changed:
            while self._due:
                self._renew()
                self._wakes_at = min(self._due.values())
                self._changed.wait(self._wakes_at - time.monotonic())
            self._thread = None


_renewer = _Renewer()
# A child has neither the thread nor the deliveries.
os.register_at_fork(after_in_child=_renewer.reset)


class Renewing:
    """What Delivery.renewing gives."""

    def __init__(self, job: Delivery) -> None:
        self.job = job

    def __enter__(self) -> Delivery:
        # It may have been held for a while already.
        self.job.progress()
        _renewer.add(self)
        return self.job

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.job.__exit__(kind, error, traceback)
        finally:
            _renewer.remove(self)
