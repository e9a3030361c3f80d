"""The values that calls take and give."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

Body: TypeAlias = bytes | bytearray | memoryview | str
Seconds: TypeAlias = float | timedelta
State: TypeAlias = Literal["ready", "delayed", "in-flight", "dead"]


class Headers(TypedDict, total=False):
    """The keywords of the calls that put."""

    priority: int | None
    persistent: bool | None
    delay: Seconds | None
    ttl: Seconds | None
    key: str | None
    correlation_id: str | None
    trace_id: str | None
    properties: Mapping[str, bool | int | float | str] | None
    compress: bool


Message: TypeAlias = Body | tuple[Body, Headers]


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A queue's sizes. They are exact when nothing is moving."""

    ready: int
    delayed: int
    in_flight: int
    dead: int
    capacity: int
    """How many messages the store holds, in all its queues together."""
    damaged: int
    """How many damaged messages the store has ever found."""
    oldest_ready: float | None
    """Seconds since the oldest ready message was queued."""
    ready_by_priority: dict[int, int]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a queue and its store were made with."""

    capacity: int
    slot_size: int
    heap: int
    max_body: int
    durable: bool
    """Whether the file is on a disk, where a put is persistent unless it says otherwise."""
    fifo: bool
    lease: float | None
    max_attempts: int | Literal["unlimited"]
