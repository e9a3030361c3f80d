"""Waiting for what nobody signals."""

import math
import time
from collections.abc import Iterator

_LONGEST = 0.02


def naps(timeout: float | None) -> Iterator[None]:
    """Yields at once, and then after each nap until `timeout` has passed. A nap is an eighth of the wait so far."""
    start, patience = time.monotonic(), math.inf if timeout is None else timeout
    yield
    while (waited := time.monotonic() - start) < patience:
        time.sleep(min(waited / 8, _LONGEST, patience - waited))
        yield
