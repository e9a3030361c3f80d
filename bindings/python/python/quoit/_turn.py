"""Taking turns among all the threads and processes that use a file."""

import fcntl
import os
import threading
from collections.abc import Callable

from ._naps import naps

# The longest that a paused holder keeps anyone else waiting.
_PATIENCE = 1.0


class Turn:
    """A lock that a killed holder gives up. If a holder is paused, the others wait a second and go on without it.

    The child of a fork must close its copy, which would keep the lock of a parent that was killed.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._threads = threading.Lock()
        self._file = -1

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            if self._file < 0:
                self._file = os.open(self._path, os.O_RDONLY)
            if not self._try_lock():
                any(self._try_lock() for _ in naps(_PATIENCE))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if self._file >= 0:
                fcntl.flock(self._file, fcntl.LOCK_UN)
        finally:
            self._threads.release()

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self, _close: Callable[[int], None] = os.close) -> None:
        """`_close` is bound early, since this also runs while the interpreter ends."""
        file, self._file = self._file, -1
        if file >= 0:
            _close(file)

    __del__ = close
