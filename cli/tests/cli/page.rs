//! Running the shell snippets of a page.

use std::fs;
use std::path::Path;

use crate::rig::{QUOIT, Ran, Rig};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The demo is shortened, and uses the binary that is built already. `scripts/install-check.sh` runs the installs, and
/// the scripts are too slow for a test, so here those need only name something that is there.
const STAND_INS: &str = r#"
cargo() {
    case $* in
        "run --release -- demo") quoit demo -n 20000 ;;
        "install --locked --path "*) grep -q 'name = "quoit-cli"' "$ROOT/$4/Cargo.toml" ;;
        *) echo "no test runs this: cargo $*" >&2; return 1 ;;
    esac
}
pip() {
    [[ $1 == install && -f $ROOT/$2/pyproject.toml ]] || { echo "no test runs this: pip $*" >&2; return 1; }
}
script() {
    [[ -x $ROOT/$1 ]] || { echo "there is no $1" >&2; return 1; }
}
"#;

/// The contents of the page's blocks in this language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(Into::into).collect()
}

/// Runs the page's `sh` blocks one after another, in one directory, and gives their output.
pub fn run(page: &str, variables: &[(&str, &str)]) -> String {
    run_after(page, "", variables)
}

/// The same, after commands that make what the page assumes.
pub fn run_after(page: &str, setup: &str, variables: &[(&str, &str)]) -> String {
    let (rig, snippets) = (Rig::empty(), blocks(page, "sh").concat());
    let script = format!("{STAND_INS}{setup}\n{snippets}").replace("\nscripts/", "\nscript scripts/");
    let path = format!("{}:{}", Path::new(QUOIT).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = rig.program("bash");
    bash.args(["-euo", "pipefail", "-c", &script]).env("PATH", path).env("ROOT", ROOT).envs(variables.iter().copied());
    Ran::of(&mut bash, b"").ok()
}
