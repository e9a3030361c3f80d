use quoit::Schedule;

fn millis(schedule: &Schedule) -> Vec<u128> {
    (0..).map_while(|retried| schedule.delay(retried)).map(|delay| delay.as_millis()).collect()
}

fn parsed(text: &str) -> Vec<u128> {
    millis(&text.parse().unwrap())
}

#[test]
fn counts_amounts_and_blank_items() {
    assert_eq!(parsed("36"), [36]);
    assert_eq!(parsed("2 * 36 s"), [36_000, 36_000]);
    assert_eq!(parsed("1s,,2s"), [1000, 2000]);
    assert_eq!(parsed("0*36"), []);
    assert_eq!(parsed("1s,10s,1m,10m"), [1000, 10_000, 60_000, 600_000]);
}

#[test]
fn units_are_short_or_long_in_any_case() {
    for (names, scale) in [
        ("ms MS msec msecs Millisecond milliseconds", 1),
        ("s S sec secs second SECONDS", 1000),
        ("m M min mins minute Minutes", 60_000),
        ("h hr hour hours", 3_600_000),
        ("d day DAYS", 86_400_000),
        ("w week weeks", 604_800_000),
    ] {
        for name in names.split(' ') {
            assert_eq!(parsed(&format!("3{name}")), [3 * scale], "{name}");
        }
    }
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (text, cause) in [
        ("", "empty"),
        (" , ", "empty"),
        ("-1s", "amount must be a whole number"),
        ("2*", "amount must be a whole number"),
        ("1.5s", "amount must be a whole number"),
        ("*2", "count must be a whole number"),
        ("-2*1", "count must be a whole number"),
        ("36invalid", "\"invalid\" is not one of the units"),
        ("1ss", "not one of the units"),
        ("99999999999999999w", "too large"),
        ("99999999999999999999999", "too large"),
        ("200000*1s,200000*1s", "the limit is 262142"),
    ] {
        let error = text.parse::<Schedule>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn the_longer_of_schedule_and_retry_count_wins() {
    let schedule: Schedule = "1s,2*2s".parse().unwrap();
    assert_eq!(millis(&schedule.clone().at_least(1).unwrap()), [1000, 2000, 2000]);
    assert_eq!(millis(&schedule.clone().at_least(4).unwrap()), [1000, 2000, 2000, 2000]);
    assert!(schedule.at_least(u32::MAX).is_err());
}
