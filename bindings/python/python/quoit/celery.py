"""Celery on one host. Importing this makes `quoit:///path/to/file` a broker and a result backend."""

# mypy: allow-subclassing-any, disable-error-code="import-untyped"

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

try:
    from celery import signals, states
except ModuleNotFoundError as _missing:
    raise ModuleNotFoundError(
        "quoit.celery needs Celery: pip install 'quoit[celery]'", name=_missing.name
    ) from _missing
from celery.app.backends import BACKEND_ALIASES
from celery.backends.base import KeyValueStoreBackend
from celery.exceptions import TimeoutError as ResultTimeout
from kombu.transport import TRANSPORT_ALIASES

from ._address import Address
from ._kombu import Transport
from ._naps import naps
from ._table import Table

__all__ = ["Backend", "Transport"]

_Meta = dict[str, Any]

# Seconds between two looks of a worker for children that have died.
_CHILD_WATCH = 0.25


class Backend(KeyValueStoreBackend):
    """Keeps each result as a message of the queue `celery.results`, until `result_expires` has passed."""

    supports_autoexpire = True
    supports_native_join = True
    supports_result_compression = True

    def __init__(self, app: Any, url: str | None = None, **options: Any) -> None:
        super().__init__(app=app, url=url, **options)
        address = Address.parse(url)
        self._table = Table(address.queues(), "celery.results")
        self._persistent = None if self.prepare_persistent() and not address.transient else False

    def as_uri(self, include_password: bool = False) -> str:
        return str(self.url)

    def __reduce__(self, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        return super().__reduce__(args, {**(kwargs or {}), "url": self.url, "expires": self.expires})

    def get(self, key: bytes) -> bytes | None:
        return self._table.get(key.decode())

    def mget(self, keys: Iterable[bytes]) -> list[bytes | None]:
        return [self.get(key) for key in keys]

    def set(self, key: bytes, value: bytes | str) -> None:
        self._set_with_state(key, value, states.SUCCESS)

    def _set_with_state(self, key: bytes, value: bytes | str, state: str) -> None:
        # Only an outcome waits for the disk. Progress does not.
        persistent = self._persistent if state in states.READY_STATES else False
        self._table.set(key.decode(), value, self.expires or None, persistent, self._is_success)

    def _is_success(self, value: bytes) -> bool:
        """Celery looks for a success before it stores. A retry's own can come just after that look."""
        meta = self.decode(value)
        return isinstance(meta, dict) and meta.get("status") == states.SUCCESS

    def delete(self, key: bytes) -> None:
        self._table.delete(key.decode())

    # Celery's own waits look twice a second, and here a look costs microseconds.

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        on_message: Callable[[_Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Callable[..., object] | None = None,
        propagate: bool = True,
        **options: Any,
    ) -> Any:
        result._maybe_set_cache(self.wait_for(result.id, timeout, on_message=on_message, on_interval=on_interval))
        return result.maybe_throw(propagate=propagate, callback=callback)

    def wait_for(self, task_id: str, timeout: float | None = None, *_: object, **options: Any) -> _Meta:
        self._ensure_not_eager()
        return next(self.get_many([task_id], timeout, **options))[1]

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        interval: float | None = None,
        no_ack: bool = True,
        on_message: Callable[[_Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        READY_STATES: frozenset[str] = states.READY_STATES,
    ) -> Iterator[tuple[str, _Meta]]:
        """Yields each task's id and outcome as it comes. `on_message` gets every state that is seen."""
        # What each task's value was at the last look.
        waiting: dict[str, bytes | None] = dict.fromkeys(task_ids)
        for looks, _ in enumerate(naps(timeout), 1):
            for task_id, before in list(waiting.items()):
                meta = self._cache.get(task_id) if looks == 1 else None
                if meta is None or meta["status"] not in READY_STATES:
                    value = waiting[task_id] = self.get(self.get_key_for_task(task_id))
                    if value is None or value == before:
                        continue
                    meta = self.decode_result(value)
                    if on_message:
                        on_message(meta)
                if meta["status"] in READY_STATES:
                    # A chord finds the task that failed by this.
                    self._cache[task_id] = meta
                    del waiting[task_id]
                    yield task_id, meta
            if not waiting or looks == max_iterations:
                return
            if on_interval:
                on_interval()
        raise ResultTimeout("The operation timed out.")


def _watch_children(sender: Any, **_: object) -> None:
    """The prefork pool can hear of a child's death too early to reap it, and itself looks again only after 5 s."""
    if sender.hub is not None and isinstance(sender.conninfo.transport, Transport):
        sender.hub.call_repeatedly(_CHILD_WATCH, sender.pool.maintain_pool)


signals.worker_ready.connect(_watch_children)
TRANSPORT_ALIASES["quoit"] = f"{__name__}:Transport"
BACKEND_ALIASES["quoit"] = f"{__name__}:Backend"
