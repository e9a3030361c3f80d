"""Turns the CSV table on standard input into JSON. It knows nothing of the queue.

To stand in for a converter with bugs, it crashes on the first attempt at one table in four.
"""

import csv
import io
import json
import os
import signal
import sys

table = sys.stdin.buffer.read()
if sum(table) % 4 == 0 and os.environ.get("QUOIT_ATTEMPT") == "1":
    os.kill(os.getpid(), signal.SIGKILL)
try:
    json.dump(list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"), newline=""), strict=True)), sys.stdout)
except (UnicodeDecodeError, csv.Error) as error:
    sys.exit(f"not a CSV table: {error}")
