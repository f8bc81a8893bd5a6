#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = robotgate_fuzz::request_head(bytes));
