//! `quoit bridge`, with real servers on loopback. It needs `nats-server` and `openssl`.
//!
//! `scripts/test-nats.sh` also runs those that are ignored here, and on other versions of the server.

mod access;
mod faults;
mod groups;
mod life;
mod manual;
#[path = "../cli/page.rs"]
mod page;
mod receiving;
#[allow(dead_code, reason = "shared with the other commands' tests")]
#[path = "../cli/rig.rs"]
mod rig;
mod sending;
mod server;
mod setup;
mod site;
#[path = "../../../tests/support/skip.rs"]
mod skip;
mod topics;
mod trip;
