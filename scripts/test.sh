#!/usr/bin/env bash
# Runs every check. It needs Rust, and on Debian it installs whatever else is missing.
# With --strict, a test that does not run is a failure, unless scripts/check-skips.py excuses it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

[[ $* == "" || $* == --strict ]] || { echo "usage: $0 [--strict]" >&2 && exit 2; }

# The tests that only compute. They get the time that the others spend waiting.
readonly CHECKERS=(models crash corpus)

# Most runs start from nothing, and compiling is most of their time. Panics still name their lines.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/rustc-for-tests.sh

# start NAME COMMAND...: runs a command in the background, in a process group of its own.
start() {
    set -m
    "${@:2}" </dev/null &>"$scratch/$1.log" &
    set +m
    started[$1]=$!
}

# finish NAME: waits for that command, shows what it printed, and fails if it did.
finish() {
    local status=0
    wait "${started[$1]}" || status=$?
    unset "started[$1]"
    cat "$scratch/$1.log"
    return $status
}

# An installation is left to finish, since dpkg must not be interrupted.
clean_up() {
    for name in checkers benchmark; do
        [[ -z ${started[$name]-} ]] || kill -- "-${started[$name]}" 2>/dev/null || true
    done
    wait
    rm -rf "$scratch"
}

install_compilers() {
    local packages=() components=()
    command -v cc >/dev/null || packages+=(gcc libc6-dev)
    command -v python3 >/dev/null || packages+=(python3 python3-venv)
    cargo fmt --version &>/dev/null || components+=(rustfmt)
    cargo clippy --version &>/dev/null || components+=(clippy)
    if ((${#components[@]})); then
        if command -v rustup >/dev/null; then
            rustup component add "${components[@]}"
        else
            packages+=("${components[@]/clippy/rust-clippy}")
        fi
    fi
    ((${#packages[@]} == 0)) || apt_install "${packages[@]}"
}

install_test_tools() {
    local packages=()
    command -v valgrind >/dev/null || packages+=(valgrind)
    command -v bindfs >/dev/null || packages+=(bindfs)
    PATH=$PATH:/usr/sbin command -v mkfs.ext3 >/dev/null || packages+=(e2fsprogs)
    PATH=$PATH:/usr/sbin command -v mkfs.xfs >/dev/null || packages+=(xfsprogs)
    PATH=$PATH:/usr/sbin command -v mkfs.btrfs >/dev/null || packages+=(btrfs-progs)
    ((${#packages[@]} == 0)) || apt_install "${packages[@]}"
    scripts/install-cli-tools.sh
}

run_checkers() {
    local run=(chrt --idle 0 cargo test --locked --workspace --no-fail-fast) others=("${CHECKERS[@]:1}") status=0
    # Loom maps a stack for each thread of each execution. With a second test thread, every unmapping would interrupt the other core.
    "${run[@]}" --test=models -- --test-threads=1 &>"$scratch/loom.log" &
    "${run[@]}" "${others[@]/#/--test=}" || status=$?
    wait $! || status=$?
    cat "$scratch/loom.log"
    return $status
}

# Naming the other targets instead would have cargo build more of them.
run_other_tests() {
    local patterns=("${CHECKERS[@]/#/*/deps/}") runner
    runner="case \$0 in $(IFS='|' && echo "${patterns[*]/%/-*}")) echo 'runs with the checkers' ;; *) exec \"\$0\" \"\$@\" ;; esac"
    cargo test --locked --workspace --no-fail-fast --config "target.'cfg(all())'.runner=['sh', '-c', '''$runner''']"
}

# check_program PAGE OUTPUT: runs a page's Rust program. A doctest may not, since its file may be someone's queue.
check_program() {
    local built=${CARGO_TARGET_DIR:-target}/debug
    sed -n '/^```rust,no_run/,/^```$/{/^```/!p}' "$1" |
        rustc --edition 2024 -L "$built/deps" --extern "quoit=$built/libquoit.rlib" -o "$scratch/program" -
    (cd "$scratch" && ./program) | diff - <(echo "$2")
}

scratch=$(mktemp -d)
declare -A started=()
trap clean_up EXIT
export QUOIT_SKIPS=$scratch/skips

step "tools"
install_compilers
# Anyone but root may have to type a password for sudo.
if ((EUID == 0)); then
    start tools install_test_tools
else
    install_test_tools
fi

step "rustfmt"
for workspace in . fuzz benches/peers; do
    (cd "$workspace" && cargo fmt --all --check)
done

step "clippy"
cargo clippy --locked --workspace --all-targets -- -D warnings
# The workspace turns on the `internals` feature. Users get the library without it.
cargo clippy --locked -p quoit --lib -- -D warnings

step "rustdoc"
RUSTDOCFLAGS="-D warnings" cargo doc --locked --workspace --no-deps

step "the manual's blocks and links"
scripts/check-docs.py

step "the public API"
scripts/check-semver.sh --if-built
scripts/check-features.py

step "building the tests"
cargo test --locked --workspace --no-run
((EUID != 0)) || finish tools

step "tests"
start checkers run_checkers
start benchmark chrt --idle 0 scripts/count-instructions.sh
run_other_tests

step "the programs of the README and the tutorial"
# With the examples, cargo picks the features that the tests were built with.
cargo build --locked --workspace --lib --examples
check_program README.md "resize cat.png"
check_program docs/tutorial.md "resize fish.png"

step "the bindings"
QUOIT_WORKSPACE=1 bindings/c/test.sh
QUOIT_WORKSPACE=1 bindings/python/test.sh

step "loom, the simulator and the fuzzers' corpus"
finish checkers

step "instructions on each path"
finish benchmark

step "tests that did not run"
cargo test --locked --workspace --quiet -- --list --ignored | sed -n 's/: test$/: it is ignored/p' >>"$QUOIT_SKIPS"
scripts/check-skips.py "$@" <"$QUOIT_SKIPS"

step "all passed"
