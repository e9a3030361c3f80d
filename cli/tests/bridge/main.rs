//! `quoit bridge`, with real servers on loopback. It needs `nats-server` and `openssl`.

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
mod site;
mod trip;
