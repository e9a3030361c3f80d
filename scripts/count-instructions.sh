#!/usr/bin/env bash
# Counts the instructions that a message costs on each path of benches/paths.rs, and fails if one is over its limit. It needs valgrind.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

if [[ $(uname -m) != x86_64 ]]; then
    not_tested scripts/count-instructions.sh "the limits are for x86-64"
    exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# `cargo bench` would first build every dependency of the tests, which takes longer than all the rest.
built=${CARGO_TARGET_DIR:-target}/release bench=$scratch/bench
cargo build --locked --release -p quoit --features async
rustc --edition 2024 -C opt-level=3 -L "$built/deps" --extern "quoit=$built/libquoit.rlib" -o "$bench" benches/paths.rs

# A consumer that is kept off its core for a tenth of a second takes slower steps for a while. So the least of a few counts holds.
declare -A least=()
for _ in 1 2 3; do
    valgrind --quiet --tool=callgrind --callgrind-out-file="$scratch/lap" \
        --zero-before=paths::measured_lap --dump-after=paths::measured_lap "$bench" >"$scratch/paths"
    lap=0 status=0
    while read -r messages _ _ _ allocations _ limit name; do
        lap=$((lap + 1))
        each=$(($(sed -n 's/^totals: //p' "$scratch/lap.$lap") / messages))
        ((each > ${least[$lap]-$each})) || least[$lap]=$each
        printf '%5d instructions (limit %4d), %s allocations: %s\n' "${least[$lap]}" "$limit" "$allocations" "$name"
        ((least[$lap] > 0 && least[$lap] <= limit)) || status=1
    done <"$scratch/paths" >"$scratch/report"
    ((status != 0)) || break
done
cat "$scratch/report"
((lap > 0 && status == 0))
