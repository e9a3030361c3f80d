#!/usr/bin/env bash
# Builds the library for aarch64, and runs its quick tests under qemu-user. On Debian it installs what is missing.
# qemu keeps the host's memory ordering, so this says nothing of Arm's: the loom models cover that.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/toolchain.sh

readonly TARGET=aarch64-unknown-linux-gnu

# qemu answers the advice to populate a mapping with success, and does nothing. It also cannot start with little address space.
readonly SKIPPED=(prefault_and_mlock_bring_the_store_into_memory prefault_covers_what_comes_later
    it_does_not_grow_beyond_what_a_process_with_little_address_space_has_mapped)

step "tools"
if ! hash qemu-aarch64 aarch64-linux-gnu-gcc 2>/dev/null; then
    apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
fi
use_rust "$(minimum_rust)" "$TARGET"
export CARGO_TARGET_DIR=$PWD/target/aarch64
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
export QUOIT_TEST_EMULATOR=qemu-aarch64 QEMU_LD_PREFIX=/usr/aarch64-linux-gnu

tests=(cargo test --locked --no-fail-fast --target "$TARGET" -p quoit --lib --test queue --test runtime)

step "building the tests"
"${tests[@]}" --no-run

step "tests"
# qemu keeps a record of each page that was ever mapped. So it must use addresses again, and a store must reserve few.
export QEMU_RESERVED_VA=24G
ulimit -v $((32 << 20))
"${tests[@]}" -- "${SKIPPED[@]/#/--skip=}"

step "all passed"
