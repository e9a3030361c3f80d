"""Sends tables to two web processes while their converters crash and a whole worker is killed."""

import contextlib
import http.client
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import quoit

HERE = Path(__file__).resolve().parent
TABLES = 16


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def port_of(web: subprocess.Popen[str]) -> int:
    assert web.stdout
    return int(web.stdout.readline())


def post(port: int, table: bytes) -> tuple[int, str]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/", table)
        response = connection.getresponse()
        return response.status, response.read().decode()


def wait_until_held(queue: quoit.Queue) -> list[quoit.Snapshot]:
    deadline = time.monotonic() + 30
    while not (held := queue.list("in-flight")):
        if time.monotonic() > deadline:
            sys.exit("the worker took nothing")
        time.sleep(0.01)
    return held


def main(path: Path) -> None:
    queue = quoit.Queue(path, "conversions")
    web = [sys.executable, HERE / "web.py", path]
    work = ["quoit", "work", path, "-q", "conversions", "-j", 2, "--retry", "2*20ms", "--time-limit", "30s", "--"]

    with running(*web) as first, running(*web) as second, ThreadPoolExecutor(4) as clients:
        ports = [port_of(first), port_of(second)]
        answers = [clients.submit(post, ports[n % 2], b"n,square\r\n%d,%d\r\n" % (n, n * n)) for n in range(TABLES)]
        refusal = clients.submit(post, ports[0], b"\xff is not text")

        with running(*work, "sleep", 5) as hung:
            print(f"killing a worker that holds message {wait_until_held(queue)[0].id}")
            hung.kill()

        with running(*work, sys.executable, "-S", HERE / "convert.py"):
            for n, answer in enumerate(answers):
                if answer.result() != (200, json.dumps([{"n": str(n), "square": str(n * n)}])):
                    sys.exit(f"table {n} came back as {answer.result()}")
            status, text = refusal.result()

    print(f"{TABLES} tables were converted, and a bad one got {status}: {text.strip()}")
    if status != 422 or "not a CSV table" not in text or len(queue.list("dead")) != 1:
        sys.exit("the bad table should be refused, and be the only dead letter")
    print("every request had the right answer")


if __name__ == "__main__":
    if not shutil.which("quoit"):
        sys.exit("the quoit command is not on the PATH; install it with: cargo install --locked --path cli")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch) / "conversions.quoit")
