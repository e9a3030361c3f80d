//! The shell snippets of the README and the manual.

use crate::page::{blocks, run, run_after};
use crate::rig::Rig;

/// Demands that the output has each of the page's `text` blocks, in order. Ids may differ.
fn assert_shown(page: &str, output: &str) {
    let is_id = |word: &str| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let masked = |text: &str| text.split(' ').map(|word| if is_id(word) { "ID" } else { word }).collect::<String>();
    let lines = |text: &str| text.lines().map(masked).collect::<Vec<_>>();
    let mut rest = &lines(output)[..];
    for block in blocks(page, "text") {
        let wanted = lines(&block);
        let at = rest.windows(wanted.len()).position(|found| found == wanted);
        rest = &rest[at.unwrap_or_else(|| panic!("{block}is not in\n{output}")) + wanted.len()..];
    }
}

#[test]
fn the_readme() {
    let output = run("README.md", &[]);
    assert!(output.contains("lost"), "{output}");
}

#[test]
fn the_tutorial() {
    let output = run("docs/tutorial.md", &[]);
    assert!(output.contains("\nurgent.png\n") && output.contains("\nthe worker died\n"), "{output}");
    assert_shown("docs/tutorial.md", &output);
}

#[test]
fn the_guide_to_durability() {
    assert_shown("docs/guides/durability.md", &run("docs/guides/durability.md", &[]));
}

#[test]
fn the_guide_to_services() {
    let setup = "quoit create jobs.quoit --max-size 1GiB; trap 'cat quoit.prom' EXIT";
    let metrics = run_after("docs/guides/service.md", setup, &[]);
    for name in ["oldest_ready_age_seconds{", "messages{", "file_size_bytes ", "max_size_bytes "] {
        assert!(metrics.contains(&format!("\nquoit_{name}")), "{metrics}");
    }

    // There is no systemd or Docker here, but their commands can run. A worker ends when its closed queue has drained.
    let [unit, image] = ["systemd", "dockerfile"].map(|language| blocks("docs/guides/service.md", language).concat());
    let setting = |name: &str| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let command: Vec<String> = serde_json::from_str(image.split_once("\nCMD ").unwrap().1).unwrap();
    for (create, work) in [(setting("ExecStartPre="), setting("ExecStart=")), command[2].split_once(" && ").unwrap()] {
        let script = format!("{create} && quoit push jobs.quoit a && quoit close jobs.quoit && {create} && {work}");
        let script = script.replace("/usr/local/bin/", "").replace("/var/lib/thumbs/", "").replace("/data/", "");
        let rig = Rig::empty();
        let script = script.replace("exec ", "").replace("thumbnail", "tee done");
        rig.shell(&format!("quoit() {{ \"$QUOIT\" \"$@\"; }}\n{script}")).ok();
        assert_eq!(std::fs::read(rig.path("done")).unwrap(), b"a");
    }
}

#[test]
fn the_page_on_operating() {
    let setup = "quoit create jobs.quoit -q logs -q old; trap 'quoit stats monday.quoit --json' EXIT";
    let stats: serde_json::Value = serde_json::from_str(&run_after("docs/operating.md", setup, &[])).unwrap();
    assert!(stats["capacity"] == 50000 && stats["queues"]["logs"]["limit"] == 10000, "{stats}");
    assert!(stats["queues"].get("old").is_none(), "{stats}");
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
