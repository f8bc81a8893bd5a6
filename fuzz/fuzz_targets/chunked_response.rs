#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    robotgate_fuzz::chunked_response(bytes);
});
