"""Waiting in an asyncio event loop.

A wait holds nothing. Each call is made in its form that does not block, and the result is returned with no `await` in
between, so cancelling a wait cannot lose a message. A put that syncs runs in a thread, and is never left running.
"""

import asyncio
import itertools
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ._errors import Empty, Full
from ._quoit import Claim, Outcomes, Pollable, is_turn_over, timeout_seconds
from ._types import Seconds

T = TypeVar("T")

# Seconds between two tries of the puts behind one that finds no room, since they may need less.
_OVERTAKE = 0.2


def _is_final(error: Empty | Full) -> bool:
    return isinstance(error, Full) and error._is_final


async def _in_thread(attempt: Callable[[], T]) -> T:
    """Once this has returned or raised, `attempt` is over or will never start. A cancellation waits for that."""
    # Whichever side takes this first decides whether it starts.
    start = threading.Lock()

    def run() -> T:
        if not start.acquire(blocking=False):
            raise asyncio.CancelledError
        return attempt()

    future = asyncio.get_running_loop().run_in_executor(None, run)
    try:
        # Unlike awaiting the future, this leaves it alone when cancelled.
        await asyncio.wait([future])
    except asyncio.CancelledError:
        if start.acquire(blocking=False):
            future.cancel()
            raise
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()  # The cancellation takes its place.
        raise
    return future.result()


class _Sleeper:
    """One call's wait."""

    def __init__(self, timeout: float) -> None:
        self.loop = asyncio.get_running_loop()
        self._deadline = self.loop.time() + timeout
        self._future: asyncio.Future[None] | None = None
        self._woken = False
        self._pid = os.getpid()

    def is_late(self) -> bool:
        return self.loop.time() >= self._deadline

    def is_abandoned(self) -> bool:
        """Whether the loop must be left alone. A forked child shares its parent's selector."""
        return self.loop.is_closed() or os.getpid() != self._pid

    def wake(self) -> None:
        self._woken = True
        if self._future and not self._future.done() and not self.is_abandoned():
            self._future.set_result(None)

    async def sleep(self) -> None:
        """Returns once it is late, or has been woken since the last return."""
        if not self._woken:
            self._future = self.loop.create_future()
            timer = self.loop.call_at(self._deadline, self.wake) if self._deadline < math.inf else None
            try:
                await self._future
            finally:
                if timer:
                    timer.cancel()
        self._woken = False


class _Row:
    """The calls of one loop that wait for the same thing. The first listens, and wakes the next when it leaves."""

    def __init__(self, pollable: Pollable) -> None:
        self.pollable = pollable
        self.sleepers: OrderedDict[_Sleeper, None] = OrderedDict()
        self._overtaken = -math.inf

    def first(self) -> _Sleeper:
        return next(iter(self.sleepers))

    def wake_first(self) -> None:
        if self.sleepers:
            self.first().wake()

    def let_overtake(self, now: float) -> None:
        if now - self._overtaken >= _OVERTAKE:
            self._overtaken = now
            for sleeper in itertools.islice(self.sleepers, 1, None):
                sleeper.wake()

    async def listen(self, sleeper: _Sleeper) -> None:
        sleeper.loop.add_reader(self.pollable.fileno(), sleeper.wake)
        try:
            await sleeper.sleep()
        finally:
            if not sleeper.is_abandoned():
                sleeper.loop.remove_reader(self.pollable.fileno())


class Waiters:
    """The calls, in any loop, that wait for one object's messages, records or room. A copy has none."""

    def __init__(self) -> None:
        self._rows: dict[asyncio.AbstractEventLoop, _Row] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Waiters, ()

    def wake(self) -> None:
        """Makes them try again. Any thread may call this."""
        for loop, row in self._rows.copy().items():
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(row.wake_first)

    async def until(
        self, attempt: Callable[[], T], pollable: Callable[[], Pollable], timeout: Seconds | None, *, slow: bool = False
    ) -> T:
        """Repeats `attempt` while it raises Empty or Full, for `timeout` seconds. A `slow` one runs in a thread."""
        if is_turn_over():
            await asyncio.sleep(0)
        patience = timeout_seconds(timeout)
        try:
            return await _in_thread(attempt) if slow else attempt()
        except (Empty, Full) as error:
            if patience == 0 or _is_final(error):
                raise

        sleeper = _Sleeper(patience)
        row = self._rows.get(sleeper.loop) or self._rows.setdefault(sleeper.loop, _Row(pollable()))
        row.sleepers[sleeper] = None
        try:
            while True:
                if listens := row.first() is sleeper:
                    row.pollable.arm()
                try:
                    return await _in_thread(attempt) if slow else attempt()
                except (Empty, Full) as error:
                    if sleeper.is_late() or _is_final(error):
                        raise
                    if listens and isinstance(error, Full):
                        row.let_overtake(sleeper.loop.time())
                await (row.listen(sleeper) if listens else sleeper.sleep())
        finally:
            was_first = row.first() is sleeper
            del row.sleepers[sleeper]
            if not row.sleepers:
                del self._rows[sleeper.loop]
            elif was_first:
                row.wake_first()


class _Desk:
    """The calls of one loop that wait for results."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.outcomes = Outcomes()
        self.sleepers: dict[int, _Sleeper] = {}
        loop.add_reader(self.outcomes.fileno(), self._wake)

    def _wake(self) -> None:
        for key in self.outcomes.woken():
            if sleeper := self.sleepers.get(key):
                sleeper.wake()


_desks: dict[asyncio.AbstractEventLoop, _Desk] = {}


async def until_done(claim: Claim, timeout: Seconds | None) -> None:
    """Returns once `claim` is done, or after `timeout` seconds."""
    patience = timeout_seconds(timeout)
    if claim.done():
        return
    sleeper = _Sleeper(patience)
    loop, key = sleeper.loop, id(sleeper)
    desk = _desks.get(loop) or _desks.setdefault(loop, _Desk(loop))
    desk.sleepers[key] = sleeper
    try:
        while not claim.done() and not sleeper.is_late():
            desk.outcomes.watch(key, claim)
            await sleeper.sleep()
    finally:
        desk.outcomes.forget(key)
        del desk.sleepers[key]
        if not desk.sleepers:
            del _desks[loop]
            if not sleeper.is_abandoned():
                loop.remove_reader(desk.outcomes.fileno())
