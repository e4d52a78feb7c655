//! Links the binary statically, since it is copied to every node as its agent, whatever C library is there.
//!
//! The usual way, `-C target-feature=+crt-static`, needs settings that `cargo install` does not read. Instead, the
//! linker is shown stand-ins for the shared libraries that Rust asks for, which lead to the static ones.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    if setting("CARGO_CFG_TARGET_ENV") != "gnu" || setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return Ok(());
    }
    let folder = PathBuf::from(setting("OUT_DIR"));
    for library in ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"] {
        fs::write(folder.join(format!("lib{library}.so")), "GROUP(-l:libm.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)")?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
