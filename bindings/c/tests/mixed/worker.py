"""The Python worker of run.py. It turns each job into a receipt, and hangs while it holds its HANG_AT-th job."""

import itertools
import signal
import sys

import quoit

path, hang_at = sys.argv[1:]
jobs, done = quoit.Queue(path, create=False), quoit.Queue(path, "done", create=False)
for count in itertools.count(1):
    job = jobs.take()
    number = job.properties["number"]
    if count == int(hang_at):
        print(number, flush=True)
        signal.pause()
    job.commit([(done, f"python {number} {job.delivery_count} ".encode() + job.body)], persistent=False)
