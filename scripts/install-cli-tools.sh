#!/usr/bin/env bash
# Installs what the command line's tests need, on Debian: tmux, script, openssl, promtool and nats-server.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

packages=()
command -v tmux >/dev/null || packages+=(tmux)
command -v script >/dev/null || packages+=(bsdutils)
command -v openssl >/dev/null || packages+=(openssl)
((${#packages[@]} == 0)) || apt_install "${packages[@]}"

# copy_program PATH PACKAGE...: copies one program to /usr/local/bin, from the first of the packages that exists.
# Installing these packages would also start their servers.
copy_program() (
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    "${as_root[@]}" apt-get update -qq
    for package in "${@:2}"; do
        [[ -z $(apt-cache madison "$package") ]] || break
    done
    apt-get download -qq "$package"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x "./$1"
    "${as_root[@]}" install "$1" /usr/local/bin/
)

command -v promtool >/dev/null || copy_program usr/bin/promtool promtool prometheus
PATH=$PATH:/usr/sbin command -v nats-server >/dev/null || copy_program usr/sbin/nats-server nats-server
