"""A lock-free, memory-mapped, persistent work queue that processes share through one file."""

import sys as _sys

from ._anonymous import AnonymousStore
from ._check import check
from ._consumer import Consumer
from ._errors import (
    AlreadyExists,
    BadStore,
    Closed,
    Conflict,
    Deleted,
    Empty,
    Error,
    Expired,
    Failed,
    Forked,
    Full,
    InFlightCap,
    Lost,
    NoSuchOffset,
    NoSuchQueue,
    NoSuchTopic,
    NotEmpty,
    NotFound,
    ReadOnly,
    Replaced,
    ResultLost,
    SubscriberInUse,
    TimedOut,
    TooLarge,
    Unknown,
)
from ._joinable import JoinableQueue, ShutDown
from ._queue import Queue
from ._quoit import VERSION as _VERSION
from ._quoit import Delivery, Envelope, Event, Listener, Record, Reservation, Snapshot
from ._subscriber import Subscriber
from ._ticket import Ticket
from ._topic import Topic
from ._types import (
    Check,
    Duplicate,
    Headers,
    QueueOptions,
    Settings,
    Sizes,
    Standing,
    Stats,
    SubscriberStats,
    TopicStats,
)

if not getattr(_sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("quoit needs the GIL; run Python without PYTHON_GIL=0")

__version__ = _VERSION
__all__ = [
    "AlreadyExists",
    "AnonymousStore",
    "BadStore",
    "Check",
    "Closed",
    "Conflict",
    "Consumer",
    "Deleted",
    "Delivery",
    "Duplicate",
    "Empty",
    "Envelope",
    "Error",
    "Event",
    "Expired",
    "Failed",
    "Forked",
    "Full",
    "Headers",
    "InFlightCap",
    "JoinableQueue",
    "Listener",
    "Lost",
    "NoSuchOffset",
    "NoSuchQueue",
    "NoSuchTopic",
    "NotEmpty",
    "NotFound",
    "Queue",
    "QueueOptions",
    "ReadOnly",
    "Record",
    "Replaced",
    "Reservation",
    "ResultLost",
    "Settings",
    "ShutDown",
    "Sizes",
    "Snapshot",
    "Standing",
    "Stats",
    "Subscriber",
    "SubscriberInUse",
    "SubscriberStats",
    "Ticket",
    "TimedOut",
    "TooLarge",
    "Topic",
    "TopicStats",
    "Unknown",
    "check",
]

# Tracebacks and pickles show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
