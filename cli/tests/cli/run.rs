use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use quoit::{Error, Message, Pipeline, Processor, Value};
use rustix::process::Signal;

use crate::jobs::read;
use crate::rig::{Ran, Rig, until};

fn run_file(rig: &Rig, text: impl AsRef<[u8]>) -> Ran {
    fs::write(rig.path("p.toml"), text).unwrap();
    rig.run("run p.toml --until-empty")
}

fn sorted(rig: &Rig, words: &str) -> Vec<String> {
    let mut bodies = rig.bodies(words);
    bodies.sort();
    bodies
}

#[test]
fn the_mail_example_routes_retries_and_bounces() {
    let rig = Rig::with("-q inbox");
    for (to, body) in [
        ("postmaster@local", "hello"),
        ("postmaster@local", "LOTTERY"),
        ("a@up.example", "at-once"),
        ("b@busy.example", "third-try"),
        ("c@down.example", "never"),
        ("nobody", "no-address"),
    ] {
        rig.run(&format!("push q -q inbox --prop to={to} {body}")).ok();
    }
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/mail/pipeline.toml");
    let ran = Ran::of(rig.command("run --store q --until-empty").arg(example), b"");
    ran.ends(0, "gets retry 2 in 200ms: busy.example does not answer");
    assert_eq!(sorted(&rig, "q -q mailboxes"), ["X-Delivered: local\nhello"]);
    assert_eq!(sorted(&rig, "q -q junk"), ["LOTTERY"]);
    assert_eq!(sorted(&rig, "q -q sent"), ["at-once", "third-try"]);
    assert_eq!(sorted(&rig, "q -q errors"), ["never", "no-address"]);
    let bounces = ["Undeliverable: down.example does not answer", "Undeliverable: the recipient is not an address"];
    assert_eq!(sorted(&rig, "q -q bounces"), bounces);
    assert_eq!(ran.stderr.matches("in 200ms: down.example").count(), 2);
}

#[test]
fn the_example_in_the_help_works_as_a_windows_editor_saves_it() {
    let rig = Rig::empty();
    let help = rig.run("run --help").ok();
    let text = help.split_once("holds:\n").unwrap().1.replace('\n', "\r\n");
    run_file(&rig, format!("\u{feff}{text}")).ends(1, "quoit create jobs.quoit");
    rig.run("create jobs.quoit --capacity 10 --heap 1MiB").ok();
    rig.run("push jobs.quoit quiet").ok();
    rig.run("run p.toml --until-empty").ok();
    assert_eq!(rig.bodies("jobs.quoit -q done"), ["QUIET"]);
}

#[test]
fn outputs_appear_only_when_the_whole_chain_succeeds() {
    let rig = Rig::new();
    rig.run("push q --key k --prop n=1 a,b,,c fail,x reject,y").ok();
    let text = r#"
        store = "q"
        queues = ["words"]
        [processor.default]
        retry = "10"
        retries = 2
        fall_through = "finish"
        [[processor.default.step]]
        run = ["tr", ",", "\n"]
        match = { n = 1 }
        output = { lines = "words" }
        [[processor.default.step]]
        run = ["sh", "-c", "case $(cat) in fail*) exit 1;; reject*) echo unwanted >&2; exit 4;; esac"]
        exit = { 4 = "dead" }
    "#;
    run_file(&rig, text).ok();
    assert_eq!(rig.bodies("q -q words"), ["a", "b", "c"]);
    let word = rig.run("take q -q words --json").json().remove(0);
    assert_eq!((word["key"].as_str(), word["properties"].as_object().unwrap().len()), (Some("k"), 1));
    let dead = rig.run("list q --state dead --json").json();
    let mut dead: Vec<_> = dead.iter().map(|dead| (dead["delivery_count"].as_u64(), dead["reason"].as_str())).collect();
    dead.sort_unstable();
    assert_eq!(dead, [(Some(1), Some("unwanted")), (Some(3), Some("exit status 1"))]);
}

#[test]
fn control_messages_and_results_reach_it_from_the_command_line() {
    let rig = Rig::with("-q default -q control --capacity 100 --heap 1MiB");
    let text = "store = 'q'\ncontrol = 'control'\n[processor.default]\n\
                step = [{ run = ['wc', '-c'], output = 'result', then = 'finish' }]";
    fs::write(rig.path("p.toml"), text).unwrap();
    let mut running = rig.start("run p.toml");
    assert_eq!(rig.run("push q four --result").ok().trim(), "4");
    rig.run("push q -q control pause --result").ok();
    rig.run("push q a b").ok();
    until(|| rig.queue().stats().unwrap().ready == 2);
    rig.run("push q -q control drain").ok();
    assert!(running.wait().success() && rig.bodies("q").is_empty());

    let mut running = rig.start("run p.toml");
    rig.run("push q ready? --result").ok();
    running.signal(Signal::TERM);
    assert!(running.wait().success());
}

