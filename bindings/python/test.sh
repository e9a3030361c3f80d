#!/usr/bin/env bash
# Builds and checks the Python package, and lints all Python in the checkout. On Debian it installs what is missing.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
source bindings/common.sh

step "python: build"
build

step "python: tools"
"$python" -m pip --version &>/dev/null || "$python" -m ensurepip >/dev/null
"$python" -m pip install --quiet --disable-pip-version-check --no-compile -r bindings/python/requirements-dev.txt
# Debian ships CPython's own tests apart from the interpreter.
"$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("test.test_queue"))' 2>/dev/null ||
    apt_install "$("$python" -c 'import sys; print("libpython%d.%d-testsuite" % sys.version_info[:2])')"

export PATH=$venv/bin:$built:$PATH
export RUFF_CACHE_DIR=$target/python/ruff MYPY_CACHE_DIR=$target/python/mypy

step "python: ruff, mypy and the stubs"
ruff check --quiet
ruff format --quiet --check
MYPYPATH=bindings/python/python mypy --strict --python-version 3.10 \
    bindings/python/python/quoit bindings/python/bench*.py bindings/c/bench/compare.py examples/conversions/*.py \
    bindings/python/backend/*.py scripts/*.py
# Stubtest takes an alias of several literals for a union.
(cd "$target/python" && python -m mypy.stubtest --concise --allowlist <(printf 'quoit._types.%s\n' Idle Kind State WhenFull) quoit)

step "python: tests"
cd bindings/python
pytest -q -o cache_dir="$target/python/pytest" "$@"

step "python: the source distribution"
sdist=$target/python/sdist
rm -rf "$sdist"
mkdir "$sdist"
PYTHONPATH=backend python -c 'import sys, quoit_backend; quoit_backend.build_sdist(sys.argv[1])' "$sdist" &>"$sdist.log" ||
    { cat "$sdist.log" && false; }
tar -xzf "$sdist"/*.tar.gz -C "$sdist" --strip-components=1
cargo tree --offline --depth 0 --manifest-path "$sdist/Cargo.toml" -p quoit-python -p quoit-cli
