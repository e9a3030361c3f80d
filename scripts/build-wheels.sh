#!/usr/bin/env bash
# Builds manylinux wheels, each with the Python package and the `quoit` command, into target/wheels, and checks them.
#
#   scripts/build-wheels.sh [--quick] [x86_64] [aarch64]     both by default
#
# Zig links them against glibc 2.17, whatever this machine has. With --quick they are not optimised.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
source scripts/toolchain.sh

readonly ALL=(x86_64 aarch64) GLIBC=2.17 POLICY=manylinux_2_17
readonly TOOLS=('auditwheel~=6.8' 'cargo-zigbuild~=0.24.0' 'maturin~=1.9' 'ziglang~=0.17.0')
if [[ ${1:-} == --quick ]]; then
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0
    shift
fi
machines=("${@:-${ALL[@]}}")
for machine in "${machines[@]}"; do
    [[ " ${ALL[*]} " == *" $machine "* ]] || { echo "there is no wheel for \"$machine\"; there are: ${ALL[*]}" >&2 && exit 2; }
done

readonly WHEELS=$PWD/target/wheels
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target/build-wheels}")
export CARGO_TARGET_DIR CARGO_PROFILE_RELEASE_STRIP=true
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step "tools"
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
[[ -x $CARGO_TARGET_DIR/venv/bin/pip ]] || python3 -m venv "$CARGO_TARGET_DIR/venv"
export PATH=$CARGO_TARGET_DIR/venv/bin:$PATH
pip install --quiet --disable-pip-version-check --no-compile "${TOOLS[@]}"

# Installs a wheel for this machine, and passes a message from its command to its library.
try_here() {
    python3 -m venv --without-pip "$scratch/user"
    pip --python "$scratch/user/bin/python" install --quiet --no-index "$1"
    "$scratch/user/bin/quoit" create "$scratch/jobs.quoit"
    "$scratch/user/bin/quoit" push "$scratch/jobs.quoit" hello
    "$scratch/user/bin/python" -I -c 'import sys, quoit; assert quoit.Queue(sys.argv[1]).get(False) == b"hello"' \
        "$scratch/jobs.quoit"
}

# Runs the command of a wheel for another machine under qemu-user. Its library is not run, for want of a Python.
try_emulated() {
    local machine=$2 debian=${2/aarch64/arm64}
    if ! command -v "qemu-$machine" >/dev/null || [[ ! -d /usr/$machine-linux-gnu/lib ]]; then
        apt_install qemu-user "libc6-${debian/x86_64/amd64}-cross"
    fi
    python3 -m zipfile --extract "$1" "$scratch/$machine"
    local quoit=("qemu-$machine" -L "/usr/$machine-linux-gnu" "$scratch/$machine"/*.data/scripts/quoit)
    chmod +x "${quoit[-1]}"
    "${quoit[@]}" create "$scratch/$machine.quoit"
    "${quoit[@]}" push "$scratch/$machine.quoit" hello
    [[ $("${quoit[@]}" take "$scratch/$machine.quoit" --buffered) == hello ]]
}

build() (
    local machine=$1 target=$1-unknown-linux-gnu wheel
    step "$machine: build"
    [[ -d $(rustc --print target-libdir --target "$target") ]] || use_rust "$(minimum_rust)" "$target"
    maturin build --release --locked --zig --target "$target" --compatibility "$POLICY" \
        --manifest-path bindings/python/Cargo.toml --out "$scratch/built-$machine"
    cargo zigbuild --release --locked --target "$target.$GLIBC" -p quoit-cli
    wheel=$(echo "$scratch/built-$machine"/*.whl)
    python3 bindings/python/backend/quoit_backend.py "$wheel" "$CARGO_TARGET_DIR/$target/release/quoit"

    step "$machine: check"
    auditwheel show "$wheel" | tee "$scratch/audit"
    tr '\n' ' ' <"$scratch/audit" | grep -qE "consistent +with +the +following +platform +tag: +\"${POLICY}_$machine\""
    if [[ $machine == "$(uname -m)" ]]; then try_here "$wheel"; else try_emulated "$wheel" "$machine"; fi
    mkdir -p "$WHEELS"
    mv -v "$wheel" "$WHEELS"
)

for machine in "${machines[@]}"; do
    build "$machine"
done
step "all passed"
