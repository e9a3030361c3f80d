"""The errors that head the FAQ's sections are in the product's own words."""

import re
import subprocess
from pathlib import Path

import pytest

import quoit

CHECKOUT = Path(__file__).parents[3]

MISTAKES = """
quoit push missing a
quoit create q --capacity 1 --heap 4KiB
quoit create q
quoit push q -q missing a
quoit push q --timeout 0 a b
quoit create q --if-missing --lease 1s
quoit close q; quoit push q a
cp q copy; quoit list copy
touch empty; quoit list empty
quoit create few --peers 2 --heap 4KiB; quoit work few -j 2 --until-empty -- true
quoit push few a; quoit work few --until-empty --retry '0*1s' -- quoit push few b
"""

# These take a second user, a fork, or a filesystem that fails or is of another kind. Other tests provoke them.
FROM_THE_SOURCE = {
    "cannot open ...: Permission denied": "cannot {action} {path:?}: {cause}",
    "... belongs to the parent process": "belongs to the parent process",
    "... where processes cannot share it safely": "where processes cannot share it safely",
    "there is no space for ...": "there is no space for {path:?}",
    "a sync to disk failed ...": "a sync to disk failed (",
}


def error_of(call):
    with pytest.raises((quoit.Error, ValueError)) as caught:
        call()
    return str(caught.value)


def test_each_heading_is_an_error_that_can_be_had(tmp_path, disk, path, memory, topic):
    errors = subprocess.run(["bash", "-c", MISTAKES], cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    errors.append(error_of(lambda: memory.put("a", persistent=True)))
    errors.append(error_of(lambda: disk.put(bytes(2 << 20))))
    with topic.subscriber("twice"):
        errors.append(error_of(lambda: topic.subscriber("twice")))
    disk.put("a")
    job = disk.take()
    disk.remove(job.id)
    errors.append(error_of(job.finish))
    path.unlink()
    errors.append(error_of(lambda: disk.put("a")))

    headings = re.findall(r"^### `(.*)`$", (CHECKOUT / "docs/faq.md").read_text(), re.M)
    assert set(FROM_THE_SOURCE) < set(headings)
    for heading in headings:
        if heading in FROM_THE_SOURCE:
            assert FROM_THE_SOURCE[heading] in (CHECKOUT / "src/error.rs").read_text()
        else:
            pattern = ".+".join(map(re.escape, heading.split("...")))
            assert any(re.search(pattern, error) for error in errors), heading
