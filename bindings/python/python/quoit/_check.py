"""Verifying a store."""

import os

from . import _quoit
from ._types import Check


def check(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> Check:
    """Verifies every invariant and checksum of the store at `path`, without writing to it. It may be in use."""
    return Check(**_quoit.check(os.fsdecode(path)))
