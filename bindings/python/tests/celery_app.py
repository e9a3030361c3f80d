"""The tasks of test_celery.py."""

import os
import time

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue
from kombu.common import Broadcast

import quoit.celery  # noqa: F401
import workers
from support import eventually


def make(url):
    app = Celery("tests", broker=url, backend=url, set_as_current=False)
    app.conf.update(worker_prefetch_multiplier=1, task_track_started=True, result_chord_retry_interval=0.05)
    news = Queue("news", Exchange("topics", "topic"), routing_key="news.*")
    app.conf.task_queues = [Queue("celery", routing_key="celery"), news, Broadcast("everyone")]

    def task(**options):
        return lambda function: app.task(name=function.__name__, shared=False, **options)(function)

    @task()
    def add(*numbers):
        return sum(numbers)

    @task()
    def total(numbers):
        return sum(numbers)

    @task()
    def echo(value):
        return value

    @task()
    def now():
        return time.time()

    @task()
    def fail():
        raise KeyError("no such thing")

    @task()
    def note(file, text):
        workers.note(file, text)

    @task(acks_late=True, reject_on_worker_lost=True)
    def sure(number):
        time.sleep(0.01)
        return number

    @task(bind=True, max_retries=2, track_started=False)
    def flaky(self, failures):
        if tries := self.request.retries:
            # Celery sends a retry before it stores that state, which could then replace a failure.
            eventually(lambda: str(app.AsyncResult(self.request.id).info) == f"not yet {tries - 1}")
        if tries < failures:
            raise self.retry(exc=OSError(f"not yet {tries}"), countdown=0.02)
        return self.request.retries

    @task(bind=True, acks_late=True, reject_on_worker_lost=True)
    def hold(self, file):
        self.update_state(state="HOLDING", meta={"file": file})
        workers.hold(file)
        return self.request.delivery_info["redelivered"]

    @task(bind=True, acks_late=True)
    def reject(self):
        raise Reject("not for me", requeue=not self.request.delivery_info["redelivered"])

    return app


app = make(os.environ["QUOIT_URL"]) if "QUOIT_URL" in os.environ else None
