//! The reader of lines that `push` and `load` share: encodings, and lines that are too large.

use std::io::Write;

use crate::rig::Rig;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(bytes).collect()
}

#[test]
fn utf16_with_a_mark_is_the_same_as_utf8() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let (rig, long) = (Rig::new(), "😀上".repeat(30_000));
        rig.feed("push q", utf16(&format!("один\r\n\r\n{long}\r\nlast"), bytes)).ok();
        rig.feed("push q --jsonl", utf16("{\"body\":\"語\"}\r\n", bytes)).ok();
        assert_eq!(rig.feed("push q", utf16("", bytes)).ok(), "");
        rig.feed("load copy", utf16(&rig.run("dump q").ok(), bytes)).ok();
        for store in ["q", "copy"] {
            assert!(rig.bodies(store) == ["один", &long, "last", "語"], "{store}");
        }
    }
}

#[test]
fn a_whole_file_is_not_decoded() {
    let (rig, bytes) = (Rig::new(), utf16("text\r\n", u16::to_le_bytes));
    rig.feed("push q --file -", &bytes).ok();
    assert_eq!(rig.run("take q --raw").stdout, bytes);
}

#[test]
fn a_first_line_shorter_than_a_mark_is_not_held_back() {
    for pieces in [&["1\n", "2\n"][..], &["\n", "\n1\n", "2\n"]] {
        let rig = Rig::new();
        let mut push = rig.start("push q");
        let (next_id, mut stdin) = (push.lines(), push.0.stdin.take().unwrap());
        for piece in pieces {
            stdin.write_all(piece.as_bytes()).unwrap();
            if *piece != "\n" {
                next_id();
            }
        }
        drop(stdin);
        assert!(push.wait().success());
        assert_eq!(rig.bodies("q"), ["1", "2"]);
    }
}

#[test]
fn a_wide_array_is_refused_without_being_built() {
    let (rig, wide) = (Rig::with("--capacity 9"), format!("[{}0]", "0,".repeat(8 << 20)));
    for (field, value) in [
        ("id", wide.clone()),
        ("priority", wide.clone()),
        ("properties", format!(r#"{{"a":{wide}}}"#)),
        ("properties", format!(r#"{{"a":{{"float":{wide}}}}}"#)),
    ] {
        std::fs::write(rig.path("in"), format!(r#"{{"body":"x","{field}":{value}}}"#)).unwrap();
        rig.shell("ulimit -d 100000; $QUOIT push q --jsonl < in").ends(1, &format!("field \"{field}\""));
    }
    rig.shell("ulimit -d 100000; $QUOIT load q < in").ends(1, "field \"properties\"");
}

#[test]
fn an_endless_line_is_refused_whatever_memory_there_is() {
    let rig = Rig::new();
    rig.shell("ulimit -d 450000; $QUOIT push q --jsonl --compress < /dev/zero").ends(1, "past the limit");
    for command in ["push q --jsonl --compress", "push q --compress", "push q --compress --file -", "load q"] {
        rig.shell(&format!("ulimit -d 50000; $QUOIT {command} < /dev/zero")).ends(1, "too large for the memory");
    }
}

#[test]
fn a_large_body_of_control_characters_is_printed_within_the_limit() {
    let (rig, body) = (Rig::new(), vec![0; 17 << 20]);
    rig.feed("push q --compress --file -", &body).ok();
    let line = rig.run("take q --json").ok();
    assert!(line.len() < 2 * body.len());
    rig.feed("push q --jsonl --compress", line).ok();
    assert!(rig.run("take q --raw").stdout == body);
}
