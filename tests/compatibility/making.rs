//! How the stored files are made. Each new format version adds its own: `cargo test --test compatibility -- --ignored`.
//!
//! Only the public API writes to them. Afterwards the three things that name the machine are replaced.

mod halting;
mod scenes;

use std::fs;

use quoit::format::bits::unpack;
use quoit::format::header;
use quoit::format::preamble::{PREAMBLE_WORDS, Preamble, VERSION};

use crate::stored::files::{Place, StoredFile, listing, open_later};

/// Replaces the host name, and the digests of the boot and of the file's identity.
fn disown(bytes: &mut [u8]) {
    let preamble = Preamble { host: "maker".into(), ..Preamble::decode(bytes).unwrap() };
    bytes[..8 * PREAMBLE_WORDS].copy_from_slice(&unpack(&preamble.encode()));
    for at in [header::BOOT, header::RESIDENCE] {
        bytes.as_chunks_mut().0[at] = 1_u64.to_le_bytes();
    }
}

#[test]
#[ignore = "it writes into the source tree"]
fn make_the_stored_file() {
    for made_in in Place::BOTH {
        let file = StoredFile { version: VERSION, made_in };
        assert!(!file.path().exists(), "a stored file is never replaced");
        let scratch = made_in.scratch();
        let store = scenes::fill(&scratch.path);
        let pair = scenes::lone_pair(&store);
        let _halted = halting::halt_calls(&store);
        scenes::leave_runs(&store, pair);

        // The copy is what a kill of every process would leave.
        let mut bytes = fs::read(&scratch.path).unwrap();
        disown(&mut bytes);
        file.write(&bytes);
        fs::write(file.listing_path(), listing(&open_later(&file.copied_to(made_in)))).unwrap();
    }
}