#[test]
fn mistakes_are_refused_at_start_with_line_and_cause() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let step = "[[processor.default.step]]";
    // Each follows two good lines.
    for (text, line, cause) in [
        ("threads = ", 3, ""),
        ("treads = 2", 3, "unknown field `treads`"),
        ("threads = 0", 3, "nonzero"),
        ("threads = 'two'", 3, "invalid type"),
        ("\nretry = '1s,2*'", 4, "\"2*\" in a retry schedule"),
        ("retries = 3", 3, "needs a `retry` schedule"),
        ("pin = '1023'", 3, "cannot pin to CPU 1023"),
        ("on_error = 'nowhere'", 3, "there is no processor, alias or queue \"nowhere\""),
        ("on_error = 'default'", 2, "its errors go to itself"),
        ("on_exhausted = 'finish'", 3, "must be \"dead\" or a name"),
        ("[aliases]\na = 'a'", 4, "the aliases form a loop"),
        ("[aliases]\na = 'b'\nb = 'a'", 5, "the aliases form a loop"),
        ("[aliases]\na = 'nowhere'", 4, "\"nowhere\""),
        ("[aliases]\ndefault = 'x'", 4, "declared twice"),
        ("[processor.default]", 3, "duplicate"),
        ("[processor.finish]", 3, "is a verdict"),
        ("[processor.a]\nqueue = 'default'", 3, "shares queue"),
        ("[processor.'']", 3, "cannot be empty"),
        ("STEP", 3, "does nothing"),
        ("STEP\noutput = 'body'", 3, "nothing to `run`"),
        ("STEP\nrun = []", 4, "`run` is empty"),
        ("STEP\nrun = 'true'", 4, "expected a sequence"),
        ("STEP\nrun = ['no-such-program']", 4, "no such program in PATH"),
        ("STEP\nrun = ['./p.toml']", 4, "not an executable file"),
        ("STEP\nrun = ['true']\nthen = 'nowhere'", 5, "\"nowhere\""),
        ("STEP\nrun = ['true']\nexit = { 3 = 'nowhere' }", 5, "\"nowhere\""),
        ("STEP\nrun = ['true']\nexit = { 0 = 'finish' }", 5, "from 1 to 255"),
        ("STEP\nrun = ['true']\noutput = { push = 'nowhere' }", 5, "\"nowhere\""),
        ("STEP\nrun = ['true']\noutput = 'file'", 5, "unknown variant `file`"),
        ("STEP\nrun = ['true']\ntime_limit = '5'", 5, "with its unit"),
        ("STEP\nthen = 'finish'\nmatch = { a = [] }", 5, "a string or a number"),
    ] {
        let ran = run_file(&rig, format!("store = 'q'\n[processor.default]\n{}\n", text.replace("STEP", step)));
        ran.ends(1, &format!("\"p.toml\", line {line}: ")).ends(1, cause);
    }
    run_file(&rig, "").ends(1, "there is no processor");
    run_file(&rig, "[processor.a]").ends(1, "no store is named");
    run_file(&rig, b"\n# caf\xe9").ends(1, "line 2: this is not UTF-8");
    rig.run("run /dev/zero").ends(1, "the limit is 1 MiB");
    rig.run("run missing.toml").ends(1, "cannot read \"missing.toml\"");

    fs::write(rig.path("p.toml"), "store = 'q'\n[processor.default]\n[processor.new]").unwrap();
    rig.run("run p.toml --check").ok();
    assert_eq!(rig.queue().store().queues().unwrap().len(), 1);
    assert_eq!(rig.queue().peek().unwrap().unwrap().delivery_count(), 0);
}

#[test]
fn a_file_means_the_same_however_an_editor_saves_it() {
    let text = "store = 'q'\nqueues = ['out']\n[[processor.default.step]]\n\
                run = ['sh', '-c', \"\"\"\nword=café\nprintf $word\n\"\"\"]\noutput = 'body'\nthen = 'out'\n";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [text.into(), windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let rig = Rig::new();
        rig.run("push q a").ok();
        run_file(&rig, bytes).ok();
        assert_eq!(rig.bodies("q -q out"), ["café"]);
    }
}

