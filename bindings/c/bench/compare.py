#!/usr/bin/env python3
"""Measures the C library beside the Rust crate. It needs two CPUs, a C compiler and valgrind."""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release"
CPUS = sorted(os.sched_getaffinity(0))
COUNT = 1_600_000


def start(cpu: int, *command: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen(["taskset", "-c", str(cpu), *map(str, command)], stdout=subprocess.PIPE)


def rate(program: Path, work: str, store: Path) -> float:
    """Messages a second, in a new store."""
    store.unlink(missing_ok=True)
    processes = [start(CPUS[0], program, work, store, COUNT)]
    if work == "take":
        processes.append(start(CPUS[1], program, "push", store, COUNT))
    output = processes[0].communicate()[0]
    if any(process.wait() for process in processes):
        raise SystemExit(f"{program} failed")
    return float(output)


def instructions(program: Path, work: str, store: Path) -> int:
    """Instructions a message. The difference between two runs leaves out the cost of starting."""
    totals = []
    for count in (3200, 35_200):
        store.unlink(missing_ok=True)
        command = [
            "valgrind",
            "--tool=callgrind",
            f"--callgrind-out-file={store}.out",
            program,
            work,
            store,
            count,
        ]
        log = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stderr
        totals.append(int(re.findall(r"Collected : (\d+)", log)[0]))
    return round((totals[1] - totals[0]) / 32_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=31, help="how many samples of each side")
    parser.add_argument("--no-build", action="store_true", help="use what an earlier run built")
    options = parser.parse_args()
    if len(CPUS) < 2:
        raise SystemExit("this needs two CPUs")
    c, rust = RELEASE / "yardstick-c", RELEASE / "c-yardstick"
    if not options.no_build:
        subprocess.run(["make", "-C", HERE.parent, f"CARGO_TARGET_DIR={RELEASE.parent}"], check=True)
        subprocess.run(["cargo", "build", "--locked", "--release", "-p", "quoit-c"], cwd=ROOT, check=True)
        flags = [f"-I{HERE.parent}/include", f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lquoit"]
        # The level of Rust's release profile.
        subprocess.run(["cc", "-O3", "-o", c, HERE / "yardstick.c", *flags], check=True)

    print("| Work | C, M/s | Rust, M/s | C / Rust (quartiles) | Instructions, C / Rust |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        store = Path(scratch) / "yardstick.quoit"
        for title, work in ("two processes", "take"), ("one thread", "cycle"), ("one thread, batches of 32", "batch"):
            rates: dict[Path, list[float]] = {c: [], rust: []}
            for pair in range(options.pairs):
                for program in (c, rust) if pair % 2 else (rust, c):
                    rates[program].append(rate(program, work, store))
            low, middle, high = statistics.quantiles(a / b for a, b in zip(rates[c], rates[rust], strict=True))
            millions = " | ".join(f"{statistics.median(found) / 1e6:.1f}" for found in rates.values())
            counts = "" if work == "take" else " / ".join(str(instructions(program, work, store)) for program in rates)
            print(f"| {title} | {millions} | {middle:.2f} ({low:.2f} to {high:.2f}) | {counts} |", flush=True)


if __name__ == "__main__":
    main()
