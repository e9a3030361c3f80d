"""Telling data from addresses, which mean nothing to the process that takes the message."""

import re
from typing import Any

# In a buffer's format: an object, a pointer, a function, or one of ctypes' strings. "Z" before a float is complex.
_ADDRESS = re.compile(r"[OP&Xz]|Z(?![efdg])")
_FIELD_NAME = re.compile(r":[^:]*:")


def holds_addresses(view: memoryview) -> bool:
    if _ADDRESS.search(_FIELD_NAME.sub(" ", view.format)):
        return True
    # ctypes gives the format of a union or a packed structure as bytes, and leaves out inherited fields.
    kind = type(view.obj)
    return type(kind).__module__ == "_ctypes" and _has_address(kind)


def _has_address(kind: Any) -> bool:
    """Whether a ctypes type is, or contains, a pointer or an object."""
    import ctypes  # A program that has such a type has imported it already, and others need not.

    if issubclass(kind, ctypes.Array):
        return _has_address(kind._type_)
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        return any(_has_address(field[1]) for base in kind.__mro__ for field in vars(base).get("_fields_", ()))
    return bool(_ADDRESS.search(memoryview(kind()).format))