#[test]
fn too_much_output_never_makes_a_step_run_again() {
    for (output, dead) in [("'result'", 0), ("'body'", 1), ("{ push = 'out' }", 1), ("{ lines = 'out' }", 1)] {
        let rig = Rig::new();
        rig.run("push q a").ok();
        let run = "['sh', '-c', 'echo >> runs; head -c 3000000 /dev/zero']";
        let step = format!("{{ run = {run}, output = {output}, then = 'finish' }}");
        run_file(&rig, format!("store = 'q'\nqueues = ['out']\nprocessor.default.step = [{step}]")).ok();
        assert_eq!((read(&rig, "runs").len(), rig.bodies("q --state dead").len()), (1, dead), "{output}");
    }
}

#[test]
fn a_pipeline_that_does_not_fit_is_refused_with_nothing_changed() {
    let processors = |count| (0..count).map(|number| format!("[processor.p{number}]\n")).collect::<String>();
    for (flags, text, limit, cause) in [
        ("--peers 2000", processors(1100), 4096, "at most 1024 queues"),
        ("--peers 2000", processors(1024), 4096, "at most 1024 queues"),
        ("--peers 16", processors(20), 4096, "store's 16 peers"),
        ("--peers 16", "control = 'c'\n[processor.a]\nthreads = 15".into(), 4096, "store's 16 peers"),
        ("", processors(50), 128, "file descriptors"),
        ("", processors(200), 128, "file descriptors"),
    ] {
        let rig = Rig::with(&format!("--capacity 10 --heap 1MiB {flags}"));
        fs::write(rig.path("p.toml"), format!("store = 'q'\n{text}")).unwrap();
        for mode in ["--check", "--until-empty"] {
            rig.shell(&format!("ulimit -n {limit}; $QUOIT run p.toml {mode}")).ends(1, cause);
        }
        assert_eq!(rig.queue().store().queues().unwrap().len(), 1);
    }
    let rig = Rig::empty();
    fs::write(rig.path("p.toml"), processors(1100)).unwrap();
    rig.run("run p.toml --check --store missing").ends(1, "at most 1024 queues");
}

#[test]
fn the_library_refuses_it_first_too() {
    let rig = Rig::with("--capacity 10 --heap 1MiB --peers 16");
    let queue = rig.queue();
    let _others: Vec<_> = (0..10).map(|_| queue.producer().unwrap()).collect();
    let start = |count| {
        let processors = (0..count).map(|number| Processor::new(format!("p{number}")));
        processors.fold(Pipeline::new(), Pipeline::processor).start(queue.store())
    };
    assert!(matches!(start(1100), Err(Error::TooManyQueues { .. })));
    assert!(matches!(start(6), Err(Error::TooManyPeers { .. })));
    assert_eq!(queue.store().queues().unwrap().len(), 1);
    drop(start(5).unwrap());
}

#[test]
fn a_long_chain_of_aliases_takes_linear_time() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let chain: String = (0..30_000).map(|number| format!("a{number} = 'a{}'\n", number + 1)).collect();
    let text = format!("store = 'q'\nqueues = ['out']\nprocessor.default.fall_through = 'a0'\n[aliases]\n{chain}");
    let start = Instant::now();
    run_file(&rig, format!("{text}a30000 = 'out'")).ok();
    assert_eq!(rig.bodies("q -q out"), ["a"]);
    assert!(run_file(&rig, format!("{text}a30000 = 'a0'")).ends(1, "form a loop").stderr.len() < 300);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn a_chain_of_short_steps_keeps_its_lease() {
    let rig = Rig::with("--capacity 10 --heap 1MiB --lease 1s");
    rig.run("push q a").ok();
    let steps = "{ run = ['sleep', '0.02'] }, ".repeat(70);
    let last = "{ run = ['sh', '-c', 'echo $QUOIT_ATTEMPT >> tries'], then = 'finish' }";
    run_file(&rig, format!("store = 'q'\nprocessor.default.step = [{steps}{last}]")).ok();
    assert_eq!(read(&rig, "tries"), "1\n");
}

#[test]
fn a_step_can_match_a_boolean() {
    let rig = Rig::new();
    for (body, urgent) in [("no", false), ("yes", true)] {
        rig.queue().producer().unwrap().push(Message::new(body).property("urgent", Value::Boolean(urgent))).unwrap();
    }
    let steps = "[{ match = { urgent = true }, then = 'out' }, { then = 'finish' }]";
    run_file(&rig, format!("store = 'q'\nqueues = ['out']\nprocessor.default.step = {steps}")).ok();
    assert_eq!(rig.bodies("q -q out"), ["yes"]);
}
