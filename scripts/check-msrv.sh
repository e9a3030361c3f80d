#!/usr/bin/env bash
# Checks that everything a user builds compiles with the `rust-version` of Cargo.toml.
# With --library it checks only the library.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/toolchain.sh

[[ $* == "" || $* == --library ]] || { echo "usage: $0 [--library]" >&2 && exit 2; }

step "toolchain"
use_rust "$(minimum_rust)"
export CARGO_TARGET_DIR=$PWD/target/msrv

step "the library, as a dependency"
cargo check --locked -p quoit

if [[ $* != --library ]]; then
    step "the command line and the bindings, with every feature"
    cargo check --locked --workspace --exclude quoit-loom --exclude quoit-sim --all-features
fi

step "all passed"
