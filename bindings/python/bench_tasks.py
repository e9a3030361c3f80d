"""The empty tasks of bench_drop_ins.py, which its workers import. Each leaves one byte in a file, to be counted."""

# mypy: allow-untyped-calls, disable-error-code="import-untyped"

import os
from typing import Any

import celery
import dramatiq
from dramatiq.brokers.redis import RedisBroker

import quoit.celery
import quoit.dramatiq


def celery_task(url: str, tally: str, results: bool) -> Any:
    app, file = (
        celery.Celery("bench", broker=url, backend=url if results else None),
        os.open(tally, os.O_WRONLY | os.O_APPEND),
    )

    def empty() -> None:
        os.write(file, b".")

    return app.task(empty, name="empty", shared=False, lazy=False)


def dramatiq_actor(url: str, tally: str) -> Any:
    path, _, query = url.removeprefix("quoit://").partition("?")
    broker: dramatiq.Broker
    broker = quoit.dramatiq.Broker(path, transient=bool(query)) if url.startswith("quoit:") else RedisBroker(url=url)
    dramatiq.set_broker(broker)
    file = os.open(tally, os.O_WRONLY | os.O_APPEND)

    def empty() -> None:
        os.write(file, b".")

    return dramatiq.actor(empty)


if framework := os.environ.get("BENCH_FRAMEWORK"):
    if framework == "celery":
        app = celery_task(os.environ["BENCH_URL"], os.environ["BENCH_TALLY"], bool(os.environ["BENCH_RESULTS"])).app
    else:
        dramatiq_actor(os.environ["BENCH_URL"], os.environ["BENCH_TALLY"])
