#!/usr/bin/env python3
"""Compares the tables of docs/features.md with the surfaces of Rust, C, Python and the command line.

It fails if a row names what a surface lacks, if a cell has neither a name nor a reason, or if no row has one of a
surface's calls.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import rust_api

ROOT = Path(__file__).resolve().parent.parent
TABLE = "docs/features.md"
LISTS = {
    "C": "bindings/c/abi.txt",
    "Python": "bindings/python/api.txt",
    "Command line": "cli/surface.txt",
}


class Pattern(NamedTuple):
    """The lines of a list that give a name, and how the tables write it."""

    line: str
    name: str
    needs_row: bool


PATTERNS = {
    "Rust": [Pattern(r".+", r"\g<0>", True)],
    "C": [
        Pattern(r"function .*?quoit_(\w+)\(", r"\1", True),
        Pattern(r"field quoit_(\w+) at \d+: .*?(\w+)(?:\[\d+\])?$", r"\1.\2", False),
        Pattern(r"constant QUOIT_(\w+)", r"\1", False),
    ],
    "Python": [
        Pattern(r"(?:async )?def (\w+)\.([a-z]\w*)", r"\1.\2", True),
        Pattern(r"(?:property|field) (\w+\.\w+)", r"\1", False),
        Pattern(r"    (\w+)\.__init__ (?:keyword|#\d+) (\w+)", r"\1.\2=", False),
        Pattern(r"    (\w+\.\w+) (?:keyword|#\d+) (\w+)", r"\1.\2=", False),
        Pattern(r"class (\w+)", r"\1", False),
    ],
    "Command line": [Pattern(r"([\w-]+)$", r"\1", True), Pattern(r"[\w-]+ --[\w-]+", r"\g<0>", False)],
}


def listings() -> dict[str, str]:
    """What each surface has. Other tests keep the recorded lists true."""
    recorded = {surface: (ROOT / path).read_text("utf-8") for surface, path in LISTS.items()}
    return {"Rust": rust_api.listing(ROOT), **recorded}


def names(surface: str, listing: str) -> dict[str, bool]:
    """Each name in a surface's list, and whether it needs a row."""
    found = ((pattern, re.match(pattern.line, line)) for line in listing.splitlines() for pattern in PATTERNS[surface])
    return {match.expand(pattern.name): pattern.needs_row for pattern, match in found if match}


def spelled_out(name: str) -> list[str]:
    """`a{b, c}` is `ab` and `ac`."""
    group = re.search(r"\{(.*?)\}", name)
    if not group:
        return [name]
    return [full for part in group[1].split(",") for full in spelled_out(name.replace(group[0], part.strip(), 1))]


def cells(table: str) -> Iterator[tuple[str, str, str]]:
    """The feature, the surface and the text of each cell."""
    columns: list[str] = []
    for line in table.splitlines():
        first, *rest = (cell.strip() for cell in line.removeprefix("|").removesuffix("|").split("|"))
        if not line.startswith("|"):
            columns = []
        elif first == "Feature":
            columns = rest
        elif columns and not first.startswith("-"):
            texts = dict(zip(columns, rest, strict=False))
            yield from ((first, surface, texts.get(surface, "")) for surface in PATTERNS)


def problems(table: str, listings: Mapping[str, str]) -> Iterator[str]:
    """All that is wrong, a line each."""
    reasons = set(re.findall(r"^\| \*([\w ]+)\* \| \w", table, re.M))
    known = {surface: names(surface, listing) for surface, listing in listings.items()}
    used: dict[str, set[str]] = {surface: set() for surface in PATTERNS}
    rows: dict[str, dict[str, str]] = {}
    for feature, surface, text in cells(table):
        rows.setdefault(feature, {})[surface] = text
    for feature, row in rows.items():
        is_shared = sum("`" in text for text in row.values()) > 1
        for surface, text in row.items():
            given = [full for name in re.findall(r"`(.*?)`", text) for full in spelled_out(name)]
            if not given and text not in {f"*{reason}*" for reason in reasons}:
                yield f'"{feature}" has neither a name nor one of the reasons for {surface}'
            for name in given:
                found = {other for other in known[surface] if fnmatchcase(other, name)}
                used[surface] |= found
                if not found:
                    yield f'{surface} lacks {name}, for "{feature}"'
                if "*" in name and is_shared:
                    yield f'"{feature}" is in several surfaces, so it must spell out {name}'
    for surface, all_names in known.items():
        for name in sorted(name for name, needs_row in all_names.items() if needs_row and name not in used[surface]):
            yield f"no row of {TABLE} has {name} for {surface}"


def main() -> int:
    """Reports the problems, and fails if there are any."""
    table = (ROOT / TABLE).read_text("utf-8")
    found = list(problems(table, listings()))
    print("\n".join(found) or f"{len(list(cells(table))) // len(PATTERNS)} features hold")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
