//! How a test says that it did not run. `scripts/check-skips.py` reads what it leaves.

use std::fs::OpenOptions;
use std::io::Write;

/// Says that this machine cannot run the current test: past the harness's capture, and in the file that `QUOIT_SKIPS` names.
pub fn not_tested(why: &str) {
    let line = format!("{}: {}\n", std::thread::current().name().unwrap_or("a test"), why.replace('\n', " "));
    _ = std::io::stderr().write_all(format!("\n!!! NOT TESTED: {line}").as_bytes());
    if let Some(path) = std::env::var_os("QUOIT_SKIPS") {
        OpenOptions::new().append(true).create(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    }
}
