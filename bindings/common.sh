# shellcheck shell=bash
# Shared by the bindings' test scripts, which source it from the root of the checkout.
source scripts/common.sh

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
built=$target/debug
venv=$target/python/venv
python=$venv/bin/python

# Builds both bindings, the command line and the examples in the dev profile, as one set so that neither script
# rebuilds the other's work. Then `import quoit` in $python gives this checkout.
# With QUOIT_WORKSPACE=1 it uses the features of `cargo test --workspace`, and so reuses what that has built.
build() {
    local scope=(-p quoit-c -p quoit-python -p quoit-cli -p feed-workers) site
    [[ -z ${QUOIT_WORKSPACE-} ]] || scope=(--workspace)
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv
    "$python" -c '' 2>/dev/null || python3 -m venv --clear --without-pip "$venv"
    cargo build --locked "${scope[@]}" --lib --bins --example mixed-worker
    site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
    rm -rf "$site/quoit"
    mkdir "$site/quoit"
    find "$PWD/bindings/python/python/quoit" -maxdepth 1 -type f ! -name '*.so' -exec ln -st "$site/quoit" {} +
    ln -s "$built/lib_quoit.so" "$site/quoit/_quoit.abi3.so"
}
