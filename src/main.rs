#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    resolve_names_without_modules();
    robotgate::cli::main()
}

/// A static glibc would load the modules that /etc/nsswitch.conf names, and those of another glibc can crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn resolve_names_without_modules() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: <nss.h> declares it so, both texts are static, and no other thread has started.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
