#!/usr/bin/env bash
# Builds and checks the C library. On Debian it installs what is missing.
# `cargo test -p quoit-c` has the rest: that quoit.h is what cbindgen makes, and that panics become codes.
set -euo pipefail
cd "$(dirname "$0")/../.."
source bindings/common.sh
here=$PWD/bindings/c manual=$PWD/bindings/c/README.md

step "c: build"
for tool in cc c++ make nm pkg-config valgrind; do
    command -v $tool >/dev/null || { apt_install gcc g++ libc6-dev make binutils pkg-config valgrind && break; }
done
build

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
make -s -C "$here" install PREFIX="$scratch" FROM="$built"
cd "$scratch"
export PKG_CONFIG_PATH=$scratch/lib/pkgconfig LD_LIBRARY_PATH=$scratch/lib
read -ra cflags <<<"-g -Wall -Wextra -Werror $(pkg-config --cflags quoit)"
read -ra libs <<<"$(pkg-config --libs quoit)"
read -ra static_libs <<<"$(pkg-config --static --libs quoit | sed 's/-lquoit/-l:libquoit.a/')"

compile() {
    cc -o "$(basename "$1" .c)" "${cflags[@]}" "$1" "${libs[@]}" -pthread
}

# Memory that is "possibly lost" is only the detached janitor's.
checked() {
    timeout -s KILL 300 valgrind --quiet --error-exitcode=99 --leak-check=full --show-leak-kinds=definite,indirect \
        --errors-for-leak-kinds=definite,indirect --read-inline-info=no "$@"
}

step "c: the header and the ABI"
for language in c:c99 c:c2x c++:c++11 c++:c++20; do
    cc -fsyntax-only -pedantic "${cflags[@]}" -x "${language%:*}" -std="${language#*:}" - <<<'#include <quoit.h>'
done
"$python" "$here/tests/abi.py" lib/libquoit.so

step "c: tests under valgrind"
for test in verbs misuse waiting polling operating messages topics looking; do
    compile "$here/tests/$test.c"
    checked "./$test"
done

step "c: examples"
compile "$here/examples/jobs.c"
checked ./jobs shared.quoit | diff - "$here/tests/jobs.expected"
cc -o jobs-static "${cflags[@]}" "$here/examples/jobs.c" "${static_libs[@]}"
env -u LD_LIBRARY_PATH ./jobs-static static.quoit | diff - "$here/tests/jobs.expected"

compile "$here/examples/events.c"
"$built/quoit" create events.quoit 2>/dev/null
"$built/quoit" push events.quoit one two --delay 200ms >/dev/null
timeout 60 ./events events.quoit 2 | diff - <(printf '%s\n' one two)

step "c: the manual's programs"
# The first block of C is a whole program, and the later ones are fragments.
awk '/^```/ { file = $0 == "```cpp" ? "manual.cpp" : $0 != "```c" ? "" : blocks++ ? "fragments.inc" : "manual.c"; next }
    file { print >file }' "$manual"
compile manual.c
./manual | diff - <(echo hello)
cc -o fragments -I. "${cflags[@]}" "$here/tests/fragments.c" "${libs[@]}" -pthread
./fragments
c++ -o manual++ -std=c++17 "${cflags[@]}" manual.cpp "${libs[@]}"
./manual++ | diff - <(echo hello)

step "c: C, Python and Rust on one file, with kills"
compile "$here/tests/mixed/producer.c"
"$python" "$here/tests/mixed/run.py" ./producer "$built/examples/mixed-worker"

step "c: the feed example"
FROM=$built "$here/../../examples/feed/run" 100000
