#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    robotgate_fuzz::proxy_header(bytes);
});
