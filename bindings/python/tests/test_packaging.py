"""The build backend. scripts/build-wheels.sh and scripts/install-check.sh try real wheels."""

import base64
import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path

BACKEND = Path(__file__).parents[1] / "backend/quoit_backend.py"


def test_the_command_becomes_a_recorded_script_of_the_wheel(tmp_path):
    wheel, command, record = tmp_path / "quoit.whl", tmp_path / "command", "quoit-1.0.dist-info/RECORD"
    command.write_bytes(b"program")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("quoit/__init__.py", "pass")
        archive.writestr(record, f"{record},,\n")
    subprocess.run([sys.executable, BACKEND, wheel, command], check=True)

    script = "quoit-1.0.data/scripts/quoit"
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"program").digest()).decode().rstrip("=")
    with zipfile.ZipFile(wheel) as archive:
        assert (archive.read(script), archive.read("quoit/__init__.py")) == (b"program", b"pass")
        assert archive.getinfo(script).external_attr >> 16 == 0o100755
        assert archive.read(record).decode().splitlines() == [f"{script},sha256={digest},7", f"{record},,"]
