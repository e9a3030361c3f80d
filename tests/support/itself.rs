//! Running this test binary again.

use std::ffi::OsString;

/// The words of the command. If the binary is for another processor, `QUOIT_TEST_EMULATOR` names what runs it.
pub fn words() -> Vec<OsString> {
    let binary = std::env::current_exe().unwrap().into();
    std::env::var_os("QUOIT_TEST_EMULATOR").into_iter().chain([binary]).collect()
}
