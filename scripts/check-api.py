#!/usr/bin/env python3
"""Compares the library's public API, as rustdoc shows it, with the list in `api.txt`.

A line that has gone is a break. `--add` records new lines, and never removes one.

An item that is also at the crate's root is listed by that name, and has a line that says which module shows it.
"""

import html
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIST = ROOT / "api.txt"
FEATURES = "async,bytemuck,futures,serde"
# Rustdoc compiles these re-exports, but has no page for them. Another attribute, such as a `cfg`, makes this miss.
ROOT_NAMES = re.compile(r"^(?://[^\n]*)?\n#\[doc\(hidden\)\]\npub use self::\{(.*?)^\};", re.M | re.S)
TRAIT_SECTIONS = ("required-associated-types", "required-methods", "provided-methods")
# Compilers add unstable auto traits of their own, so only these count.
AUTO_TRAITS = re.compile(r"impl(<.*?>)? (Send|Sync|Unpin) for")
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.S)
FIELD = re.compile(r'<span id="structfield\.[^>]*>.*?<code>(.*?)</code>', re.S)
VARIANT_FIELD = re.compile(r'<span id="variant\.(\w+)\.field\.[^>]*>.*?<code>(.*?)</code>', re.S)


def text(markup: str) -> str:
    """The words of a declaration, on one line."""
    words = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    words = re.sub(r"\s+", " ", words).replace("( ", "(").replace(", )", ")")
    return words.replace(" ⓘ", "").strip(" ,")


def section(page: str, name: str) -> str:
    """The part of a page under the heading with this id."""
    found = re.search(rf'<h2 id="{name}".*?(?=<h2 id="[^"]+" class="[^"]*section-header|\Z)', page, re.S)
    return found[0] if found else ""


def declarations(page: str) -> Iterator[str]:
    """All that a program can rely on in one item's page."""
    head = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.S)
    # An attribute's form varies with the compiler, and members have lines of their own.
    item = re.sub(r"#\[.*?\] ?", "", text(head[1])) if head else ""
    yield item.split(" {")[0].split("(/*")[0].rstrip(";")
    if item.startswith("pub type"):
        return
    if "Non-exhaustive" not in section(page, "variants")[:300] and section(page, "variants"):
        yield "exactly " + ", ".join(re.findall(r'<section id="variant\.(\w+)"', page))
    yield from (f"variant {text(found[2])}" for found in HEADER.finditer(section(page, "variants")))
    yield from (f"field {variant}.{text(field)}" for variant, field in VARIANT_FIELD.findall(page))
    yield from (f"field {text(field)}" for field in FIELD.findall(page))
    yield from (text(found[2]) for found in HEADER.finditer(section(page, "implementations")) if found[1] == "4")
    for name in TRAIT_SECTIONS:
        yield from (f"{name.split('-')[0]} {text(found[2])}" for found in HEADER.finditer(section(page, name)))
    for found in HEADER.finditer(section(page, "trait-implementations")):
        line = text(found[2])
        if line.startswith("type ") or (found[1] == "3" and "StructuralPartialEq" not in line):
            yield line
    automatic = (text(found[2]) for found in HEADER.finditer(section(page, "synthetic-implementations")))
    yield from filter(AUTO_TRAITS.match, automatic)


def root_names() -> dict[str, str]:
    """The name at the root for each path in a module that has one."""
    block = ROOT_NAMES.search((ROOT / "src/lib.rs").read_text("utf-8"))
    groups = re.findall(r"(\w+)::(\{.*?\}|\w+),", block[1], re.S) if block else []
    entries = ((module, name.strip()) for module, names in groups for name in names.strip("{}").split(","))
    return {f"{module}::{name}": name for module, name in entries if name.isidentifier()}


def current() -> set[str]:
    """The API of the working tree."""
    subprocess.run(
        ["cargo", "doc", "--quiet", "--locked", "--no-deps", "-p", "quoit", "--features", FEATURES],
        cwd=ROOT,
        check=True,
    )
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version", "1"], cwd=ROOT)
    docs = Path(json.loads(metadata)["target_directory"]) / "doc" / "quoit"
    items = re.findall(r'<li><a href="([^"#]+\.html)">([\w:]+)</a>', (docs / "all.html").read_text("utf-8"))
    at_root, lines = root_names(), set()
    for page, path in items:
        name = at_root.get(path, path)
        lines |= {f"{name}: {line}" for line in declarations((docs / page).read_text("utf-8"))}
        if name != path:
            lines.add(f"{name}: shown as {path}")
    return lines


def main() -> int:
    """Reports the differences, and fails if there are any."""
    listed, found = set(LIST.read_text("utf-8").splitlines()), current()
    if sys.argv[1:] == ["--add"]:
        listed |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)), "utf-8")
    for line in sorted(listed - found):
        print(f"broken: {line}")
    for line in sorted(found - listed):
        print(f"not in api.txt (if it is to stay for ever, run this with --add): {line}")
    print(f"{len(found & listed)} lines of api.txt hold")
    return int(listed != found)


if __name__ == "__main__":
    sys.exit(main())
