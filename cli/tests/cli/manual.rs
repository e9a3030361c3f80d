//! The shell snippets of the README and the manual.

use crate::page::{blocks, run};
use crate::rig::Rig;

#[test]
fn the_readme() {
    let output = run("README.md", &[]);
    assert!(output.contains("lost") && output.contains("\nONE\nTWO\n"), "{output}");
}

#[test]
fn the_command_line_page() {
    let output = run("docs/cli.md", &[]);
    assert!(output.contains("\nurgent\nhello\n"), "{output}");

    let lines = "{\"body\":\"a\"}\n{\"body\":\"b\"}\n{\"body\":\"c\",\"priorty\":9}\n";
    let error = Rig::new().feed("push q --jsonl", lines).stderr;
    assert!(blocks("docs/cli.md", "text").contains(&error), "{error}");

    let rig = Rig::with("--capacity 3 --heap 1KiB -q default -q logs");
    let error = rig.shell("$QUOIT push q -q logs a b c && $QUOIT push q --timeout 0 d").stderr;
    assert!(blocks("docs/cli.md", "text").contains(&error), "{error}");
}

#[test]
fn the_runtime_page() {
    let output = run("docs/runtime.md", &[]);
    assert!(output.contains("\nHELLO\n") && output.contains("\nWORLD\n"), "{output}");
}

#[test]
fn the_page_on_groups_and_results() {
    let rig = Rig::empty();
    rig.shell("$QUOIT create orders.quoit && $QUOIT create jobs.quoit").ok();
    let _worker = rig.start("work jobs.quoit -- echo 42");
    let snippets = blocks("docs/messages.md", "sh").concat();
    let output = rig.shell(&format!("set -e; quoit() {{ \"$QUOIT\" \"$@\"; }}\n{snippets}")).ok();
    let lines: Vec<_> = output.lines().collect();
    assert_eq!((lines.len(), lines[3], lines[5]), (6, lines[4], "42"), "{output}");
}

#[test]
fn the_install_page() {
    assert!(run("docs/install.md", &[]).contains(concat!("quoit ", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn the_page_on_topics() {
    let output = run("docs/topics.md", &[]);
    assert!(output.starts_with("0\n1\nALPHA 101\nBETA 57\nALPHA 101\n"), "{output}");
}
