"""Checks that quoit.h and libquoit keep every promise in abi.txt, and make none that it lacks.

Usage: abi.py LIBRARY, or abi.py --record to add what is new in the header to the list.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADER = ROOT / "include/quoit.h"
LIST = ROOT / "abi.txt"


def output(*command, source=None):
    return subprocess.run(list(map(str, command)), input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def tidy(text):
    return " ".join(text.replace("struct ", "").split())


def evaluate(expressions):
    """What the compiler makes of each."""
    prints = "".join(f'printf("%lld\\n", (long long)({expression}));' for expression in expressions)
    with tempfile.TemporaryDirectory() as scratch:
        source = f'#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{ {prints} }}'
        output("cc", "-xc", "-o", f"{scratch}/probe", "-", source=source)
        return dict(zip(expressions, map(int, output(f"{scratch}/probe").split()), strict=True))


def promises():
    """One line for each fact that a compiled program, or its source, may depend on."""
    text = re.sub(r"//.*", "", HEADER.read_text())
    constants = re.findall(r"^(?:#define |\s+)(QUOIT_\w+) +\S", text, re.M)
    structs = {
        name: [(tidy(field), re.search(r"(\w+)(\[\d+\])?$", field)[1]) for field in body.split(";")[:-1]]
        for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.S)
    }
    questions = constants + [f"sizeof({name})" for name in structs]
    for name, fields in structs.items():
        for _, field in fields:
            questions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    value = evaluate(questions)

    lines = [f"constant {name} = {value[name]}" for name in constants]
    lines += [f"type {tidy(found)}" for found in re.findall(r"^typedef (\w+ \w+);", text, re.M)]
    lines += [f"handle {name}" for name in re.findall(r"^typedef struct \w+ (\w+);", text, re.M)]
    for name, fields in structs.items():
        size = value[f"sizeof({name})"]
        if fields[0][1] == "size":
            # Padding is not zeroed by the caller, so a later field could not live there.
            used = sum(value[f"sizeof((({name} *)0)->{field})"] for _, field in fields)
            assert used == size, f"{name} has padding"
        else:
            lines.append(f"struct {name} is {size} bytes")
        lines += [f"field {name} at {value[f'offsetof({name}, {field})']}: {declared}" for declared, field in fields]
    for start, parameters in re.findall(r"^(\w[\w *]*\bquoit_\w+)\((.*?)\);", text, re.M | re.S):
        lines.append(f"function {start}({tidy(parameters)})")
    return lines


def library_faults(library, lines):
    declared = {re.search(r"(\w+)\(", line)[1] for line in lines if line.startswith("function")}
    exported = set(output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split())
    faults = [f"not exported: {name}" for name in sorted(declared - exported)]
    faults += [f"exported, and not declared: {name}" for name in sorted(exported - declared)]
    if "[libquoit.so.1]" not in output("readelf", "--dynamic", library):
        faults.append("the soname is not libquoit.so.1")
    return faults


def main(argument):
    lines, recorded = promises(), LIST.read_text().splitlines()
    faults = [f"broken: {line}" for line in recorded if line not in lines]
    if argument == "--record":
        if not faults:
            LIST.write_text("".join(f"{line}\n" for line in lines))
    else:
        faults += [f"not recorded; run `make header`: {line}" for line in lines if line not in recorded]
        faults += library_faults(argument, lines)
    if faults:
        sys.exit("\n".join(faults))
    print(f"ok {len(lines)} promises")


if __name__ == "__main__":
    main(*sys.argv[1:])
