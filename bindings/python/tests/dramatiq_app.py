"""The actors of test_dramatiq.py."""

import os
import time
from types import SimpleNamespace

import dramatiq

import quoit.dramatiq
import workers


def make(path, **options):
    broker = quoit.dramatiq.Broker(path, **options)
    dramatiq.set_broker(broker)

    @dramatiq.actor
    def note(file, text):
        workers.note(file, text)

    @dramatiq.actor
    def sure(file, text):
        time.sleep(0.01)
        workers.note(file, text)

    @dramatiq.actor
    def stamp(file):
        workers.note(file, time.time())

    @dramatiq.actor
    def double(number):
        return 2 * number

    @dramatiq.actor(max_retries=2, min_backoff=10, max_backoff=20)
    def flaky(file, failures):
        workers.note(file, "tried")
        if len(workers.notes(file)) <= failures:
            raise OSError("not yet")

    @dramatiq.actor(queue_name="slow")
    def hold(file):
        workers.hold(file)

    return SimpleNamespace(broker=broker, path=path, **broker.actors)


if "QUOIT_PATH" in os.environ:
    make(os.environ["QUOIT_PATH"])
