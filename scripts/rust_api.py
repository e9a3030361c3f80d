"""The calls and fields of the Rust library, from rustdoc's JSON."""

import json
import os
import subprocess
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Item = dict[str, Any]


def documented(root: Path) -> tuple[dict[str, Item], Item]:
    """Every item by its id, and the crate's root."""
    target = root / os.environ.get("CARGO_TARGET_DIR", "target")
    cargo = ["cargo", "rustdoc", "--quiet", "--locked", "-p", "quoit", "--features=bytemuck,futures,serde"]
    rustdoc = ["--cfg=all_names", "-Zunstable-options", "--output-format=json"]
    environment = {**os.environ, "RUSTDOC": str(root / "scripts/rustdoc-json.sh")}
    subprocess.run([*cargo, "--", *rustdoc], cwd=root, env=environment, check=True)
    crate = json.loads((target / "doc/quoit.json").read_bytes())
    return crate["index"], crate["index"][str(crate["root"])]


def members(index: dict[str, Item], inner: Item) -> Iterator[Item]:
    """The public fields and own methods of a type, or the methods of a trait."""
    found = [*inner.get("items", [])]
    if isinstance(inner.get("kind"), dict):
        found += inner["kind"].get("plain", {}).get("fields", [])
    for block in (index[str(number)]["inner"]["impl"] for number in inner.get("impls", [])):
        found += [] if block["trait"] else block["items"]
    return (index[str(number)] for number in found if {"function", "struct_field"} & index[str(number)]["inner"].keys())


def listing(root: Path) -> str:
    """A line for each function, method and field, under the shortest path that leads to it."""
    index, crate = documented(root)
    lines, seen, modules = [], set(), deque([("", crate)])
    while modules:
        prefix, module = modules.popleft()
        for entry in (index[str(number)] for number in module["inner"]["module"]["items"]):
            use = entry["inner"].get("use")
            item, name = (index[str(use["id"])], use["name"]) if use else (entry, entry["name"])
            if item["id"] in seen:
                continue
            seen.add(item["id"])
            [(kind, inner)] = item["inner"].items()
            if kind == "module":
                modules.append((f"{prefix}{name}::", item))
            elif kind == "function":
                lines.append(f"{prefix}{name}")
            elif kind in {"struct", "enum", "trait"}:
                lines += [f"{prefix}{name}::{member['name']}" for member in members(index, inner)]
    return "\n".join(lines)
