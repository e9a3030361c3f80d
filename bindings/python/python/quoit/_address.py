"""The URL of a store, for Celery."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ._growing import Queues

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "transient": (_TRUTH.__getitem__, "true or false"),
    "zero_first": (_TRUTH.__getitem__, "true or false"),
    "max_size": (int, "a number of bytes"),
    "mode": (lambda text: int(text, 8), "an octal number, such as 660"),
}


@dataclass(frozen=True)
class Address:
    path: str
    transient: bool = False
    zero_first: bool = False
    max_size: int | None = None
    mode: int | None = None

    @staticmethod
    def parse(url: str | None) -> Address:
        parts = urlsplit(url or "")
        if parts.scheme != "quoit" or parts.netloc or parts.fragment or parts.path[:1] != "/" or parts.path[-1] == "/":
            raise ValueError(f"{url!r} must be quoit:// and a file's absolute path, as in quoit:///run/app/jobs.quoit")
        options = {}
        for name, text in parse_qsl(parts.query, keep_blank_values=True):
            if name not in _OPTIONS:
                raise ValueError(f"{url!r} has the option {name!r}; the options are {', '.join(_OPTIONS)}")
            read, wanted = _OPTIONS[name]
            try:
                options[name] = read(text.lower())
            except (KeyError, ValueError):
                raise ValueError(f"{name} is {text!r} in {url!r}, and must be {wanted}") from None
        return Address(unquote(parts.path), **options)

    def queues(self) -> Queues:
        return Queues(self.path, consumer="celery", max_size=self.max_size, mode=self.mode)
