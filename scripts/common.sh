# shellcheck shell=bash
# Shared by the scripts that check, benchmark and install the project.

step() {
    printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}

apt_install() {
    local run=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || run=(sudo "${run[@]}")
    if ! { "${run[@]}" apt-get update -qq && "${run[@]}" apt-get install -qq --no-install-recommends "$@"; }; then
        echo "could not install these Debian packages: $*" >&2
        return 1
    fi
}

# not_tested NAME WHY: says that a check did not run, also to scripts/check-skips.py.
not_tested() {
    echo "NOT TESTED: $1: $2"
    echo "$1: $2" >>"${QUOIT_SKIPS:-/dev/null}"
}
