"""The AnonymousStore class."""

from __future__ import annotations

import os
from typing import final

from ._errors import Closed
from ._quoit import create_anonymous


@final
class AnonymousStore:
    """A new store in memory that is in no directory. Give it wherever a path is wanted.

    This user's processes can open it until `close`, or until this process ends. It is gone once none has it open.
    """

    def __init__(
        self,
        *,
        capacity: int | None = None,
        slot_size: int | None = None,
        heap: int | None = None,
        peers: int | None = None,
        max_size: int | None = None,
    ) -> None:
        self._descriptor: int | None = create_anonymous(
            capacity=capacity, slot_size=slot_size, heap=heap, peers=peers, max_size=max_size
        )
        # This process's id as /proc knows it, which in a PID namespace may not be its own.
        self._path = f"/proc/{os.readlink('/proc/self')}/fd/{self._descriptor}"

    def __fspath__(self) -> str:
        if self._descriptor is None:
            raise Closed("this AnonymousStore has been closed")
        return self._path

    def close(self) -> None:
        """Takes away its path. Whatever has it open goes on working."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def __enter__(self) -> AnonymousStore:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("an AnonymousStore cannot be pickled; pass a Queue or a Topic of it, or os.fspath(store)")

    def __repr__(self) -> str:
        return f"<quoit.AnonymousStore at {self._path}>"
