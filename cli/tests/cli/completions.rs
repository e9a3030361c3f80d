//! `completions`, in real shells.

use crate::rig::Rig;
use crate::tmux::Tmux;

#[test]
fn bash_completes_commands_flags_values_and_files() {
    let rig = Rig::empty();
    std::fs::write(rig.path("jobs.quoit"), "").unwrap();
    let tmux = Tmux::new(&rig, 80, 24);
    tmux.enter("source <(quoit completions bash); echo loaded $?");
    tmux.shows("loaded 0");
    tmux.write("quoit req\tjo\t--st\tin\t");
    tmux.shows("ready>quoit requeue jobs.quoit --state in-flight\n");
}

#[test]
fn each_shell_gets_the_flags_but_not_the_hidden_ones() {
    let rig = Rig::empty();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = rig.run(&format!("completions {shell}")).ok();
        assert!(script.contains("until-empty") && script.contains("plots") && !script.contains("seat"), "{script}");
    }
    rig.run("completions csh").ends(2, "bash, elvish, fish");
}
