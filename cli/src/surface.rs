//! Holds the commands and flags to the list in `surface.txt`, since users' scripts rely on them, and the
//! examples of `--help` to the commands and flags.

use clap::{Arg, ArgAction, CommandFactory};

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/surface.txt");
const RENEW: &str = "QUOIT_RENEW=1 cargo test -p quoit-cli --bin quoit surface";

fn describe(arg: &Arg) -> String {
    let mut words = Vec::new();
    words.extend(arg.get_long().map(|long| format!("--{long}")));
    words.extend(arg.get_short().map(|short| format!("-{short}")));
    words.extend(arg.get_all_aliases().into_iter().flatten().map(|alias| format!("--{alias}")));
    if arg.get_action().takes_values() {
        words.extend(arg.is_last_set().then(|| "--".into()));
        words.extend(arg.get_value_names().into_iter().flatten().map(|name| format!("<{name}>")));
        words.extend(matches!(arg.get_action(), ArgAction::Append).then(|| "repeats".into()));
        words.extend(arg.get_default_values().iter().map(|value| format!("default={}", value.display())));
        let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        words.extend((!choices.is_empty()).then(|| format!("one-of={}", choices.join(","))));
    }
    words.extend(arg.is_required_set().then(|| "required".into()));
    words.join(" ")
}

/// A line for each command, then its arguments in order, then its flags by name.
fn surface() -> String {
    let quoit = crate::Cli::command();
    let mut commands: Vec<_> = quoit.get_subcommands().collect();
    commands.sort_by_key(|command| command.get_name());
    let mut text = String::new();
    for command in commands {
        let mut args: Vec<_> = command.get_arguments().filter(|arg| !arg.is_hide_set()).collect();
        args.sort_by_key(|arg| (!arg.is_positional(), arg.get_long()));
        let name = command.get_name();
        text += &format!("{name}\n");
        text.extend(args.into_iter().map(|arg| format!("{name} {}\n", describe(arg))));
    }
    text
}

#[test]
fn commands_and_flags_are_those_of_the_list() {
    crate::Cli::command().debug_assert();
    let found = surface();
    if std::env::var_os("QUOIT_RENEW").is_some() {
        std::fs::write(LIST, &found).unwrap();
    }
    let listed = std::fs::read_to_string(LIST).unwrap();
    let only_in = |ours: &str, theirs: &str, sign: char| -> String {
        let lines = ours.lines().filter(|line| !theirs.lines().any(|other| other == *line));
        lines.map(|line| format!("{sign} {line}\n")).collect()
    };
    assert!(
        listed.lines().eq(found.lines()),
        "the command line differs from cli/surface.txt:\n{}{}\
         A line that is gone (-) or has moved breaks users' scripts. For additions (+), renew the list:\n  {RENEW}",
        only_in(&listed, &found, '-'),
        only_in(&found, &listed, '+'),
    );
}

/// The words of each `quoit` command in a line of shell.
fn calls(line: &str) -> Vec<Vec<String>> {
    let words = |call: &str| {
        let quoted = call.split('\'').zip([false, true].into_iter().cycle());
        let parts = quoted.flat_map(|(part, whole)| if whole { vec![part] } else { part.split_whitespace().collect() });
        parts.map(|word| word.replace("\"$id\"", &"1".repeat(32))).collect::<Vec<_>>()
    };
    line.split(['|', '>', '(', ')']).map(words).filter(|words| words.first().is_some_and(|w| w == "quoit")).collect()
}

#[test]
fn every_command_has_an_example_and_every_example_parses() {
    let quoit = crate::Cli::command();
    for command in quoit.get_subcommands().chain([&quoit]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ")).flat_map(calls).collect();
        let name = command.get_name();
        assert!(examples.iter().any(|words| words[..2].contains(&name.into())), "{name} has no example");
        for words in examples {
            quoit.clone().try_get_matches_from(&words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
        }
    }
}
