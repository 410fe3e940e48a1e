//! Packs relative relocations where the loader supports it.
//!
//! The loader reads every relocation at each start of `ara`, and they count towards its resident
//! memory. Since 2.36, glibc accepts them packed to a fiftieth of the size, as macOS always has.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let is_native_build = env::var("HOST") == env::var("TARGET");
    if is_native_build && get_glibc_minor_version().is_some_and(|minor| minor >= 36) {
        println!("cargo:rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn get_glibc_minor_version() -> Option<u32> {
    let output = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?;
    let version = String::from_utf8(output.stdout).ok()?;
    version.trim().strip_prefix("glibc 2.")?.parse().ok()
}
