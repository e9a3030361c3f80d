//! Runs the gateway, and checks what it leaves with none of its own code.

use std::process::Command;

const ORDERS: u64 = 1280;
const ACCOUNTS: u64 = 16;

#[test]
fn through_kills_each_order_is_audited_once_and_in_its_accounts_order() {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let dir = scratch.path().join("day");
    let mut demo = Command::new(env!("CARGO_BIN_EXE_gateway"));
    let output = demo.arg("demo").arg(&dir).args([&ORDERS.to_string(), "12"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let printed = String::from_utf8(output.stdout).unwrap();
    let [summary, to_engine, to_audit] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    // Only the intake can have ended before its kill.
    assert!(summary.split(' ').nth(2).unwrap().parse::<u32>().unwrap() >= 9, "{summary}");
    assert!([to_engine, to_audit].iter().all(|line| line.contains("p50") && line.contains("p99.9")), "{printed}");

    let mut expected = vec![Vec::new(); ACCOUNTS as usize];
    for number in 0..ORDERS {
        let orders = &mut expected[(number / 4 % ACCOUNTS) as usize];
        let shares = (100 * (1 + number % 13)).min(1000) as i64;
        orders.push((orders.len() as i64, if number % 3 == 0 { -shares } else { shares }));
    }
    let mut audited = vec![Vec::new(); ACCOUNTS as usize];
    for line in std::fs::read_to_string(dir.join("audit.log")).unwrap().lines() {
        let fields: Vec<i64> = line.split(' ').map(|field| field.parse().unwrap()).collect();
        audited[fields[0] as usize].push((fields[1], fields[2]));
    }
    assert!(audited == expected, "the audit log is not what was sent");

    let positions = expected.iter().flat_map(|orders| [orders.len() as i64, orders.iter().map(|order| order.1).sum()]);
    let positions: Vec<u8> = positions.flat_map(i64::to_le_bytes).collect();
    assert_eq!(std::fs::read(dir.join("risk.positions")).unwrap(), positions);

    // The audit passes over repeats, so look at the topic too: a report may repeat only the account's latest.
    let store = quoit::Store::open(dir.join("gateway.quoit")).unwrap();
    let (mut reader, mut latest) = (store.topic("reports").unwrap().reader().unwrap(), [0; ACCOUNTS as usize]);
    while let Some(report) = reader.try_read().unwrap() {
        let (sequence, account) = (u64::from_le_bytes(report[..8].try_into().unwrap()), usize::from(report[20]));
        assert!((latest[account]..=latest[account] + 1).contains(&sequence), "account {account} is out of order");
        latest[account] = sequence;
    }
    assert_eq!(latest, [ORDERS / ACCOUNTS - 1; ACCOUNTS as usize]);
    let stats = store.stats().unwrap();
    assert_eq!((stats.ready, stats.delayed, stats.in_flight, stats.dead), (0, 0, 0, 0));
}
