#!/usr/bin/env bash
# Has cargo-semver-checks compare the library's API with the last release's. It needs the git history.
# The first run builds that tool into target/tools, unless it is on the path. With --if-built, it skips the check instead.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

readonly RELEASE=d494195 TOOL_VERSION=0.51.0

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/tools")
PATH=$PATH:$tools/bin
if ! command -v cargo-semver-checks >/dev/null; then
    if [[ $* == --if-built ]]; then
        not_tested scripts/check-semver.sh "cargo-semver-checks is not installed"
        exit
    fi
    # Its own profiles optimise every dependency, which takes a quarter of an hour and saves seconds.
    cargo install --locked --debug --config profile.dev.debug=false --config 'profile.dev.package."*".opt-level=0' \
        --root "$tools" "cargo-semver-checks@$TOOL_VERSION"
fi

# `all_names` shows the tool the names that the crate's first page leaves out.
RUSTDOCFLAGS="--cfg all_names" cargo semver-checks -p quoit --baseline-rev "$RELEASE" --release-type minor \
    --only-explicit-features --features async
