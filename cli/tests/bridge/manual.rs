//! The manual's pages, and the example of a device that forwards its readings later.

use std::path::Path;

use crate::page;
use crate::rig::{Ran, Rig};
use crate::server::{self, Server};

#[test]
fn the_bridge_page_and_the_guide_to_several_hosts() {
    let server = Server::new();
    assert_eq!(page::run("docs/bridge.md", &[("URL", &server.url())]), "0\nALPHA 101\n");
    let output = page::run("docs/guides/hosts.md", &[("URL", &server.url())]);
    assert!(output.contains("\nONE\n") && output.contains("\nTWO\n"), "{output}");

    // With `-t` the server only reads its configuration.
    let rig = Rig::empty();
    std::fs::write(rig.path("conf"), page::blocks("docs/guides/hosts.md", "conf").concat()).unwrap();
    Ran::of(rig.program(server::program().to_str().unwrap()).args(["-t", "-c", "conf"]), b"").ends(0, "is valid");
}

#[test]
fn the_device_example_delivers_every_reading_in_order() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/device/run.sh");
    let output = Rig::empty().shell(&format!("{script:?}")).ok();
    assert!(output.contains("20 readings wait on the device"), "{output}");
    assert!(output.ends_with("all 40 readings arrived, once each and in order\n"), "{output}");
}
