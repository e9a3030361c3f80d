//! The `quoit` binary, run as users run it.

mod archive;
mod bad_input;
mod bench;
mod create;
mod demo;
mod inspect;
mod manage;
mod push;
mod rig;
mod run;
mod take;
mod watch;
mod work;
