"""The values that calls take and give."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

Body: TypeAlias = bytes | bytearray | memoryview | str
Idle: TypeAlias = Literal["sleep", "yield", "spin"]
Kind: TypeAlias = Literal["push", "take", "finish"]
Properties: TypeAlias = Mapping[str, bool | int | float | str]
Seconds: TypeAlias = float | timedelta
State: TypeAlias = Literal["ready", "delayed", "in-flight", "dead"]
WhenFull: TypeAlias = Literal["wait", "drop-oldest"]


class Duplicate(str):
    """The id that a put gives when its `dedup` key is known: that of the first message. Nothing was added."""

    __slots__ = ()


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
    group: str | None
    dedup: str | None


Message: TypeAlias = Body | tuple[Body, Headers]


class QueueOptions(TypedDict, total=False):
    """The keywords of Queue.set."""

    lease: Seconds | None
    max_attempts: int | Literal["unlimited"]
    retry: str | Seconds | None
    transient: bool
    limit: int | None
    when_full: WhenFull
    keep_dead: Seconds | None
    fair: bool
    dedup_window: Seconds
    keep_results: Seconds | None


class Sizes(TypedDict, total=False):
    """The keywords of Queue.resize."""

    capacity: int
    heap: int
    peers: int
    keys: int
    max_size: int | None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A queue's sizes, its totals since it was made, and its store's usage. They are exact when nothing is moving."""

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
    pushed: int = 0
    """Messages that have come in: put, committed or forwarded."""
    finished: int = 0
    """Those that were finished, or forwarded to another queue."""
    failed: int = 0
    """Deliveries that ended in failure."""
    expired: int = 0
    """Messages whose time to live ran out, and dead letters whose stay did."""
    dropped: int = 0
    """Messages that were dropped to make room."""
    removed: int = 0
    slots_used: int = 0
    """The store's slots that are not free, whatever has them."""
    results: int = 0
    """Those of them whose messages have ended, and whose results are kept, or have not been read by their tickets."""
    heap_used: int = 0
    """Bytes of the store's heap that are in use."""
    peers_used: int = 0
    keys: int = 0
    """How many de-duplication keys and grouped messages fit in the store now. That is none until the first comes."""
    keys_used: int = 0
    format: int = 0
    """The version of the file's format."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A queue's settings and its store's sizes, at one moment."""

    capacity: int
    slot_size: int
    heap: int
    max_body: int
    durable: bool
    """Whether the file is on a disk, so that a put can be persistent."""
    fifo: bool
    lease: float | None
    max_attempts: int | Literal["unlimited"]
    peers: int = 0
    keys: int = 0
    file_size: int = 0
    max_size: int | None = None
    """The size in bytes up to which the file grows by itself."""
    retry: str | None = None
    """The waits after failures, unless they are the growing ones."""
    transient: bool = False
    """Whether a put that does not say is transient. In memory it always is."""
    limit: int | None = None
    when_full: WhenFull = "wait"
    keep_dead: float | None = None
    fair: bool = False
    dedup_window: float = 300.0
    keep_results: float | None = None
    closed: bool = False
    """Whether the queue is closed to puts."""
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What has become of a message, at one moment."""

    state: Literal["waiting", "running", "finished", "dead", "removed", "expired", "unknown"]
    progress: str | None = None
    """Its holder's latest text, while it is running."""
    result: bytes | None = None
    """What it was finished with, unless the store had no room for that."""
    reason: Literal["max-attempts", "rejected", "damaged", "result-lost"] | None = None
    """Why it is dead, or is finished with no result."""
    note: str | None = None
    """What the last holder of a dead letter said."""


@dataclass(frozen=True, kw_only=True)
class SubscriberStats:
    """How far a named subscriber has come."""

    offset: int
    """That of the first record that it has not committed."""
    lag: int
    """How many records have been published from there on."""
    pid: int | None
    """The process that has it open, if one has."""


@dataclass(frozen=True, kw_only=True)
class TopicStats:
    """What a topic holds, and who lags."""

    first_offset: int
    """That of the oldest record that is kept."""
    next_offset: int
    """That which the next record will get."""
    used: int
    """Bytes of its size that the records which are kept take."""
    subscribers: dict[str, SubscriberStats]


@dataclass(frozen=True, kw_only=True)
class Check:
    """What a check of a store found."""

    problems: list[str]
    """What is wrong, a line each, up to 1,000. Empty for a sound store."""
    messages: int
    set_aside: int
    """How many of the messages are dead letters that were set aside as damaged earlier."""
    topics: int
    in_use: bool
    awaits_rebuild: bool
    """Whether the next opening rebuilds it, as after a copy or a restart of the machine."""
