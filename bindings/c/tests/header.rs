//! The committed header is the one that cbindgen makes from the source.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs")).generate().unwrap();
    let mut fresh = Vec::new();
    bindings.write(&mut fresh);

    let path = root.join("include/quoit.h");
    if std::env::var_os("QUOIT_WRITE_HEADER").is_some() {
        std::fs::write(&path, &fresh).unwrap();
    }
    assert!(std::fs::read(&path).unwrap() == fresh, "quoit.h is stale; run: make -C bindings/c header");
}
