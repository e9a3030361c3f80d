# shellcheck shell=bash
# Finds a Rust toolchain other than the default one.

# The oldest Rust that the project supports.
minimum_rust() {
    sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml
}

# use_rust VERSION [TARGET]: from here on `cargo` is of that version, and can build for that target.
# It comes from rustup, or else from conda-forge. RUST_FROM=rustup or RUST_FROM=conda tries only that one.
use_rust() {
    local version=$1 target=${2:-} from=${RUST_FROM:-any}
    if [[ $from != conda ]] && command -v rustup >/dev/null &&
        rustup toolchain install "$version" --no-self-update --profile minimal ${target:+--target "$target"}; then
        export RUSTUP_TOOLCHAIN=$version
    elif [[ $from != rustup ]] && command -v micromamba >/dev/null; then
        local prefix=$PWD/target/rust-$version verb=create
        [[ ! -d $prefix/conda-meta ]] || verb=install
        micromamba "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
            "rust=$version" ${target:+"rust-std-$target=$version"}
        export PATH=$prefix/bin:$PATH
    else
        echo "cannot get Rust $version: that takes rustup with a network, or micromamba" >&2
        return 1
    fi
    local found
    found=$(rustc --version)
    echo "$found"
    [[ $found == "rustc $version"[.\ ]* ]] || { echo "expected Rust $version" >&2 && return 1; }
}
