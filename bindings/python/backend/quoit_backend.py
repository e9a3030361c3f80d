"""The build backend: maturin's, which builds the extension, with the `quoit` command added to what that makes.

As a program, it adds a command that has been built to a wheel: quoit_backend.py WHEEL COMMAND
"""

import base64
import hashlib
import io
import json
import os
import re
import stat
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

HERE = Path(__file__).resolve()
# A source distribution has this folder at its top, and a checkout has it in the binding's.
WORKSPACE = next(folder for folder in HERE.parents if (folder / "cli/Cargo.toml").exists())
# The crates that only the command needs.
CRATES = ["cli", "bridge", "benches/harness"]

Settings = Mapping[str, Any] | None

get_requires_for_build_sdist = maturin.get_requires_for_build_sdist
get_requires_for_build_wheel = get_requires_for_build_editable = maturin.get_requires_for_build_wheel
prepare_metadata_for_build_wheel = prepare_metadata_for_build_editable = maturin.prepare_metadata_for_build_wheel


def build_command() -> Path:
    command = ["cargo", "build", "--release", "--package", "quoit-cli", "--message-format", "json-render-diagnostics"]
    environment = {"CARGO_PROFILE_RELEASE_STRIP": "true", **os.environ}
    lines = subprocess.run(command, cwd=WORKSPACE, env=environment, check=True, stdout=subprocess.PIPE).stdout
    [built] = filter(None, (json.loads(line).get("executable") for line in lines.splitlines()))
    return Path(built)


def add_command(wheel: Path, command: Path) -> None:
    """Installers put a wheel's scripts on the path as they are, so the command starts without Python."""
    content, draft = command.read_bytes(), wheel.with_suffix(".draft")
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(draft, "w") as new:
        [record] = (entry for entry in old.infolist() if entry.filename.endswith(".dist-info/RECORD"))
        script = zipfile.ZipInfo(record.filename.replace(".dist-info/RECORD", ".data/scripts/quoit"), record.date_time)
        script.external_attr = (stat.S_IFREG | 0o755) << 16
        new.writestr(script, content, zipfile.ZIP_DEFLATED)
        for entry in old.infolist():
            line = f"{script.filename},sha256={digest},{len(content)}\n" if entry is record else ""
            new.writestr(entry, line.encode() + old.read(entry))
    draft.replace(wheel)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    add_command(Path(wheel_directory, name), build_command())
    return name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    name: str = maturin.build_editable(wheel_directory, config_settings, metadata_directory)
    add_command(Path(wheel_directory, name), build_command())
    return name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    name: str = maturin.build_sdist(sdist_directory, config_settings)
    sdist, top = Path(sdist_directory, name), name.removesuffix(".tar.gz")
    with tarfile.open(fileobj=io.BytesIO(sdist.read_bytes())) as old, tarfile.open(sdist, "w:gz") as new:
        for entry in old:
            if source := old.extractfile(entry):
                content = source.read()
                if entry.name == f"{top}/Cargo.toml":
                    members = "".join(f'"{crate}", ' for crate in CRATES).encode()
                    content = re.sub(rb"(?m)^members = \[", rb"\g<0>" + members, content, count=1)
                elif entry.name == f"{top}/Cargo.lock":
                    # maturin has left out the versions of the command's dependencies.
                    content = (WORKSPACE / "Cargo.lock").read_bytes()
                entry.size = len(content)
                new.addfile(entry, io.BytesIO(content))
        for crate in CRATES:
            new.add(WORKSPACE / crate, f"{top}/{crate}", filter=anonymous)
        new.add(HERE, f"{top}/backend/{HERE.name}", filter=anonymous)
    return name


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    add_command(*map(Path, sys.argv[1:]))
