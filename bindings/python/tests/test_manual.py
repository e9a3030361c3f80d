"""The manual's programs, the example and the benchmark run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = "".join((folder / "README.md").read_text() for folder in (ROOT, ROOT.parents[1]))
PROGRAMS = re.findall(r"^```python\n(.*?)^```$", PAGES, re.M | re.S)


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_a_program_prints_what_its_comments_say(number, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAMS[number].replace("/dev/shm", str(tmp_path)))
    wanted = re.findall(r"print\(.*\)  # (.*)", PROGRAMS[number])
    assert wanted and run("program.py", cwd=tmp_path).splitlines() == wanted


def test_the_conversions_example():
    assert run(ROOT.parents[1] / "examples/conversions/run.py").endswith("every request had the right answer\n")


def test_the_benchmark_checks_out():
    assert "| Quoit, `put` and `get` |" in run(ROOT / "bench.py", "--rounds=1", "--seconds=0.002", "--only=Quoit")
