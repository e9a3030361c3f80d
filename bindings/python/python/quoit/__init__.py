"""A lock-free, memory-mapped, persistent work queue that processes share through one file."""

import sys

from ._errors import (
    BadStore,
    Closed,
    Conflict,
    Empty,
    Error,
    Failed,
    Forked,
    Full,
    Lost,
    NoSuchQueue,
    NotFound,
    Replaced,
    TooLarge,
)
from ._queue import Queue
from ._quoit import VERSION, Envelope, Job, Snapshot, Ticket
from ._types import Headers, Settings, Stats

if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError("quoit needs the GIL; run Python without PYTHON_GIL=0")

__version__ = VERSION
__all__ = [
    "BadStore",
    "Closed",
    "Conflict",
    "Empty",
    "Envelope",
    "Error",
    "Failed",
    "Forked",
    "Full",
    "Headers",
    "Job",
    "Lost",
    "NoSuchQueue",
    "NotFound",
    "Queue",
    "Replaced",
    "Settings",
    "Snapshot",
    "Stats",
    "Ticket",
    "TooLarge",
]

# Tracebacks and pickles show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
