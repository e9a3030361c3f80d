#!/usr/bin/env python3
"""Fails if a Markdown page has a code block that no test runs, or a relative link that leads nowhere."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Output, pictures, and files for programs that the tests do not have.
NOT_RUN = {"text", "systemd", "dockerfile"}

# For each language, the files that run its blocks, and how such a file names a page all of whose blocks it runs.
SHELL = r'run\w*\("PAGE"|blocks\("PAGE", "sh"\)'
FRAMEWORKS = ("bindings/python/tests/test_drop_in_manuals.py", '"PAGE"')
RUNNERS = {
    "rust": [("src/lib.rs", r'include_str!\("\.\./PAGE"\)')],
    "rust,no_run": [("scripts/test.sh", "check_program PAGE ")],
    "sh": [("cli/tests/cli/manual.rs", SHELL), ("cli/tests/bridge/manual.rs", SHELL), FRAMEWORKS],
    "python": [("bindings/python/tests/test_manual.py", '"PAGE"'), FRAMEWORKS],
    "c": [("bindings/c/test.sh", "/PAGE")],
    "cpp": [("bindings/c/test.sh", "/PAGE")],
    "conf": [("cli/tests/bridge/manual.rs", r'blocks\("PAGE", "conf"\)')],
}

# An example's page has one shell block, which starts it. A test starts it too, and both have these words.
EXAMPLES = {
    "examples/conversions/README.md": ("bindings/python/tests/test_manual.py", "examples/conversions/run.py"),
    "examples/device/README.md": ("cli/tests/bridge/manual.rs", "examples/device/run.sh"),
    "examples/feed/README.md": ("bindings/c/test.sh", "examples/feed/run"),
    "examples/gateway/README.md": ("examples/gateway/tests/gateway.rs", "demo"),
}

# The shell blocks of these pages start benchmarks, fuzzers and storms, which take minutes.
LONG_RUNS = {"docs/guarantees.md", "docs/performance.md", "docs/scale.md", "fuzz/README.md"}

BLOCK = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1$", re.M | re.S)


def pages() -> Iterator[Path]:
    for folder, folders, files in os.walk(ROOT):
        folders[:] = sorted(name for name in folders if name != "target" and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".md"))


def prose(page: Path) -> str:
    """The page without its fenced blocks, and with its lines where they were."""
    return BLOCK.sub(lambda block: "." + "\n." * block[0].count("\n"), page.read_text())


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def is_run(name: str, language: str, code: str) -> bool:
    if language == "sh" and name in EXAMPLES:
        test, words = EXAMPLES[name]
        return words in code and words in (ROOT / test).read_text()
    runners = RUNNERS.get(language, [])
    return any(re.search(how.replace("PAGE", re.escape(name)), (ROOT / file).read_text()) for file, how in runners)


def unrun_blocks(page: Path) -> Iterator[tuple[int, str]]:
    name = str(page.relative_to(ROOT))
    for block in BLOCK.finditer(page.read_text()):
        fence, language, code = block.groups()
        if fence != "```" or block[0].startswith(" "):
            yield line_of(block), "the tests find only blocks that start a line with three backticks"
        elif language == "text" and re.search(r"^(\$|quoit|cargo|pip) ", code, re.M):
            yield line_of(block), "this text block has a command, so mark it as sh"
        elif language in NOT_RUN or (language == "sh" and name in LONG_RUNS):
            continue
        elif not is_run(name, language, code):
            yield line_of(block), f"no test runs this block, whose language is {language!r}"
    for block in re.finditer(r"(?<=\n\n)(    |\t)", prose(page)):
        yield line_of(block), "no test runs an indented block, so give it a fence and a language"


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = (re.sub(r"\]\(.*?\)", "", text) for text in re.findall(r"^#+ (.*)", prose(page), re.M))
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page: Path) -> Iterator[tuple[int, str]]:
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.finditer(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)", text, re.M):
        path, _, anchor = (link[1] or link[2]).partition("#")
        if re.match(r"[a-z]+:", path):
            continue
        target = page.parent / path if path else page
        if not target.exists():
            yield line_of(link), f"there is no {path}"
        elif anchor and (target.suffix != ".md" or anchor not in anchors(target)):
            yield line_of(link), f"{target.name} has no heading for #{anchor}"


def main() -> None:
    problems = [
        f"{page.relative_to(ROOT)}:{line}: {problem}"
        for page in pages()
        for line, problem in sorted([*unrun_blocks(page), *broken_links(page)])
    ]
    if problems:
        sys.exit("\n".join(problems))
    print("the manual's blocks are run, and its links lead somewhere")


if __name__ == "__main__":
    main()
