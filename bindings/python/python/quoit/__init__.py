"""A lock-free, memory-mapped, persistent work queue that processes share through one file."""

import sys as _sys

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
    Lost,
    NoSuchQueue,
    NotEmpty,
    NotFound,
    Replaced,
    ResultLost,
    TimedOut,
    TooLarge,
    Unknown,
)
from ._joinable import JoinableQueue, ShutDown
from ._queue import Queue
from ._quoit import VERSION as _VERSION
from ._quoit import Delivery, Envelope, Snapshot
from ._ticket import Ticket
from ._types import Duplicate, Headers, QueueOptions, Settings, Sizes, Standing, Stats

if not getattr(_sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("quoit needs the GIL; run Python without PYTHON_GIL=0")

__version__ = _VERSION
__all__ = [
    "AlreadyExists",
    "BadStore",
    "Closed",
    "Conflict",
    "Deleted",
    "Delivery",
    "Duplicate",
    "Empty",
    "Envelope",
    "Error",
    "Expired",
    "Failed",
    "Forked",
    "Full",
    "Headers",
    "JoinableQueue",
    "Lost",
    "NoSuchQueue",
    "NotEmpty",
    "NotFound",
    "Queue",
    "QueueOptions",
    "Replaced",
    "ResultLost",
    "Settings",
    "ShutDown",
    "Sizes",
    "Snapshot",
    "Standing",
    "Stats",
    "Ticket",
    "TimedOut",
    "TooLarge",
    "Unknown",
]

# Tracebacks and pickles show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
