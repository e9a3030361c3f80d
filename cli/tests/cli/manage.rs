//! `remove`, `promote` and `requeue`.

use quoit::Error;

use crate::inspect::one_of_each;
use crate::rig::Rig;

#[test]
fn remove_by_id_goes_on_past_a_missing_one() {
    let rig = Rig::new();
    let ids = rig.run("push q a b c").ok();
    let ids: Vec<_> = ids.lines().collect();
    assert_eq!(rig.run(&format!("remove q {}", ids[0])).ok(), "removed 1 message\n");
    rig.run(&format!("remove q {} {}", ids[0], ids[2])).ends(1, &format!("there is no message {}", ids[0]));
    for flags in ["", "nonsense", "--all --state dead", &format!("{} --all", ids[1])] {
        rig.run(&format!("remove q {flags}")).ends(2, "error");
    }
    assert_eq!(rig.bodies("q"), ["b"]);
}

#[test]
fn remove_by_state_key_or_all_keeps_to_its_queue() {
    let rig = Rig::with("--capacity 7 --heap 64KiB -q default -q other");
    let held = one_of_each(&rig, "worker");
    rig.run("push q --key k x y").ok();
    rig.run("push q -q other --key k z").ok();
    assert_eq!(rig.run("remove q --state dead").ok(), "removed 1 message\n");
    assert_eq!(rig.run("remove q --key k").ok(), "removed 2 messages\n");
    assert_eq!(rig.bodies("q"), ["ready", "delayed", "in-flight"]);
    assert_eq!(rig.run("remove q --all").ok(), "removed 3 messages\n");
    assert!(matches!(held.finish(), Err(Error::Lost)));
    assert_eq!(rig.bodies("q -q other"), ["z"]);
}

#[test]
fn promote_beats_every_priority_and_a_delay() {
    let rig = Rig::new();
    let held = one_of_each(&rig, "worker");
    rig.run("push q -p 10 high").ok();
    for flags in ["-p 1 low", "--delay 1h late"] {
        rig.run(&format!("promote q {}", rig.run(&format!("push q {flags}")).ok().trim())).ok();
    }
    rig.run(&format!("promote q {}", held.id())).ends(1, "is in-flight, and cannot be promoted");
    assert_eq!(rig.run("take q --all").ok(), "late\nlow\nhigh\nready\n");
}

#[test]
fn requeue_makes_each_state_ready_on_a_full_queue() {
    let rig = Rig::with("--capacity 4 --heap 64KiB");
    let held = one_of_each(&rig, "worker");
    assert_eq!(rig.run("requeue q --state dead").ok(), "requeued 1 message\n");
    rig.run(&format!("requeue q {}", held.id())).ok();
    rig.run(&format!("requeue q {}", held.id())).ends(1, "is ready, and cannot be requeued");
    rig.run("requeue q --state delayed").ok();
    rig.run("requeue q --state ready").ends(2, "delayed, in-flight, dead");
    assert!(matches!(held.finish(), Err(Error::Lost)));
    assert_eq!(rig.run("take q --all").ok(), "ready\ndead\nin-flight\ndelayed\n");
}
