#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quoit_sim::damage::run(bytes));
