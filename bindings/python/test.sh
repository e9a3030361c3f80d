#!/usr/bin/env bash
# Builds the Python package into a virtual environment, target/python/venv, and checks it. Arguments go to pytest.
# With --build it only builds.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/common.sh

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
venv=$target/python/venv
tools=(maturin mypy pytest pytest-timeout ruff)

step "python: tools"
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
if ! "$venv/bin/python" -m pip --version &>/dev/null; then
    python3 -m venv --clear "$venv"
fi
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${tools[@]}"

step "python: build"
rm -rf "$target/python/wheels"
"$venv/bin/maturin" build --quiet --locked --profile dev --auditwheel skip --compression-method stored \
    --manifest-path bindings/python/Cargo.toml --interpreter "$venv/bin/python" --out "$target/python/wheels"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall "$target"/python/wheels/*.whl
[[ ${1-} != --build ]] || exit 0

export PATH=$venv/bin:$target/debug:$PATH
export RUFF_CACHE_DIR=$target/python/ruff MYPY_CACHE_DIR=$target/python/mypy

step "python: ruff and mypy"
ruff check --quiet .
ruff format --quiet --check .
mypy --strict --python-version 3.10 bindings/python/python/quoit bindings/python/bench.py examples/conversions/*.py
(cd "$target/python" && python -m mypy.stubtest --concise quoit)

step "python: tests"
[[ -x $target/debug/quoit ]] || cargo build --locked -p quoit-cli
(cd bindings/python && pytest -q -o cache_dir="$target/python/pytest" "$@")

step "python: examples/conversions"
examples/conversions/run
