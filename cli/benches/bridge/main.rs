//! `quoit bridge` beside a plain async-nats client, with one `nats-server` on loopback.
//!
//! `[QUOIT_NATS_SERVER=PROGRAM] cargo bench -p quoit-cli --bench bridge [-- ROUNDS]`

mod bridged;
mod load;
mod plain;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/bridge/server.rs"]
mod server;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use self::bridged::Host;
use self::load::Load;
use self::server::Server;

const LOADS: [Load; 4] = [
    Load { size: 64, count: 20_000 },
    Load { size: 64, count: 200_000 },
    Load { size: 4 << 10, count: 30_000 },
    Load { size: 256 << 10, count: 1_000 },
];

/// Sends a load to a fresh server and receives it again, and gives what each of the two measured.
fn trip<T>(load: Load, send: impl Fn(&str) -> Result<T>, receive: impl Fn(&str) -> Result<T>) -> Result<[T; 2]> {
    let server = Server::new();
    server.create_stream(json!({ "retention": "workqueue", "discard": "new", "storage": "file" }));
    let sent = send(&server.url())?;
    ensure!(server.stored() == Some(load.count as u64), "the stream does not hold what was sent");
    let received = receive(&server.url())?;
    ensure!(server.consumer()["num_ack_pending"] == 0, "some messages are not acknowledged");
    Ok([sent, received])
}

/// The least, the median and the most.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|at| values[at])
}

fn main() -> Result<()> {
    let rounds = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(5_usize).max(1);
    println!("nats-server {}\n", server::version().map(|number| number.to_string()).join("."));
    println!("| Direction | Messages | Plain client, a second | Bridge, a second | Ratio (range) | Bridge's memory |");
    println!("|---|---|---|---|---|---|");
    for load in LOADS {
        let (host, mut samples) = (Host::new(load)?, Vec::new());
        for _ in 0..rounds {
            let plain = trip(load, |url| plain::send(url, load), |url| plain::receive(url, load))?;
            samples.push((plain, trip(load, |url| host.send(url), |url| host.receive(url))?));
        }
        let rate = |time: Duration| load.count as f64 / time.as_secs_f64();
        for (leg, direction) in ["--to", "--from"].into_iter().enumerate() {
            let rates = || samples.iter().map(|(plain, bridge)| (rate(plain[leg]), rate(bridge[leg].time)));
            let [_, plain, _] = spread(rates().map(|pair| pair.0));
            let [_, bridge, _] = spread(rates().map(|pair| pair.1));
            let [least, ratio, most] = spread(rates().map(|(plain, bridge)| bridge / plain));
            let [.., memory] = spread(samples.iter().map(|(_, bridge)| bridge[leg].peak_kib as f64 / 1024.0));
            println!(
                "| `{direction}` | {} of {} B | {plain:.0} | {bridge:.0} | {ratio:.2} ({least:.2} to {most:.2}) | {memory:.1} MiB |",
                load.count, load.size
            );
        }
    }
    Ok(())
}
