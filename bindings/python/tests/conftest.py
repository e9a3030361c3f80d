import os
import tempfile

import pytest

import quoit


def pytest_terminal_summary(terminalreporter):
    """Tells scripts/check-skips.py of each test or module that did not run, or was expected to fail."""
    reports = [*terminalreporter.getreports("skipped"), *terminalreporter.getreports("xfailed")]
    with open(os.environ.get("QUOIT_SKIPS", os.devnull), "a") as skips:
        for report in reports:
            cause = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
            print(f"{report.nodeid.split('[')[0].split('::')[-1]}: {cause}", file=skips)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.quoit"


@pytest.fixture
def q(path):
    with quoit.Queue(path, capacity=1024, heap=1 << 20) as queue:
        yield queue


@pytest.fixture
def disk(q):
    if not q.settings.durable:
        pytest.skip("the temporary directory is not on a disk")
    return q


@pytest.fixture
def memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, quoit.Queue(f"{scratch}/jobs.quoit") as queue:
        yield queue


@pytest.fixture
def full(tmp_path):
    with quoit.Queue(tmp_path / "full.quoit", capacity=2, heap=1 << 16) as queue:
        queue.put_batch([b"a", b"b"])
        yield queue


@pytest.fixture
def topic(memory):
    """The smallest topic, in memory. It holds about 30 records of 100 bytes."""
    with quoit.Topic(memory.path, "ticks", size=4096) as made:
        yield made
