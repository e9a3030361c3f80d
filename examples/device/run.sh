#!/bin/sh
# A device keeps its readings on disk while it has no link, and forwards them when it has one.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

PATH=$PATH:/usr/sbin
if ! command -v nats-server >/dev/null; then
    echo "This example needs nats-server. On Debian: apt-get install nats-server" >&2
    exit 1
fi
if [ -z "${QUOIT:-}" ]; then
    cargo build --manifest-path "$here/../../cli/Cargo.toml"
    QUOIT=${CARGO_TARGET_DIR:-$here/../../target}/debug/quoit
fi
QUOIT=$(realpath "$(command -v "$QUOIT")")

# Persistent messages need a disk, and /tmp is often in memory.
scratch=$(mktemp -d /var/tmp/quoit-device.XXXXXX)
server='' uplink=''
trap 'kill $server $uplink 2>/dev/null || :; wait; rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
cd "$scratch"

# Starts the office's server on loopback. The first time it picks a free port.
port=-1
link_up() {
    : >server.log
    nats-server --jetstream --store_dir stream --addr 127.0.0.1 --port "$port" 2>>server.log &
    server=$!
    until grep -q 'Server is ready' server.log; do
        kill -0 "$server" 2>/dev/null || { cat server.log >&2 && exit 1; }
        sleep 0.05
    done
    port=$(sed -n 's/.*client connections on 127.0.0.1://p' server.log)
}

link_down() {
    kill "$server"
    wait "$server" || :
    server=''
}

record() {
    "$here/sensor.sh" "$1" "$2" | "$QUOIT" push device.quoit --persistent --key thermometer-1 >/dev/null
}

waiting() {
    "$QUOIT" list device.quoit --json | wc -l
}

echo "== The device has no link, and records"
"$QUOIT" create device.quoit --fifo --capacity 10000 --heap 1MiB --max-attempts unlimited
record 1 20
echo "$(waiting) readings wait on the device"

echo "== The link comes up"
link_up
"$QUOIT" bridge device.quoit --to "nats://127.0.0.1:$port" --subject readings --connect-timeout unlimited &
uplink=$!
until [ "$(waiting)" -eq 0 ]; do
    kill -0 "$uplink"
    sleep 0.05
done

echo "== The link fails, the device records more, and its bridge is killed"
link_down
record 21 40
kill -KILL "$uplink"
wait "$uplink" 2>/dev/null || :
uplink=''
echo "$(waiting) readings wait on the device"

echo "== The link is back, and the device sends the rest"
link_up
"$QUOIT" bridge device.quoit --to "nats://127.0.0.1:$port" --subject readings --until-empty

echo "== The office collects them"
"$QUOIT" create office.quoit --fifo --capacity 10000 --heap 1MiB
"$QUOIT" bridge office.quoit --from "nats://127.0.0.1:$port" --subject readings --ack stored --until-empty
"$QUOIT" take office.quoit --all >arrived
"$here/sensor.sh" 1 40 | diff - arrived
echo "all 40 readings arrived, once each and in order"
