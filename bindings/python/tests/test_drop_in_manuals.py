"""The pages on Celery and Dramatiq run, with real workers, and so does their benchmark."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import quoit

ROOT = Path(__file__).parents[1]

# The package is installed already, so `pip install` need only name an extra that it has.
PIP = """pip() { grep -q "^$(sed 's/.*\\[//; s/]//' <<<"$2") = " "$ROOT/pyproject.toml"; }\n"""


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize(
    ("page", "module", "line", "store", "queue"),
    [
        ("docs/guides/celery.md", "tasks.py", "5", "celery.quoit", "celery"),
        ("bindings/python/docs/dramatiq.md", "actors.py", "hello, world", "dramatiq.quoit", "default"),
    ],
)
def test_a_frameworks_page_runs(page, module, line, store, queue, tmp_path):
    text = (ROOT.parents[1] / page).read_text().replace("/var/lib/app", str(tmp_path))
    program, script = ("".join(re.findall(rf"^```{kind}\n(.*?)^```$", text, re.M | re.S)) for kind in ("python", "sh"))
    (tmp_path / module).write_text(program)
    command, environment = ["bash", "-ec", PIP + script], {**os.environ, "ROOT": str(ROOT)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as shell:
        try:
            output = shell.communicate()[0].decode()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0 and line in output.splitlines(), output
    with quoit.Queue(tmp_path / store, queue, create=False) as q:
        assert (q.stats().finished, q.settings.max_attempts) == (1, 5)


def test_the_benchmark_of_the_joinable_queue():
    table = run(ROOT / "bench_drop_ins.py", "--rounds=1", "--seconds=0.002", "--only=JoinableQueue")
    assert table.count("| `JoinableQueue`") == 2
