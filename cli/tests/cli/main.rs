//! The `quoit` binary, run as users run it.

mod archive;
mod bad_input;
mod bench;
mod completions;
mod create;
mod demo;
mod fields;
mod inspect;
mod jobs;
mod lines;
mod manage;
mod manual;
mod page;
mod pipes;
mod push;
mod rig;
mod run;
mod supervising;
mod take;
mod tmux;
mod top;
mod watch;
mod work;
