#!/usr/bin/env bash
# Installs the last commit in each way that users do, outside the checkout, and runs a job with each.
#
#   scripts/install-check.sh [--quick] [path] [git] [crates] [wheel] [pip-git]     all five by default
#
# The builds share CARGO_TARGET_DIR, by default target/install-check. With --quick they are not optimised.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

readonly ALL=(path git crates wheel pip-git)
if [[ ${1:-} == --quick ]]; then
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0
    shift
fi
checks=("${@:-${ALL[@]}}")
for check in "${checks[@]}"; do
    [[ " ${ALL[*]} " == *" $check "* ]] || { echo "there is no check \"$check\"; there are: ${ALL[*]}" >&2 && exit 2; }
done

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target/install-check}")
export CARGO_TARGET_DIR
git diff --quiet HEAD || echo "warning: changes that are not committed are left out" >&2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git -c advice.detachedHead=false clone --quiet . "$scratch/source"
git -C "$scratch/source" switch --quiet --force-create install-check
readonly URL=file://$scratch/source
cd "$scratch"

# expect TEXT COMMAND...: the command succeeds, and prints that.
expect() {
    local found
    found=$("${@:2}")
    [[ $found == "$1" ]] || { echo "expected \"$1\" from ${*:2}, and got \"$found\"" >&2 && return 1; }
    echo "ok: $found"
}

# Runs the job with the command that is installed under the given root.
command_job() {
    "$1/bin/quoit" create "$1/jobs.quoit"
    "$1/bin/quoit" push "$1/jobs.quoit" hello >/dev/null
    expect HELLO "$1/bin/quoit" work "$1/jobs.quoit" --until-empty --print -- tr a-z A-Z
}

# library_job NAME SOURCE...: runs the job in a new Rust program, which gets the library from that source.
library_job() (
    cargo new --quiet --vcs none "$1"
    cd "$1"
    cargo add --quiet "${@:2}" quoit
    cat >src/main.rs <<'RUST'
fn main() -> quoit::Result<()> {
    let queue = quoit::Queue::open_or_create("jobs.quoit")?;
    queue.producer()?.push("hello")?;
    let consumer = queue.consumer("user")?;
    let job = consumer.take()?;
    println!("{}", String::from_utf8_lossy(job.body()));
    job.finish()
}
RUST
    expect hello cargo run --release
)

make_venv() {
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    python3 -m venv "$1"
}

# Runs the job with the package that is installed in the given environment.
python_job() {
    expect hello "$1/bin/python" -I -c '
import sys, quoit
queue = quoit.Queue(sys.argv[1])
queue.put(b"hello")
with queue.take(timeout=10) as job:
    print(job.body.decode())' "$1/jobs.quoit"
}

check_path() {
    cargo install --locked --path source/cli --root from-path
    command_job from-path
}

check_git() {
    cargo install --locked --git "$URL" --root from-git quoit-cli
    command_job from-git
    library_job git-user --git "$URL"
}

check_crates() {
    local crate archive patches=()
    # What follows builds the archives, so `package` need not.
    (cd source && cargo package --locked --no-verify --target-dir ../packed -p quoit -p quoit-bench -p quoit-bridge -p quoit-cli)
    for crate in quoit quoit-bench quoit-bridge quoit-cli; do
        archive=(packed/package/"$crate"-[0-9]*.crate)
        mkdir -p "crates/$crate"
        tar -xmf "${archive[0]}" -C "crates/$crate" --strip-components 1
        ls "crates/$crate"/{LICENSE-MIT,LICENSE-APACHE,README.md} >/dev/null
    done
    # The unpacked crates stand in for the registry's.
    for crate in quoit quoit-bench quoit-bridge; do
        patches+=(--config "patch.crates-io.$crate.path='$scratch/crates/$crate'")
    done
    cargo install "${patches[@]}" --path crates/quoit-cli --root from-crates
    command_job from-crates

    library_job crates-user --path ../crates/quoit
}

check_wheel() {
    make_venv from-wheel
    from-wheel/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./source/bindings/python
    from-wheel/bin/pip install --no-index wheels/quoit-*-abi3-*.whl
    python_job from-wheel
}

check_pip-git() {
    make_venv from-pip-git
    from-pip-git/bin/pip install "git+$URL#subdirectory=bindings/python"
    python_job from-pip-git
}

for check in "${checks[@]}"; do
    step "$check"
    "check_$check"
done
step "all passed"
