"""The manual's programs, the example and the benchmark run."""

import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import quoit

ROOT = Path(__file__).parents[1]
PAGES = ["bindings/python/README.md", "bindings/python/docs/joinable.md", "docs/tutorial.md"]
TEXT = "".join((ROOT.parents[1] / page).read_text() for page in PAGES)
PROGRAMS = re.findall(r"^```python\n(.*?)^```$", TEXT, re.M | re.S)


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_a_program_prints_what_its_comments_say(number, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAMS[number])
    wanted = re.findall(r"print\(.*\)  # (.*)", PROGRAMS[number])
    assert wanted and run("program.py", cwd=tmp_path).splitlines() == wanted


def test_the_conversions_example():
    assert run(ROOT.parents[1] / "examples/conversions/run.py").endswith("every request had the right answer\n")


def test_the_benchmark_checks_out():
    assert "| Quoit, `put` and `get` |" in run(ROOT / "bench.py", "--rounds=1", "--seconds=0.002", "--only=Quoit")


def test_the_benchmark_leaves_the_next_lap_in_the_queue(tmp_path):
    bench = runpy.run_path(ROOT / "bench.py")
    with quoit.Queue(tmp_path / "laps.quoit") as queue:
        queue.put_batch([b"\x01"] * 200)
        get_batch = functools.partial(queue.get_batch, timeout=0)
        assert bench["get_batches"](SimpleNamespace(get_batch=get_batch), 150) == 150
        assert len(get_batch(100)) == 50
