"""The programs on the pages under docs/ run, and so does their benchmark."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import quoit

ROOT = Path(__file__).parents[1]


def program(page):
    return re.search(r"^```python\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_joinable_queues_program(tmp_path):
    (tmp_path / "program.py").write_text(program("joinable.md"))
    assert run("program.py", cwd=tmp_path) == "1024\n"


@pytest.mark.parametrize(
    ("name", "send", "queue"), [("celery", "add.delay(2, 3)", "celery"), ("dramatiq", "greet.send('world')", "default")]
)
def test_a_frameworks_program_sends(name, send, queue, tmp_path):
    run("-c", program(f"{name}.md").replace("/var/lib/app", str(tmp_path)) + send)
    assert quoit.Queue(tmp_path / f"{name}.quoit", queue, create=False).qsize() == 1


def test_the_benchmark_of_the_joinable_queue():
    table = run(ROOT / "bench_drop_ins.py", "--rounds=1", "--seconds=0.002", "--only=JoinableQueue")
    assert table.count("| `JoinableQueue`") == 2
