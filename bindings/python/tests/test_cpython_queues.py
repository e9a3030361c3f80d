"""CPython's own tests of its queues, from this interpreter's `test` package, run against JoinableQueue."""

import itertools
import multiprocessing
import queue
import re
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace

import pytest
from test import _test_multiprocessing, test_queue

import quoit

# The manual lists each of these with its reason.
CANNOT_APPLY = {
    "test_failing_queue": "it overrides the private methods _put and _get",
    "test_references": "it puts instances of a local class, which cannot be pickled",
    "test_queue_feeder_donot_stop_onexc": "it wants put to hide an error in pickling, as a feeder thread does",
    "test_queue_feeder_on_queue_feeder_error": "it subclasses multiprocessing's queue, to hook its feeder thread",
    "test_closed_queue_empty_exceptions": "it wants empty() to fail on the pipe that a feeder thread has closed",
}
MODULE = SimpleNamespace(Empty=queue.Empty, Full=queue.Full, ShutDown=getattr(queue, "ShutDown", quoit.ShutDown))


class Queue(quoit.JoinableQueue):
    """The tests tell the order to expect by this name, and give no path."""

    paths = iter(())

    def __init__(self, maxsize=0):
        super().__init__(next(self.paths), maxsize)


MODULE.Queue = Queue


def suites():
    class Threads(test_queue.QueueTest, unittest.TestCase):
        queue = MODULE

    class Failing(test_queue.FailingQueueTest, unittest.TestCase):
        queue = MODULE

    class Simple(test_queue.BaseSimpleQueueTest, unittest.TestCase):
        queue, type2test = MODULE, Queue

    class Processes(_test_multiprocessing._TestQueue, _test_multiprocessing.ProcessesMixin, unittest.TestCase):
        Queue = JoinableQueue = MODULE.Queue

    # A process that is not forked finds its target by this name.
    Processes.__qualname__ = "Processes"
    return {suite.__name__: suite for suite in (Threads, Failing, Simple, Processes)}


SUITES = suites()
CASES = [(suite, name) for suite in SUITES for name in unittest.TestLoader().getTestCaseNames(SUITES[suite])]


def __getattr__(name):
    if name == "Processes":
        return SUITES[name]
    raise AttributeError(name)


@pytest.fixture
def folder(monkeypatch):
    """Where each queue of a case is made. Some cases ask `multiprocessing` itself for theirs."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        monkeypatch.setattr(Queue, "paths", map(f"{scratch}/{{}}.quoit".format, itertools.count()))
        monkeypatch.setattr(multiprocessing, "Queue", Queue)
        monkeypatch.setattr(multiprocessing, "JoinableQueue", Queue)
        yield Path(scratch)


def run(suite, name):
    result = unittest.TestResult()
    SUITES[suite](name).run(result)
    return result


@pytest.mark.parametrize(("suite", "name"), [case for case in CASES if case[1] not in CANNOT_APPLY])
def test_a_case_passes(suite, name, folder):
    result = run(suite, name)
    assert result.wasSuccessful(), "".join(text for _, text in result.errors + result.failures)
    assert not result.skipped and any(folder.iterdir()), "it made no queue of Quoit's"


def test_the_cases_notice_a_wrong_queue(folder, monkeypatch):
    monkeypatch.setattr(Queue, "task_done", lambda self: None)
    monkeypatch.setattr(Queue, "qsize", lambda self: 0)
    assert run("Threads", "test_queue_task_done").failures and run("Processes", "test_qsize").failures


def test_the_manual_lists_the_cases_that_cannot_apply():
    manual = (Path(__file__).parents[1] / "docs/joinable.md").read_text()
    assert sorted(re.findall(r"^\| `(test_\w+)`", manual, re.M)) == sorted(CANNOT_APPLY)
    assert len(CASES) >= 24
